"""`expunge rectify`: correcting a subject's records (Art. 16)."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.vocabulary import RequestState
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.rights import Subject
from expunge_cli.session import attached
from expunge_operator.results.summary import summarise


def rectify(
    folder: Folder,
    subject: Subject,
    data: Annotated[
        Path | None, typer.Option(help="A file with their corrected rows. Sites read their own files.")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Keep their records, and add these.")] = False,
    as_json: AsJson = False,
) -> None:
    """Art. 16: replace a subject's records in every model, or add to them, and fetch the certificate.

    Exits with 1 unless the correction is certified.
    """
    with (
        attached(folder, as_json=as_json, changes=False) as session,
        session.working("Correcting and auditing"),
    ):
        request = session.client.rectify(subject, data, add=add)
        result = session.results.with_ids(session.results.write())
    made = [each for each in result["corrections"] if each["id"] == request.request_id]
    summarise(session.out, result | {"requests": [], "corrections": made}, folder)
    emit(as_json, {"corrections": made})
    raise typer.Exit(request.state != RequestState.RECTIFIED)
