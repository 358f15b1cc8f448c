"""A customer's commands: `predict`, which checks what it is served, and `dispute`."""

from pathlib import Path
from shlex import join
from typing import Annotated

import typer

from expunge.client import AnswerWithheld
from expunge.client.saved_answers import FOLDER, read_answer, save_answer, shows_records
from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.protocol import wire
from expunge.vocabulary import ModelState
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached
from expunge_operator import disputes
from expunge_operator.output import console, line


def predict(
    folder: Folder,
    data: Annotated[Path, typer.Argument(help="Records with the columns that the model was trained on.")],
    model: Annotated[str | None, typer.Option(help="Default: the first that is serving.")] = None,
    check: Annotated[
        bool, typer.Option(help="Have the auditor check the answer, without the records.")
    ] = True,
    keep: Annotated[bool, typer.Option("--keep", help="Save the signed answer, with the records.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask a served model about each record of a file, as a customer would. Prints one answer a line.

    An answer that fails its check is withheld and saved, and the command exits with 1.
    """
    with attached(folder, as_json=as_json, changes=False) as session:
        client, customer = session.client, session.client.as_customer
        serving = [m.spec.name for m in client.register().models if m.state == ModelState.SERVING]
        if not (name := model or next(iter(serving), None)):
            raise InputError("no model is being served")
        records = read_table(data, label=None, options=client.folder.scenario.data.read)
        spec = client.model(name).spec
        # Beside starting the command, checking every call takes no time.
        customer.check_share = 1
        try:
            answers = client.answers(name, records, check=check, keep=keep)
        except AnswerWithheld as withheld:
            _report_withheld(folder, withheld, as_json)
            raise typer.Exit(1) from None
        kept = [str(save_answer(each, folder / FOLDER)) for each in answers.kept]
    predictions = wire.described_kind(spec).predictions(answers.classes, answers.decision_scores)
    line(session.out, "\n".join(predictions))
    for path in kept:
        line(console(stderr=True, quiet=as_json), f"The signed answer is saved as {path}.")
    given = {"classes": answers.classes, "predictions": predictions, "scores": answers.scores.tolist()}
    if (probabilities := answers.probabilities) is not None:
        given["probabilities"] = probabilities.tolist()
    emit(as_json, {"model": name, **given, "checked": answers.checked, "saved": kept})


def _report_withheld(folder: Path, withheld: AnswerWithheld, as_json: bool) -> None:
    answer, saved, errors = withheld.answer, [str(withheld.path)] * bool(withheld.path), console(stderr=True)
    line(errors, f"refused: {withheld}")
    command = join(["expunge", "dispute", str(folder), *saved])
    if saved and shows_records(answer.evidence):
        line(errors, f"It has the records, which the auditor would have to see:\n  {command} --show-records")
    elif saved and answer.evidence.answer.signature:
        line(errors, f"It shows no record. To have the auditor rule on it:\n  {command}")
    emit(as_json, {"model": answer.model, "withheld": answer.failure, "saved": saved})


def dispute(
    folder: Folder,
    answer: Annotated[Path, typer.Argument(metavar="ANSWER", help="A file that `predict` saved.")],
    show_records: Annotated[
        bool, typer.Option("--show-records", help="Let the auditor see the records, if it needs them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Hand a signed answer to the auditor. If it is false, the certificates on its model are revoked.

    Exits with 1 if the answer is not proved false.
    """
    saved = read_answer(answer)
    with attached(folder, as_json=as_json) as session:
        emit(as_json, disputes.dispute(session, saved, show_records=show_records))
