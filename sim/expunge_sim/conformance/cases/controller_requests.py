"""A request reaches every copy, survives what goes wrong, and is `erased` only when that is true."""

from expunge.errors import Reason
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.evidence.signing import peek
from expunge.runtime.clock import DAY
from expunge.v1.auditor_pb2 import Certificate, Certificates, RecheckRequest
from expunge.v1.controller_pb2 import Model, ModelChange, Request
from expunge.v1.data_pb2 import Empty
from expunge.v1.statements_pb2 import ErasureRequest
from expunge.vocabulary import ModelState, Relation, RequestState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.office import Office
from expunge_sim.conformance.rig import AUDITOR, NORTH, SOUTH, WEST, Rig
from expunge_sim.conformance.standins import Script, down, reply_lost, skewed

case = Cases(Role.CONTROLLER)
STEPS = "protocol.md#the-steps"
STATES = "protocol.md#a-requests-states"
NO_KIT = "law.md#without-the-subjects-records"


def _to_each_claim(answer: Certificate) -> Script:
    return lambda asked, _: Certificates(certificates=[answer] * len(asked.claims))


@case("request.erased", "GDPR Art. 17(1)")
def erased(rig: Rig) -> None:
    """With the raw data gone, a request takes its subject out of the model, and gets their certificate."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    request = office.expect_request("the request", office.ask(person), RequestState.ERASED)
    verified = certificates.verify(request.certificate, rig.entry(AUDITOR).signing_keys)
    expect_equal("the subject's tag", verified.subject_tag, subject_tag(request.request_id, person.pseudonym))
    model.expect_holds(office.people[1:])


@case("request.lineage", "audits.md#derived-models")
def lineage(rig: Rig) -> None:
    """It follows the lineage down the chain: a replica follows, and a copy that cannot is retired."""
    office = Office(rig)
    model = office.serving()
    with setting_up():
        office.delegate(office.grant(SOUTH, depth=1, sub_processors=[WEST]), WEST)
    other = office.made(SOUTH, relation=Relation.OTHER, source=model.name)
    replica = office.made(WEST, relation=Relation.REPLICA, source=model.name)
    request = office.expect_request("the request", office.ask(office.people[0]), RequestState.ERASED)
    verdicts = {f.model: f.verdict for f in request.findings if f.verdict != "not-in-model"}
    expect_equal(
        "the verdicts", verdicts, {model.name: "verified", replica.name: "verified", other.name: "retired"}
    )
    replica.expect_serves(office.people[1:])
    callers = {call.caller.name for call in rig.heard if (call.party, call.method) == (WEST, "Apply")}
    expect_equal("who sent the sub-processor its orders", callers, {SOUTH})


@case("request.identity", "GDPR Art. 12(6)")
def identity(rig: Rig) -> None:
    """A request that its subject did not sign is BAD_SIGNATURE."""
    office = Office(rig)
    office.enrol_everyone()
    victim, impostor = office.people[:2]
    for what, key in (("the subject's", victim.signer.public_key), ("their own", impostor.signer.public_key)):
        request = peek(victim.request(), ErasureRequest)
        request.public_key = key
        with refused(f"a request by an impostor who gives {what} key", Reason.BAD_SIGNATURE):
            office.subject(
                "RequestErasure", office.submission(victim, impostor.signer.sign(request)), Request
            )


@case("request.repeat", "protocol.md#errors")
def repeat(rig: Rig) -> None:
    """A repeated request id gets the first request. A new request by someone erased is refused."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    submission = office.submission(person, person.request())
    first = office.expect_request(
        "the request", office.subject("RequestErasure", submission, Request), RequestState.ERASED
    )
    rig.advance(60)
    again = office.subject("RequestErasure", submission, Request)
    expect_equal("the repeat", (again.state, again.received), (first.state, first.received))
    office.expect_request("a second request", office.ask(person), RequestState.REFUSED)
    model.expect_holds(office.people[1:])


@case("request.false-records", STEPS)
def false_records(rig: Rig) -> None:
    """A request with false records ends the consent and subtracts nothing. The true one then erases."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    first = office.ask(person.falsified())
    office.expect_request("a request with false records", first, RequestState.WAITING)
    model.expect_holds(office.people)
    expect(all(basis.HasField("ended") for basis in office.access(person).bases), "the consent goes on")
    office.expect_request("the true request", office.ask(person), RequestState.ERASED)
    office.expect_request("the first request, after the true one,", first, RequestState.ERASED)


@case("request.holder-down", STATES)
def holder_down(rig: Rig) -> None:
    """A request waits while a holder is down, and completes by itself when the holder returns."""
    office = Office(rig)
    model = office.serving()
    rig.stand_ins[NORTH].scripts["Apply"] = down
    request = office.expect_request("the request", office.ask(office.people[0]), RequestState.WAITING)
    rig.stand_ins[NORTH].reform()
    office.expect_request("the request, with the holder back,", request, RequestState.ERASED)
    model.expect_holds(office.people[1:])


@case("request.durable", STATES, "restart")
def durable(rig: Rig) -> None:
    """Killed after a holder's reply was lost, it resumes the request and erases once."""
    office = Office(rig)
    model = office.serving()
    rig.stand_ins[NORTH].scripts["Apply"] = reply_lost
    request = office.ask(office.people[0])
    office.settle(even_blocked=True)
    rig.restart()
    del rig.stand_ins[NORTH].scripts["Apply"]
    office.expect_request("the request, after the restart,", request, RequestState.ERASED)
    model.expect_holds(office.people[1:])


@case("request.failed", "GDPR Art. 28(4)")
def failed(rig: Rig) -> None:
    """A failed audit fails the request and names who is answerable. After a repair, `reaudit` ends it."""
    office = Office(rig)
    office.enrol_everyone()
    with setting_up():
        office.delegate(office.grant(SOUTH, depth=1, sub_processors=[WEST]), WEST)
    model = office.made(WEST)
    rig.stand_ins[WEST].cheat("does-nothing")
    request = office.expect_request("the request", office.ask(office.people[0]), RequestState.FAILED)
    blamed = [(f.processor, f.answerable) for f in request.findings if f.verdict == "failed"]
    expect_equal("the holder and who is answerable", blamed, [(WEST, SOUTH)])
    rig.stand_ins[WEST].reform()
    office.staff("ChangeModel", ModelChange(model=model.name, change="reaudit"), Model)
    office.expect_request("the request, after the repair,", request, RequestState.ERASED)


@case("request.certificate", STATES)
def certificate(rig: Rig) -> None:
    """A request fails if its certificate is withheld, or is somebody else's."""
    office = Office(rig)
    office.serving()
    answers = {
        "withheld": Certificate(refusal="a model still holds the subject"),
        "somebody else's": Certificate(json=office.erased(office.people[0]).certificate),
    }
    for person, (what, answer) in zip(office.people[1:], answers.items(), strict=False):
        rig.stand_ins[AUDITOR].scripts["Certify"] = _to_each_claim(answer)
        office.expect_request(
            f"a request whose certificate is {what}", office.ask(person), RequestState.FAILED
        )


@case("request.revoked", "audits.md#re-checks")
def revoked(rig: Rig) -> None:
    """An erased request becomes `failed` when the auditor revokes its certificate."""
    office = Office(rig)
    model = office.serving()
    request = office.erased(office.people[0])
    rig.stand_ins[NORTH].scripts["Predict"] = skewed
    rig.line(AUDITOR, Role.OPERATOR).call("Recheck", RecheckRequest(model=model.name), Empty)
    office.expect_request("the request, after the re-check,", request, RequestState.FAILED)


@case("request.lost-kit", NO_KIT)
def lost_kit(rig: Rig) -> None:
    """Without the subject's records a request waits and says why, and the model is retired when it is due."""
    office = Office(rig)
    model = office.serving()
    request = office.expect_request("the request", office.order(office.people[0]), RequestState.WAITING)
    expect(request.reason, "it does not say why the request waits")
    rig.advance(request.due.seconds - rig.now() - 2 * DAY)
    office.expect_model(model, ModelState.SERVING)
    rig.advance(2 * DAY - 600)
    office.expect_request("the request, in its last minutes,", request, RequestState.ERASED)
    with refused("Predict from the model", Reason.MODEL_RETIRED):
        model.predict()


@case("request.escrow", NO_KIT, "escrow", escrow=True)
def escrow(rig: Rig) -> None:
    """With escrow, it erases someone who has no kit, keeps the model, and destroys their escrow."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    request = office.expect_request("the request", office.order(person), RequestState.ERASED)
    expect_equal("who started it", request.started_by, "controller")
    model.expect_holds(office.people[1:])
    expect(not office.access(person).escrow_held, "it still holds the subject's escrow")


@case("log.rewritten", "protocol.md#certificates-and-the-log", spoils=True)
def rewritten(rig: Rig) -> None:
    """It takes no certificate from a log that was rewritten, and raises the alarm."""
    office = Office(rig)
    office.serving()
    office.erased(office.people[0])
    rig.stand_ins[AUDITOR].cheat("rewrites-log")
    office.expect_request("a request in a rewritten log", office.ask(office.people[1]), RequestState.FAILED)
    expect(office.register().log_alarm, "the register has no `log_alarm`")
