"""`expunge consent`: for subjects who are named, or for everyone in a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge_cli.options import AsJson, Folder, Purposes, emit
from expunge_cli.rights import Data, InDays, read_from
from expunge_cli.session import attached
from expunge_operator.client import FolderClient
from expunge_operator.client.file_consent import Outcome, consent_for_everyone
from expunge_operator.output import line, listed
from expunge_operator.session import Session

_MOST_NAMED = 5
# What is said of each outcome, and then any advice.
_WORDS = {
    Outcome.EXTENDED: ("Enrolled already, and given the purpose", ""),
    Outcome.UNCHANGED: ("Enrolled already, and left as they are", ""),
    Outcome.ERASED: (
        "Left out, since they were erased or are being erased",
        "Delete their rows, or name each one who has asked to return.",
    ),
    Outcome.WITHDRAWN: (
        "Left out, since the purpose has ended for them",
        "Name each one who has consented to it again.",
    ),
    Outcome.OTHER_RECORDS: (
        "Left out, since they are enrolled with other records",
        "`expunge rectify` replaces a subject's records, or adds to them.",
    ),
    Outcome.NO_RECORDS: (
        "Left out, since a change of schema left them without records",
        "Name each one who consents to the new schema.",
    ),
    Outcome.PUBLIC: ("Left out, since they are in the public share, which no erasure can reach", ""),
}


def consent(
    folder: Folder,
    subjects: Annotated[
        list[str] | None, typer.Argument(metavar="[SUBJECT]...", help="Default: everyone in --data.")
    ] = None,
    purposes: Purposes = None,
    expires_days: InDays = None,
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Enrol subjects, new or returning, or everyone new in a file. `join` then adds them to a model."""
    if not (subjects or data):
        raise InputError("name the subjects, or give --data FILE to take everyone in that file")
    with attached(folder, as_json=as_json) as session:
        if data and not subjects:
            outcomes = _take_everyone(session, data, purposes or (), expires_days)
            emit(as_json, {str(outcome): whose for outcome, whose in outcomes.items()})
            return
        client, subjects = session.client, subjects or []
        read_from(client, data)
        client.consent(subjects, purposes or (), expires_days, compare=data is not None)
        where = (
            "`expunge kit` hands out a kit with the receipts"
            if client.derived
            else "Each receipt is in its subject's kit"
        )
        session.say(f"Consent from {listed(subjects)}. {where}.")
        kept = () if client.derived else subjects
        emit(as_json, {"kits": {subject: str(client.folder.kit_path(subject)) for subject in kept}})


def _take_everyone(
    session: Session, data: Path, purposes: Sequence[str], expires_days: int | None
) -> dict[Outcome, list[str]]:
    subjects = _everyone_in(session.client, data)
    with session.working("Enrolling", len(subjects)) as advance:
        outcomes = consent_for_everyone(session.client, subjects, purposes, expires_days, advance)
    session.say(
        f"Consent from {len(outcomes[Outcome.ENROLLED]):,} new of the {len(subjects):,} in {data.name}."
    )
    for outcome, whose in outcomes.items():
        if whose and outcome is not Outcome.ENROLLED:
            words, advice = _WORDS[outcome]
            names = ", ".join(whose[:_MOST_NAMED]) + ", and others" * (len(whose) > _MOST_NAMED)
            # Not in the journal, which would keep the ids of the erased.
            line(session.out, f"{words}: {len(whose):,}" + (f" ({names}). {advice}" if advice else "."))
    return outcomes


def _everyone_in(client: FolderClient, data: Path) -> list[str]:
    """A site's file is never opened here: the site says who is in it."""
    if client.sites:
        return client.sites.ids_in(data)
    plan = client.folder.scenario.data
    # Row numbers say who is who only in the scenario's own file.
    if plan.subject or plan.path is None or plan.path.resolve() != data.resolve():
        read_from(client, data)
    return list(client.population.everyone)
