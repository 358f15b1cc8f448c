"""Commands for subjects' rights, and the controller's answers to them."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.data.subject_ids import person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.signing import peek
from expunge.runtime.clock import day_of
from expunge.v1 import Access, ConsentRecord, Receipt
from expunge.vocabulary import Exemption, Ground, RequestState, Right, article
from expunge_cli.options import AsJson, Folder, Purposes, emit
from expunge_cli.session import attached
from expunge_operator.client import FolderClient
from expunge_operator.inputs.new_data import check_new_data
from expunge_operator.inputs.population import Population, read_data
from expunge_operator.output import console, line, table
from expunge_operator.results import Json
from expunge_operator.results.summary import summarise
from expunge_operator.session import Session

Subject = Annotated[str, typer.Argument(metavar="SUBJECT")]
Subjects = Annotated[list[str], typer.Argument(metavar="SUBJECT...")]
InDays = Annotated[int | None, typer.Option(min=1, max=36_500, help="When it ends. Default: never.")]
Data = Annotated[Path | None, typer.Option(help="Where their records are. Default: the scenario's data.")]


def read_from(client: FolderClient, data: Path | None) -> None:
    """Have the client take records from this file, if one is given, and not from the scenario's data."""
    plan = client.folder.scenario.data
    if data is None:
        return
    if client.sites:
        raise InputError(f"--data does not apply, since the records are in the files of {client.sites.named}")
    if plan.subject is None:
        raise InputError("this run's subjects are row numbers, so another file cannot say who is who")
    if plan.public and plan.public.resolve() == data.resolve():
        raise InputError(f"{data.name} holds the public records, which no erasure can reach")
    check_new_data(records := read_data(plan.model_copy(update={"path": data})), client.folder.scenario)
    client.population = Population(records, client.folder.schema)


def erase(
    folder: Folder,
    subjects: Subjects,
    ground: Annotated[Ground, typer.Option(help="Under Art. 17(1).")] = Ground.CONSENT_WITHDRAWN,
    purposes: Purposes = None,
    by_controller: Annotated[
        bool, typer.Option("--by-controller", help="Start it without the subject.")
    ] = False,
    data: Annotated[
        Path | None, typer.Option(help="A file with their records, if escrow has lost them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Erase subjects from every model, and fetch their certificates. Exits with 1 unless all are erased."""
    with attached(folder, as_json=as_json, changes=False) as session:
        client, subjects = session.client, list(dict.fromkeys(subjects))
        if data and not client.sites and (by_controller or not client.derived):
            raise InputError("--data is for a subject's own request, in a folder that keeps no kits")
        read_from(client, data)
        for subject in subjects:
            _require_known(client, subject)
        # Two ids of one person make one request.
        subjects = list({person_of(subject): subject for subject in subjects}.values())
        with session.working("Erasing and auditing"):
            errors = []
            for subject in subjects:
                try:
                    client.request_erasure(
                        subject, ground, purposes or (), by_controller=by_controller, records=bool(data)
                    )
                except ExpungeError as error:
                    errors.append((subject, error))
            if len(errors) == len(subjects):
                raise errors[0][1]
            client.wait_for(request_ids=client.accepted)
            result, ids = session.results.with_ids(session.results.write()), set(client.accepted)
    requests = [request for request in result["requests"] if request["id"] in ids]
    summarise(session.out, result | {"requests": requests, "corrections": []}, folder)
    for request in (request for request in requests if request["bad_records"]):
        cause = request["bad_records"].rstrip(".")
        line(session.out, f"\nThe kit of subject {request['subject']} is treated as lost: {cause}.")
    if client.derived:
        _name_certificates(session, result["requests"], requests)
    for subject, refusal in errors:
        line(console(stderr=True), f"No request was made for subject {subject}: {refusal}.")
    emit(as_json, {"requests": requests})
    raise typer.Exit(bool(errors) or any(request["state"] != RequestState.ERASED for request in requests))


def withdraw(folder: Folder, subjects: Subjects, purposes: Purposes = None, as_json: AsJson = False) -> None:
    """Withdraw consent, which erases wherever no other legal basis remains."""
    erase(folder, subjects, Ground.CONSENT_WITHDRAWN, purposes, by_controller=False, as_json=as_json)


def access(folder: Folder, subject: Subject, as_json: AsJson = False) -> None:
    with attached(folder, as_json=as_json, changes=False) as session:
        if _is_forgotten(session.client, subject):
            line(
                session.out,
                f"Subject {subject} was erased. The parties keep only evidence, under a pseudonym that this "
                "folder no longer knows.",
            )
            emit(as_json, Access())
        else:
            _show(session, session.client.exercise(subject, Right.ACCESS), as_json)


def restrict(
    folder: Folder,
    subject: Subject,
    lift: Annotated[bool, typer.Option("--lift", help="End the restriction.")] = False,
    as_json: AsJson = False,
) -> None:
    """Art. 18: keep a subject out of new training, and their models from being copied."""
    with attached(folder, as_json=as_json) as session:
        session.client.exercise(subject, Right.UNRESTRICT if lift else Right.RESTRICT)
        session.client.wait_for(pseudonyms=[each.pseudonym for each in session.client.identities(subject)])
        _show(session, session.client.exercise(subject, Right.ACCESS), as_json)


def hold(
    folder: Folder,
    subject: Subject,
    exemption: Annotated[Exemption, typer.Option(help="Under Art. 17(3).")],
    reason: Annotated[str, typer.Option(help="What the subject is told.")],
    purposes: Purposes = None,
    days: InDays = None,
    hold_id: Annotated[str | None, typer.Option("--id", help="Default: a random one.")] = None,
    as_json: AsJson = False,
) -> None:
    with attached(folder, as_json=as_json) as session:
        placed = session.client.hold(
            subject, exemption, reason, purposes=purposes or (), days=days, hold_id=hold_id
        )
        session.say(f"Hold {placed.hold_id} is on subject {subject}, under {article(exemption)}.")
        emit(as_json, placed)


def lift(
    folder: Folder, hold_id: Annotated[str, typer.Argument(metavar="HOLD")], as_json: AsJson = False
) -> None:
    with attached(folder, as_json=as_json) as session:
        client, lifted = session.client, session.client.lift(hold_id)
        emit(as_json, lifted)
        session.say(f"Hold {hold_id} has ended.")
        copies = client.folder.subjects.enrolled.copies.get(lifted.pseudonym, ())
        client.wait_for(pseudonyms=[lifted.pseudonym, *(each.pseudonym for each in copies)])


def extend(
    folder: Folder,
    subject: Subject,
    cause: Annotated[str, typer.Option(help="complexity or volume.")] = "complexity",
    as_json: AsJson = False,
) -> None:
    """Art. 12(3): extend the deadline of a subject's latest request by two months."""
    with attached(folder, as_json=as_json) as session:
        request = session.client.extend(subject, cause)
        session.say(f"The request is now due on {day_of(request.due.seconds)}.")
        emit(as_json, request)


def _name_certificates(session: Session, everyone: list[Json], made: list[Json]) -> None:
    """Once someone is erased, a folder without kits can no longer say which certificate is theirs."""
    subjects, folder = {request["subject"] for request in made}, session.client.folder.path
    line(session.out)
    for request in (request for request in everyone if request["subject"] in subjects):
        verb, path = "is" if request["certificate"] else "will be", f"certificates/{request['id']}.json"
        # A refused request that has purposes to erase is only put off.
        if request["state"] != RequestState.REFUSED or request["purposes"]:
            line(session.out, f"The certificate of subject {request['subject']} {verb} {folder / path}.")


def _require_known(client: FolderClient, subject: str) -> None:
    """Raises `InputError` for someone who never enrolled. One who is forgotten holds up nobody else."""
    try:
        client.identities(subject)
    except ExpungeError as error:
        if error.reason not in (Reason.ALREADY_ERASED, Reason.AUDIT_FAILED):
            raise


def _is_forgotten(client: FolderClient, subject: str) -> bool:
    """Whether a folder without kits has erased this subject. Raises `InputError` if they never enrolled."""
    try:
        client.identities(subject)
    except ExpungeError as error:
        if error.reason is not Reason.ALREADY_ERASED:
            raise
        return True
    return False


def _consent_row(record: ConsentRecord) -> tuple[str, str, str]:
    receipt = peek(record.receipt, Receipt)
    purposes = ", ".join(f"{each.purpose} (notice {each.notice_version})" for each in receipt.consents)
    proof = "their signature, and the receipt" if record.HasField("enrolment") else "the receipt"
    return day_of(receipt.enrolled.seconds), purposes, proof


def _show(session: Session, answer: Access, as_json: bool) -> None:
    def until(ended: int, expires: int) -> str:
        return f"ended {day_of(ended)}" if ended else f"until {day_of(expires)}" if expires else "in force"

    out = session.out
    bases = (
        (b.purpose, b.basis, b.notice_version, until(b.ended.seconds, b.expires.seconds))
        for b in answer.bases
    )
    table(out, ("Purpose", "Basis", "Notice", "State"), bases)
    models = (
        (m.model, m.processor, f"{m.first_version} to {m.last_version}", "yes" if m.present else "no")
        for m in answer.models
    )
    table(out, ("Model", "Held by", "Versions", "In it now"), models)
    told = (
        (r.processor, r.role, ", ".join(r.notified) or "-", ", ".join(r.pending) or "-")
        for r in answer.recipients
    )
    table(out, ("Recipient", "Role", "Was told", "Still to be told"), told)
    if answer.consents:
        table(out, ("Consent given", "To", "Proof"), map(_consent_row, answer.consents))
    facts = {
        "Restricted": answer.restricted,
        "Raw records held": answer.raw_records_held,
        **{f"Records held by {each.site}": each.records_held for each in answer.custodians},
        "Escrow held": answer.escrow_held,
    }
    line(out, "\n" + " ".join(f"{name}: {'yes' if value else 'no'}." for name, value in facts.items()))
    if answer.epsilon_spent:
        line(out, f"Privacy spent: ε = {answer.epsilon_spent:g}, δ = {answer.delta_spent:g}.")
    emit(as_json, answer)
