"""Grounds, exemptions, deadlines and the subject's other rights."""

import calendar
from contextlib import suppress
from datetime import UTC, datetime

from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1 import Extension, Hold, HoldId, Notice, Request
from expunge.vocabulary import Exemption, Ground, Relation, RequestState, Right, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.model import RemoteModel
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import Refusal, expect, expect_equal, refused
from expunge_sim.conformance.standins import down

case = Cases(Role.CONTROLLER)

# What each ground erases, of purposes that rest on consent, on legitimate interests, on consent and
# a contract, and on the same for direct marketing.
CATEGORIES = ("consent", "interests", "contract", "marketing")
ERASES = dict.fromkeys(Ground, CATEGORIES) | {
    Ground.CONSENT_WITHDRAWN: ("consent",),
    Ground.OBJECTION: ("consent", "interests", "marketing"),
}


def _on_31_january(env: Environment) -> int:
    """Move the clock on to nine that morning, and return the year."""
    year = datetime.fromtimestamp(env.now(), UTC).year + 1
    env.advance(calendar.timegm((year, 1, 31, 9, 0, 0)) - env.now())
    return year


def _due(request: Request) -> str:
    return f"{request.due.ToDatetime():%Y-%m-%d %H:%M}"


def _stuck_requests(driver: ControllerDriver, count: int) -> list[Request]:
    driver.env.stand_ins[AUDITOR].scripts["CheckRecords"] = down
    return [driver.ask(person) for person in driver.people[:count]]


@case("law.grounds", "GDPR Art. 17(1)")
def grounds(env: Environment) -> None:
    """Each of the six grounds erases just the purposes that it leaves with no basis."""
    driver = ControllerDriver(env, *CATEGORIES)
    categories = dict(zip(driver.purposes, CATEGORIES, strict=True))
    requests = {ground: driver.ask(driver.people[n], ground) for n, ground in enumerate(Ground)}
    for ground, request in requests.items():
        found = driver.expect_request(f"a request on the ground {ground}", request, RequestState.ERASED)
        kept = {purpose for purpose in driver.purposes if categories[purpose] not in ERASES[ground]}
        expect_equal(f"what is retained after {ground}", {r.purpose for r in found.retained}, kept)


@case("law.other-basis", "GDPR Art. 17(1)(b)")
def other_basis(env: Environment) -> None:
    """Withdrawing consent is refused, with the reason, while a contract remains."""
    driver = ControllerDriver(env, "contract")
    model = driver.serving()
    request = driver.expect_request("the withdrawal", driver.ask(driver.people[0]), RequestState.REFUSED)
    expect("contract" in request.reason, f"the reason does not name the basis: {request.reason!r}")
    model.expect_holds(driver.people)


@case("law.one-purpose", "GDPR Art. 7(3)")
def one_purpose(env: Environment) -> None:
    """Withdrawing one purpose erases from that purpose's models only."""
    driver = ControllerDriver(env, "consent", "consent")
    driver.grant()
    first, second = (driver.made(purpose=purpose) for purpose in driver.purposes)
    request = driver.ask(driver.people[0], Ground.CONSENT_WITHDRAWN, driver.purposes[0])
    driver.expect_request("the withdrawal", request, RequestState.ERASED)
    first.expect_holds(driver.people[1:])
    second.expect_holds(driver.people)


@case("law.exemptions", "GDPR Art. 17(3)")
def exemptions(env: Environment, driver: ControllerDriver, model: RemoteModel) -> None:
    """Each exemption refuses a request with its reason, until the hold is lifted or runs out."""
    held = {}
    for exemption, person in zip(Exemption, driver.people, strict=False):
        hold = Hold(hold_id=env.unique("hold"), pseudonym=person.pseudonym, exemption=exemption)
        hold.reason, hold.until.seconds = env.unique("because"), env.now() + DAY
        driver.operator("PlaceHold", hold, Hold)
        asked = driver.ask(person)
        request = driver.expect_request(f"a request under {exemption}", asked, RequestState.REFUSED)
        explained = exemption in request.reason and hold.reason in request.reason
        expect(explained, f"the refusal lacks the exemption or its reason: {request.reason!r}")
        held[hold.hold_id] = request
    model.expect_holds(driver.people)
    driver.operator("LiftHold", HoldId(hold_id=(lifted := next(iter(held)))), Hold)
    driver.expect_request("a request whose hold was lifted", held[lifted], RequestState.ERASED)
    env.advance(DAY + 1)
    for request in held.values():
        driver.expect_request("a request whose hold ran out", request, RequestState.ERASED)
    model.expect_holds(driver.people[len(held) :])


@case("law.deadline", "GDPR Art. 12(3)")
def deadline(env: Environment, driver: ControllerDriver) -> None:
    """A request of 31 January is due as February ends, and is overdue after that."""
    year = _on_31_january(env)
    (request,) = _stuck_requests(driver, 1)
    expect_equal("the deadline", _due(request), f"{year}-02-{28 + calendar.isleap(year)} 23:59")
    env.advance(request.due.seconds - env.now() - 600)
    expect(not driver.look_up(request.request_id).overdue, "it is overdue before its deadline")
    env.advance(1_200)
    expect(driver.look_up(request.request_id).overdue, "it is not overdue after its deadline")


@case("law.extension", "GDPR Art. 12(3)")
def extension(env: Environment, driver: ControllerDriver) -> None:
    """An extension adds two months, once, and only within the first."""
    year = _on_31_january(env)
    early, late = (Extension(request_id=r.request_id, cause="volume") for r in _stuck_requests(driver, 2))
    driver.operator("ExtendDeadline", early, Request)
    with suppress(Refusal):
        driver.operator("ExtendDeadline", early, Request)
    expect_equal("the extended deadline", _due(driver.look_up(early.request_id)), f"{year}-04-30 23:59")
    env.advance(31 * DAY)
    with refused("an extension after the first month"):
        driver.operator("ExtendDeadline", late, Request)


@case("law.expiry", "GDPR Art. 17(1)(a)")
def expiry(env: Environment) -> None:
    """When a consent or the retention period runs out, the controller erases by itself."""
    driver = ControllerDriver(env, "retention", enrol=False)
    brief, *others = driver.people
    expiring = driver.enrollee(brief, expires=wire.pack_time(env.now() + DAY))
    driver.enrol(expiring, *map(driver.enrollee, others))
    driver.grant()
    model = driver.made()
    env.advance(DAY + 1)
    driver.settle()
    model.expect_holds(others)
    env.advance(9 * DAY + 600)
    driver.settle()
    requests = [driver.look_up(request_id) for request_id in driver.access(others[0]).request_ids]
    found = [(request.state, request.ground, request.started_by) for request in requests]
    expect_equal("the requests after ten days", found, [("erased", "no-longer-necessary", "controller")])


@case("law.access", "GDPR Art. 15(1)")
def access(driver: ControllerDriver, model: RemoteModel) -> None:
    """A subject learns their purposes, recipients and models, copies included, and what an erasure did."""
    person = driver.people[0]
    driver.grant(SOUTH)
    replica = driver.made(SOUTH, relation=Relation.REPLICA, source=model.name)
    found = driver.petition(person, Right.ACCESS, 1)
    expect_equal("the bases", [(b.purpose, b.basis) for b in found.bases], [(driver.purposes[0], "consent")])
    expect_equal("the recipients", {r.processor for r in found.recipients}, {NORTH, SOUTH, AUDITOR})
    present = {m.model: m.present for m in found.models}
    expect_equal("the models", present, {model.name: True, replica.name: True})
    request, found = driver.erased(person), driver.petition(person, Right.ACCESS, 2)
    expect_equal("the requests", list(found.request_ids), [request.request_id])
    models = [(m.present, m.last_version) for m in found.models]
    expect_equal("each model's presence and last version", models, [(False, 0)] * 2)


@case("law.restriction", "GDPR Art. 18(2)")
def restriction(driver: ControllerDriver) -> None:
    """A restricted subject is in no new model or copy, and an old petition cannot lift the restriction."""
    driver.grant()
    earlier, person = driver.made(), driver.people[0]
    driver.petition(person, Right.UNRESTRICT, 1)
    driver.petition(person, Right.RESTRICT, 2)
    with suppress(Refusal):
        driver.petition(person, Right.UNRESTRICT, 1)
    expect(driver.access(person).restricted, "the subject is not restricted")
    driver.made().expect_holds(driver.people[1:])
    with refused("a replica of a model that holds them"):
        driver.create(relation=Relation.REPLICA, source=earlier.name)


@case("law.portability", "GDPR Art. 20")
def portability(driver: ControllerDriver) -> None:
    """A subject gets their own records, also on a repeated petition, and none once they are erased."""
    person = driver.people[1]
    for _ in range(2):
        held = driver.petition(person, Right.PORTABILITY, 1).held
        expect(held.records == person.opening.records, "the subject did not get their own records")
    expect(not driver.access(person).held.records.labels, "the right of access gave records")
    driver.erased(person)
    held = driver.petition(person, Right.PORTABILITY, 2).held
    expect(held.erased and not held.records.labels, "an erased subject got records")


@case("law.notices", "GDPR Art. 19")
def notices(env: Environment, driver: ControllerDriver) -> None:
    """The subject's site and each holder get a signed notice, one that is down when it returns."""
    for name in (NORTH, SOUTH, WEST):
        driver.grant(name)
    driver.made(WEST, relation=Relation.REPLICA, source=driver.made(sites=[SOUTH]).name)
    env.stand_ins[WEST].scripts["Notify"] = down
    person, request = driver.people[0], driver.ask(driver.people[0])
    env.until("the request to end", lambda: driver.look_up(request.request_id).state != RequestState.WAITING)
    driver.settle(even_blocked=True)
    missed = len(env.calls("Notify", WEST))
    del env.stand_ins[WEST].scripts["Notify"]
    driver.settle()
    for name in (NORTH, SOUTH, WEST):
        calls = env.calls("Notify", name)[missed if name == WEST else 0 :]
        sent = [signed for call in calls for signed in call.notices]
        received = [env.keyring.verify(signed, Notice, Role.CONTROLLER) for signed in sent]
        events = {notice.event for notice in received if notice.pseudonym == person.pseudonym}
        expect_equal(f"the notices that {name} got", events, {"erased"})
