"""A request reaches every copy, survives what goes wrong, and is `erased` only when that is true."""

from expunge.errors import Reason
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.evidence.signing import peek
from expunge.runtime.clock import DAY
from expunge.v1 import Certificate, Certificates, Empty, ErasureRequest, Model, ModelChange, RecheckRequest
from expunge.vocabulary import ModelState, Relation, RequestState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.model import RemoteModel
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.standins import Script, down, reply_lost, skewed

case = Cases(Role.CONTROLLER)
FLOW = "protocol.md#the-steps"
STATES = "protocol.md#a-requests-states"
NO_KIT = "law.md#without-the-subjects-records"


def _to_each_claim(answer: Certificate) -> Script:
    return lambda asked, _: Certificates(certificates=[answer] * len(asked.claims))


@case("request.erased", "GDPR Art. 17(1)")
def erased(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """With the raw data gone, a request takes its subject out of the model, and gets their certificate."""
    person = driver.people[0]
    request = driver.expect_request("the request", driver.ask(person), RequestState.ERASED)
    verified = certificates.verify(request.certificate, env.entry(AUDITOR).signing_keys)
    expect_equal("the subject's tag", verified.subject_tag, subject_tag(request.request_id, person.pseudonym))
    model.expect_holds(driver.people[1:])


@case("request.lineage", "audits.md#derived-models")
def lineage(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """It follows the lineage down the chain: a replica follows, and a copy that cannot is retired."""
    driver.grant_through(SOUTH, WEST)
    other = driver.made(SOUTH, relation=Relation.OTHER, source=model.name)
    replica = driver.made(WEST, relation=Relation.REPLICA, source=model.name)
    request = driver.expect_request("the request", driver.ask(driver.people[0]), RequestState.ERASED)
    verdicts = {f.model: f.verdict for f in request.findings if f.verdict != "not-in-model"}
    wanted = {model.name: "verified", replica.name: "verified", other.name: "retired"}
    expect_equal("the verdicts", verdicts, wanted)
    replica.expect_serves(driver.people[1:])
    callers = {call.caller.name for call in env.received if (call.party, call.method) == (WEST, "Apply")}
    expect_equal("who sent the sub-processor its orders", callers, {SOUTH})


@case("request.identity", "GDPR Art. 12(6)")
def identity(driver: ControllerDriver) -> None:
    """A request that its subject did not sign is BAD_SIGNATURE."""
    victim, impostor = driver.people[:2]
    for what, key in (("the subject's", victim.signer.public_key), ("their own", impostor.signer.public_key)):
        request = peek((made := driver.submission(victim)).request, ErasureRequest)
        request.public_key = key
        made.request.CopyFrom(impostor.signer.sign(request))
        with refused(f"a request by an impostor who gives {what} key", Reason.BAD_SIGNATURE):
            driver.submit(made)


@case("request.repeat", "protocol.md#errors")
def repeat(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """A repeated request id gets the first request. A new request by someone erased is refused."""
    person = driver.people[0]
    submission = driver.submission(person)
    first = driver.expect_request("the request", driver.submit(submission), RequestState.ERASED)
    env.advance(60)
    again = driver.submit(submission)
    expect_equal("the repeat", (again.state, again.received), (first.state, first.received))
    driver.expect_request("a second request", driver.ask(person), RequestState.REFUSED)
    model.expect_holds(driver.people[1:])


@case("request.false-records", FLOW)
def false_records(driver: ControllerDriver, model: RemoteModel) -> None:
    """A request with false records ends the consent and subtracts nothing. The true one then erases."""
    person = driver.people[0]
    first = driver.ask(person.falsified())
    driver.expect_request("a request with false records", first, RequestState.WAITING)
    model.expect_holds(driver.people)
    expect(all(basis.HasField("ended") for basis in driver.access(person).bases), "the consent goes on")
    driver.expect_request("the true request", driver.ask(person), RequestState.ERASED)
    driver.expect_request("the first request, after the true one,", first, RequestState.ERASED)


@case("request.holder-down", STATES)
def holder_down(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """A request waits while a holder is down, and completes by itself when the holder returns."""
    env.stand_ins[NORTH].scripts["Apply"] = down
    request = driver.expect_request("the request", driver.ask(driver.people[0]), RequestState.WAITING)
    env.stand_ins[NORTH].reset()
    driver.expect_request("the request, with the holder back,", request, RequestState.ERASED)
    model.expect_holds(driver.people[1:])


@case("request.durable", STATES, "restart")
def durable(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """Killed after a holder's reply was lost, it resumes the request and erases once."""
    env.stand_ins[NORTH].scripts["Apply"] = reply_lost
    request = driver.ask(driver.people[0])
    driver.settle(even_blocked=True)
    env.restart()
    del env.stand_ins[NORTH].scripts["Apply"]
    driver.expect_request("the request, after the restart,", request, RequestState.ERASED)
    model.expect_holds(driver.people[1:])


@case("request.failed", "GDPR Art. 28(4)")
def failed(env: Environment, driver: ControllerDriver) -> None:
    """A failed audit fails the request and names who is answerable. After a repair, `reaudit` ends it."""
    driver.grant_through(SOUTH, WEST)
    model = driver.made(WEST)
    env.stand_ins[WEST].cheat("does-nothing")
    request = driver.expect_request("the request", driver.ask(driver.people[0]), RequestState.FAILED)
    blamed = [(f.processor, f.answerable) for f in request.findings if f.verdict == "failed"]
    expect_equal("the holder and who is answerable", blamed, [(WEST, SOUTH)])
    env.stand_ins[WEST].reset()
    driver.operator("ChangeModel", ModelChange(model=model.name, change="reaudit"), Model)
    driver.expect_request("the request, after the repair,", request, RequestState.ERASED)


@case("request.certificate", STATES)
def certificate(env: Environment, driver: ControllerDriver) -> None:
    """A request fails if its certificate is withheld, or is somebody else's."""
    driver.serving()
    answers = {
        "withheld": Certificate(refusal="a model still holds the subject"),
        "somebody else's": Certificate(json=driver.erased(driver.people[0]).certificate),
    }
    for person, (what, answer) in zip(driver.people[1:], answers.items(), strict=False):
        env.stand_ins[AUDITOR].scripts["Certify"] = _to_each_claim(answer)
        request = driver.ask(person)
        driver.expect_request(f"a request whose certificate is {what}", request, RequestState.FAILED)


@case("request.revoked", "audits.md#re-checks")
def revoked(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """An erased request becomes `failed` when the auditor revokes its certificate."""
    request = driver.erased(driver.people[0])
    env.stand_ins[NORTH].scripts["Predict"] = skewed
    env.client(AUDITOR, Role.OPERATOR).call("Recheck", RecheckRequest(model=model.name), Empty)
    driver.expect_request("the request, after the re-check,", request, RequestState.FAILED)


@case("request.lost-kit", NO_KIT)
def lost_kit(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """Without the subject's records a request waits and says why, and the model is retired when it is due."""
    ordered = driver.order_erasure(driver.people[0])
    request = driver.expect_request("the request", ordered, RequestState.WAITING)
    expect(request.reason, "it does not say why the request waits")
    env.advance(request.due.seconds - env.now() - 2 * DAY)
    driver.expect_model(model, ModelState.SERVING)
    env.advance(2 * DAY - 600)
    driver.expect_request("the request, in its last minutes,", request, RequestState.ERASED)
    with refused("Predict from the model", Reason.MODEL_RETIRED):
        model.predict()


@case("request.escrow", NO_KIT, "escrow", escrow=True)
def escrow(driver: ControllerDriver, model: RemoteModel) -> None:
    """With escrow, it erases someone who has no kit, keeps the model, and destroys their escrow."""
    person = driver.people[0]
    request = driver.expect_request("the request", driver.order_erasure(person), RequestState.ERASED)
    expect_equal("who started it", request.started_by, "controller")
    model.expect_holds(driver.people[1:])
    expect(not driver.access(person).escrow_held, "it still holds the subject's escrow")


@case("log.rewritten", "protocol.md#certificates-and-the-log", destructive=True)
def rewritten(env: Environment, driver: ControllerDriver) -> None:
    """It takes no certificate from a log that was rewritten, and raises the alarm."""
    driver.serving()
    driver.erased(driver.people[0])
    env.stand_ins[AUDITOR].cheat("rewrites-log")
    driver.expect_request("a request in a rewritten log", driver.ask(driver.people[1]), RequestState.FAILED)
    expect(driver.register().log_alarm, "the register has no `log_alarm`")
