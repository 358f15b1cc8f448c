"""`expunge purge`: find the subjects who harm a model, and erase them."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached
from expunge_operator import purging
from expunge_operator.output import line
from expunge_operator.purging import TrustedExamples, rank_subjects


def purge(
    folder: Folder,
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="The most subjects to erase.")],
    open_escrow: Annotated[
        bool, typer.Option("--open-escrow", help="Order that the auditor may read every member's records.")
    ] = False,
    examples: Annotated[
        Path | None, typer.Option(help="Records with trusted labels. Default: those held out.")
    ] = None,
    rank_only: Annotated[bool, typer.Option("--rank-only", help="Name them, and erase nobody.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rank a model's subjects by their influence on its mistakes, and erase the worst through escrow."""
    if not open_escrow:
        raise InputError("ranking lets the auditor read every member's records; order it with --open-escrow")
    with attached(folder, as_json=as_json) as session:
        trial = TrustedExamples.of(session.client, examples)
        if rank_only:
            subjects = rank_subjects(session.client, model, trial.ranking, count)
            line(session.out, "\n".join(subjects))
            emit(as_json, {"subjects": subjects})
            return
        outcome = purging.purge(session, model, count, trial)
    emit(as_json, {"subjects": list(outcome.states), **vars(outcome), "recovered": outcome.recovered})
    raise typer.Exit(bool(session.unmet))
