"""`expunge kit` and `expunge drop-kits`: handing a subject their kit, and keeping none."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.storage.files import write_secret
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.rights import Data, Subject, read_from
from expunge_cli.session import attached
from expunge_operator import dropping_kits
from expunge_operator.output import line


def kit(
    folder: Folder,
    subject: Subject,
    out: Annotated[Path, typer.Option(help="A new file, outside DIR.")],
    records: Annotated[
        bool, typer.Option("--records", help="Put their records in it, even if escrow has them.")
    ] = False,
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Write a subject's kit, for them to use on their own device. Whoever has it can act as them."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out} is inside {folder}, where no erasure would reach it; choose another --out")
    if out.exists():
        raise InputError(
            f"{out} exists, and is never overwritten; choose another --out", Reason.ALREADY_EXISTS
        )
    with attached(folder, as_json=as_json, changes=False) as session:
        read_from(session.client, data)
        made = session.client.hand_out(subject, records=records or data is not None)
    write_secret(out, made.model_dump_json().encode())
    held = "their key, receipts and records" if made.records else "their key and receipts, and no records"
    line(session.out, f"Wrote {out}, with {held}. Give it to subject {subject} alone, and delete your copy.")
    emit(as_json, {"kit": str(out), "pseudonym": made.pseudonym, "records": len(made.records)})


def drop_kits(
    folder: Folder,
    fill_escrow: Annotated[
        bool, typer.Option("--fill-escrow", help="First renew consents, on unchanged terms, into escrow.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete every record and id from a deployment's folder. It refuses unless escrow has the records."""
    with attached(folder, as_json=as_json, changes=False) as session:
        client = session.client
        if not client.folder.deployed:
            raise InputError("a simulation keeps its kits, which stand for the subjects' devices")
        if client.derived is None:
            if fill_escrow:
                dropping_kits.fill_escrow(client)
            try:
                dropping_kits.drop_kits(client)
            except ExpungeError as error:
                if error.reason is Reason.WRONG_STATE:
                    emit(as_json, {"outside_escrow": dropping_kits.outside_escrow(client)})
                raise
    with attached(folder, as_json=as_json) as session:
        line(session.out, f"{folder} holds no kit, record or id. Replace every backup of it.")
    emit(as_json, {"outside_escrow": []})
