"""Finding the person whom a customer id or an email address means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import ExpungeError, Reason
from expunge.features.names import find_column, words_of
from expunge_gateway.connections import Connections
from expunge_gateway.identities import CUSTOMER_ID, EMAIL, RAW, Identity, keys_of
from expunge_gateway.refusals import Refusal, unavailable
from expunge_operator.inputs.population import read_data
from expunge_operator.inputs.rereading import read_again

_EMAIL_COLUMN = re.compile(r"(customer |user |contact )?e ?mail( address)?")


class Person(NamedTuple):
    """A subject's id as the folder spells it, and all their pseudonyms."""

    subject: str
    pseudonyms: tuple[str, ...]


class Nobody(StrEnum):
    """Why some identities do not lead to one person."""

    UNKNOWN_SUBJECT = auto()
    ALREADY_ERASED = auto()
    """A folder without kits has forgotten them."""
    SEVERAL_SUBJECTS = auto()


_NOBODY = {Reason.NOT_FOUND: Nobody.UNKNOWN_SUBJECT, Reason.ALREADY_ERASED: Nobody.ALREADY_ERASED}
# Whom one identity may mean: by their pseudonyms if they are enrolled, and otherwise by their id.
_Meant = dict[tuple[str, ...] | str, Person | Nobody]


class People:
    """It keeps the ids and addresses that it reads, so make one for each piece of work."""

    def __init__(self, connections: Connections, email_column: str | None) -> None:
        self._connections, self._email_column = connections, email_column
        self._indexes: dict[tuple[str, str], dict[str, set[str]]] = {}

    def find(self, identities: Sequence[Identity]) -> Person | Nobody:
        """The one person whom they all can mean. An identity that is known nowhere is passed over.

        People who share an address count whether or not they are enrolled, so none is taken for another.
        """
        ids = [self._as_id(each) for each in identities if each.identity_type == CUSTOMER_ID]
        try:
            meant = [self._as_address(each) for each in identities if each.identity_type == EMAIL]
        except Refusal:
            # A customer id is enough, and the operator may have deleted the file.
            if not any(map(_known, ids)):
                raise
            meant = []
        meant = [each for each in meant if each]
        meant += [each for each in ids if _known(each) or any(each.keys() & other for other in meant)]
        if not meant:
            return Nobody.UNKNOWN_SUBJECT
        found = [one for key, one in meant[0].items() if all(key in each for each in meant)]
        return found[0] if len(found) == 1 else Nobody.SEVERAL_SUBJECTS

    def _as_id(self, identity: Identity) -> _Meant:
        if identity.identity_format == RAW:
            return self._with_ids([identity.identity_value])
        return self._with_ids(self._index(CUSTOMER_ID, identity.identity_format).get(identity.key, ()))

    def _as_address(self, identity: Identity) -> _Meant:
        """It may be a subject's id itself, or else be in the data file's column of addresses."""
        if _known(found := self._as_id(identity)):
            return found
        return self._with_ids(self._index(EMAIL, identity.identity_format).get(identity.key, ()))

    def _with_ids(self, subjects: Iterable[str]) -> _Meant:
        found = {subject: self._with_id(subject) for subject in subjects}
        return {
            each.pseudonyms if isinstance(each, Person) else person_of(subject): each
            for subject, each in found.items()
        }

    def _with_id(self, subject: str) -> Person | Nobody:
        if not person_of(subject):
            return Nobody.UNKNOWN_SUBJECT
        with self._connections.by_id() as client:
            # A folder with kits takes only the spelling that was enrolled.
            spellings = [each.subject for each in client.folder.subjects.enrolled.identities(subject)]
            subject = spellings[0] if spellings else subject
            try:
                return Person(subject, tuple(each.pseudonym for each in client.identities(subject)))
            except ExpungeError as error:
                if error.reason not in _NOBODY:
                    raise
                return _NOBODY[error.reason]

    def _index(self, identity_type: str, identity_format: str) -> Mapping[str, set[str]]:
        """Subjects' ids, by the key of each identity of this kind."""
        if (kind := (identity_type, identity_format)) not in self._indexes:
            index = defaultdict[str, set[str]](set)
            for text, subject in self._addresses if identity_type == EMAIL else self._ids:
                for key in keys_of(text, identity_format):
                    index[key].add(subject)
            self._indexes[kind] = index
        return self._indexes[kind]

    @cached_property
    def _ids(self) -> list[tuple[str, str]]:
        with self._connections.by_id() as client:
            return [
                (each, each) for each in (client.all_ids() if client.derived else client.folder.pseudonyms)
            ]

    @cached_property
    def _addresses(self) -> list[tuple[str, str]]:
        plan = self._connections.folder.scenario.data
        unused = (*plan.skip, *(plan.left_out or ()))
        name = self._email_column or next((n for n in unused if _EMAIL_COLUMN.fullmatch(words_of(n))), None)
        if name is None or (not plan.path and not self._email_column):
            return []
        try:
            table = read_data(plan) if plan.subject else _numbered(self._connections)
            column = find_column(name, table.columns)
        except ExpungeError as error:
            cause = f"the operator's data file cannot be read, has changed, or has no column {name!r}"
            raise unavailable(f"email addresses cannot be looked up: {cause} ({error.reason.name})") from None
        rows = zip(table.records, table.subjects, strict=True)
        return [(record[column], subject) for record, subject in rows if person_of(record[column])]


def _known(meant: _Meant) -> bool:
    return any(each is not Nobody.UNKNOWN_SUBJECT for each in meant.values())


def _numbered(connections: Connections) -> Table:
    """The data of subjects who are row numbers. It is refused if the rows have moved."""
    with connections.by_id() as client:
        return read_again(client.folder).table
