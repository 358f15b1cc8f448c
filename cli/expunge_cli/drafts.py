"""`expunge draft` and `expunge merge`: one schema from files that stay at their sites."""

from pathlib import Path
from typing import Annotated

import tomli_w
import typer

from expunge.data.grids import check_size
from expunge.data.tables import naming
from expunge.errors import InputError, Reason
from expunge.features.choices import chosen_types
from expunge.runtime.config import CONFIG
from expunge.site_drafts.format import SiteDraft
from expunge.site_drafts.merging import merge_drafts
from expunge.v1 import DraftRequest
from expunge_cli import options
from expunge_operator.output import console, line
from expunge_processor.config import ProcessorConfig
from expunge_processor.custody.kept_draft import KeptDraft
from expunge_processor.custody.site_file import SiteFile


def draft(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder, with its party.toml.")],
    out: Annotated[Path, typer.Option(help="The file to write, for the operator.")],
    skip: options.Skip = None,
    types: options.Types = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.99, help="The share of subjects that the scenario holds out.")
    ] = 0.2,
) -> None:
    """Draft from a site's own file. Each column is drafted once, and is the same every time after."""
    _refuse_existing(out)
    config = ProcessorConfig.load(folder / CONFIG)
    file = SiteFile(config.name, folder, config.data, local=True)
    chosen = chosen_types(options.column_types(types), [*file.table().columns, file.data.label])
    asked = DraftRequest(skip=skip, types=chosen)
    drafted = KeptDraft(config.name, folder, file, holdout).answer(asked)
    _write(out, drafted.text())
    columns = [f"{column.name}: {column.holds}" for column in drafted.columns]
    line(to := console(), "\n  ".join([f"{config.name}'s columns:", *columns]))
    line(to, f"Wrote {out}. It shows only what ten or more subjects share. Send it to the operator.")


def merge(
    drafts: Annotated[list[Path], typer.Argument(metavar="DRAFT...", help="Each site's file from `draft`.")],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("schema.toml"),
    skip: options.Skip = None,
    filters: options.Filters = None,
) -> None:
    """Merge the sites' drafts into a schema for the scenario. The same drafts always give the same one."""
    _refuse_existing(out)
    merged = merge_drafts([_read(path) for path in drafts], skip or (), filters=filters)
    _write(out, "\n" + tomli_w.dumps({"schema": merged.schema.model_dump(mode="json", exclude_none=True)}))
    omissions = [f"{name}: left out, {why}" for name, why in merged.left_out.items()]
    line(to := console(), "\n  ".join(["This schema will be public:", *merged.schema.describe(), *omissions]))
    for note in merged.notes:
        line(to, note)
    if merged.quantity:
        line(
            to,
            'The label is a quantity, so give the scenario\'s model kind = "ridge", which is a regression.',
        )
    line(to, f"Wrote {out}. Add its text to the end of the scenario. The controller's party.toml needs:")
    line(to, f'schema_digest = "{merged.schema.digest}"')


def _read(path: Path) -> SiteDraft:
    with naming(str(path), ()):
        check_size(size=path.stat().st_size)
    return SiteDraft.parse(path.read_bytes(), str(path))


def _refuse_existing(out: Path) -> None:
    if out.exists():
        raise InputError(
            f"{out} exists, and is never overwritten; choose another --out", Reason.ALREADY_EXISTS
        )


def _write(out: Path, text: str) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
