"""Which schemas a site encodes with, once it is the operator who chooses them and no party's settings."""

from expunge import v1 as pb
from expunge.errors import InputError, Reason
from expunge.features.names import column_key
from expunge.features.pretrained import ModuleColumn
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import PlacedError, schema_of


def require_allowed(custodian: Custodian, encoding: pb.Encoding) -> None:
    """Raises `InputError` unless the site's own settings allow each column, and its whole file encodes.

    The error is the same whichever subjects a call is about, so it shows nothing of any one of them.
    """
    party, file, parts = custodian.party, custodian.file, custodian.parts
    enrolled = [column for each in parts.encodings() for column in schema_of(each).columns]
    named = file.data.new_columns
    known = set(map(column_key, [*(column.name for column in enrolled), *(() if named == "any" else named)]))
    for column in schema_of(encoding).columns:
        if named != "any" and column_key(column.name) not in known:
            raise InputError(
                f"{party.name} does not offer the column {column.name[:64]!r}. Its own staff can add it to "
                "new_columns, under [data] in its party.toml",
                Reason.NOT_ALLOWED,
            )
        if isinstance(column, ModuleColumn) and not (
            column in enrolled or column.factory in party.config.imports
        ):
            message = f"{column.factory[:200]} is not among the `imports` in {party.name}'s party.toml"
            raise InputError(message, Reason.NOT_ALLOWED)
    contents = file.contents()
    if encoding.schema in contents.encodable:
        return
    try:
        file.records([subject for subject in contents.ids if not parts.is_erased(subject)], encoding)
    except PlacedError as error:
        party.journal.record("unusable", reason=error.message)
        raise InputError(
            f"{party.name}'s file {file.path.name} has a cell that this schema cannot encode. The journal "
            f"in {party.name}'s folder says where",
            error.reason,
        ) from None
    contents.encodable.add(encoding.schema)
