"""`expunge export`: a subject's consents and records, for them to take elsewhere (Art. 20)."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError, Reason
from expunge.runtime.storage.files import write_secret
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.rights import Subject
from expunge_cli.session import attached
from expunge_operator.output import line


def export(
    folder: Folder,
    subject: Subject,
    out: Annotated[Path | None, typer.Option(help="A new JSON file, outside DIR.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A new file for the records as CSV, outside DIR.")] = None,
    as_json: AsJson = False,
) -> None:
    """Art. 20: export a subject's consents and records. Reading escrow for it is entered in the log."""
    if not (out or csv or as_json):
        raise InputError("say where the export goes: --out FILE, --csv FILE or --json")
    if out and csv and out.resolve() == csv.resolve():
        raise InputError("--out and --csv must be two files")
    for path in filter(None, (out, csv)):
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is inside {folder}, where no erasure would reach it; choose another")
        if path.exists() or path.is_symlink():
            raise InputError(
                f"{path} exists, and is never overwritten; choose another", Reason.ALREADY_EXISTS
            )
        if not path.parent.is_dir():
            raise InputError(f"the folder of {path} does not exist", Reason.NOT_FOUND)
    with attached(folder, as_json=as_json, changes=False) as session:
        made = session.client.export(subject)
    for note in made.notes:
        line(session.out, note)
    records = f"{len(made.records):,} record{'s' * (len(made.records) != 1)}"
    if out:
        write_secret(out, made.json().encode())
        line(session.out, f"Wrote {out}, with their consents and {records}.")
    if csv and made.records:
        write_secret(csv, made.csv().encode())
        line(session.out, f"Wrote {csv}, with {records}.")
    elif csv:
        line(session.out, f"{csv} is not written, since there are no records.")
    if out or (csv and made.records):
        line(session.out, f"Give the export to subject {subject} alone, and delete your copy.")
    emit(as_json, made.as_dict())
