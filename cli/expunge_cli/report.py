"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge.runtime.storage.files import replace_file
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached
from expunge_operator.output import line
from expunge_operator.report.answer import answer
from expunge_operator.report.page import NAME
from expunge_operator.report.reading import read_folder_overview
from expunge_operator.report.register import register_csv


def report(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the page here.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the register here, as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Bring DIR/report.html up to date, from the controller's and the auditor's records.

    In a folder without kits it has only pseudonyms. --out and --csv have the ids that the data still has.
    """
    with attached(folder, as_json=as_json, changes=False) as session:
        for path in (path for path in (out, csv) if path):
            if not path.parent.is_dir() or path.is_dir():
                raise InputError(f"{path} cannot be written: name a file in a folder that exists")
            if session.client.folder.hashed and path.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"{path} would put subjects' ids in {folder}, which keeps none; write it elsewhere"
                )
        session.results.write()
        overview = read_folder_overview(session.client, look_up_ids=bool(out or csv))
        if out:
            replace_file(out, session.results.report(overview).html, 0o600)
        if csv:
            replace_file(csv, register_csv(overview), 0o600)
    said = answer(overview)
    line(session.out, " ".join([said["headline"], *said["caveats"]]))
    line(session.out, f"The report: {out or folder / NAME}" + f"\nThe register: {csv}" * bool(csv))
    emit(as_json, said | {"report": str(out or folder / NAME), "register": csv and str(csv)})
