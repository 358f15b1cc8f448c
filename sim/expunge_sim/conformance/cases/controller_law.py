"""Grounds, exemptions, deadlines and the subject's other rights."""

import calendar
from contextlib import suppress
from datetime import UTC, datetime

from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1.controller_pb2 import Extension, Hold, HoldId, Request
from expunge.v1.statements_pb2 import Notice
from expunge.vocabulary import Exemption, Ground, Relation, RequestState, Right, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.expectations import Refusal, expect, expect_equal, refused
from expunge_sim.conformance.office import Office
from expunge_sim.conformance.rig import AUDITOR, NORTH, SOUTH, WEST, Rig
from expunge_sim.conformance.standins import down

case = Cases(Role.CONTROLLER)

# What each ground erases, of purposes that rest on consent, on legitimate interests, on consent and
# a contract, and on the same for direct marketing.
SORTS = ("consent", "interests", "contract", "marketing")
ERASES = dict.fromkeys(Ground, SORTS) | {
    Ground.CONSENT_WITHDRAWN: ("consent",),
    Ground.OBJECTION: ("consent", "interests", "marketing"),
}


def _on_31_january(rig: Rig) -> int:
    """Move the clock on to nine that morning, and return the year."""
    year = datetime.fromtimestamp(rig.now(), UTC).year + 1
    rig.advance(calendar.timegm((year, 1, 31, 9, 0, 0)) - rig.now())
    return year


def _due(request: Request) -> str:
    return f"{request.due.ToDatetime():%Y-%m-%d %H:%M}"


def _stuck_requests(office: Office, count: int) -> list[Request]:
    office.enrol_everyone()
    office.rig.stand_ins[AUDITOR].scripts["CheckRecords"] = down
    return [office.ask(person) for person in office.people[:count]]


@case("law.grounds", "GDPR Art. 17(1)")
def grounds(rig: Rig) -> None:
    """Each of the six grounds erases just the purposes that it leaves with no basis."""
    office = Office(rig, *SORTS)
    office.enrol_everyone()
    requests = {
        ground: office.ask(person, ground) for ground, person in zip(Ground, office.people, strict=False)
    }
    for ground, request in requests.items():
        found = office.expect_request(f"a request on the ground {ground}", request, RequestState.ERASED)
        kept = {
            purpose
            for sort, purpose in zip(SORTS, office.purposes, strict=True)
            if sort not in ERASES[ground]
        }
        expect_equal(f"what is retained after {ground}", {r.purpose for r in found.retained}, kept)


@case("law.other-basis", "GDPR Art. 17(1)(b)")
def other_basis(rig: Rig) -> None:
    """Withdrawing consent is refused, with the reason, while a contract remains."""
    office = Office(rig, "contract")
    model = office.serving()
    request = office.expect_request("the withdrawal", office.ask(office.people[0]), RequestState.REFUSED)
    expect("contract" in request.reason, f"the reason does not name the basis: {request.reason!r}")
    model.expect_holds(office.people)


@case("law.one-purpose", "GDPR Art. 7(3)")
def one_purpose(rig: Rig) -> None:
    """Withdrawing one purpose erases from that purpose's models only."""
    office = Office(rig, "consent", "consent")
    office.enrol_everyone()
    office.grant()
    first, second = (office.made(purpose=purpose) for purpose in office.purposes)
    request = office.ask(office.people[0], Ground.CONSENT_WITHDRAWN, office.purposes[0])
    office.expect_request("the withdrawal", request, RequestState.ERASED)
    first.expect_holds(office.people[1:])
    second.expect_holds(office.people)


@case("law.exemptions", "GDPR Art. 17(3)")
def exemptions(rig: Rig) -> None:
    """Each exemption refuses a request with its reason, until the hold is lifted or runs out."""
    office = Office(rig)
    model, held = office.serving(), {}
    for exemption, person in zip(Exemption, office.people, strict=False):
        hold = Hold(hold_id=rig.fresh("hold"), pseudonym=person.pseudonym, exemption=exemption)
        hold.reason, hold.until.seconds = rig.fresh("because"), rig.now() + DAY
        office.staff("PlaceHold", hold, Hold)
        request = office.expect_request(
            f"a request under {exemption}", office.ask(person), RequestState.REFUSED
        )
        explained = exemption in request.reason and hold.reason in request.reason
        expect(explained, f"the refusal lacks the exemption or its reason: {request.reason!r}")
        held[hold.hold_id] = request
    model.expect_holds(office.people)
    office.staff("LiftHold", HoldId(hold_id=(lifted := next(iter(held)))), Hold)
    office.expect_request("a request whose hold was lifted", held[lifted], RequestState.ERASED)
    rig.advance(DAY + 1)
    for request in held.values():
        office.expect_request("a request whose hold ran out", request, RequestState.ERASED)
    model.expect_holds(office.people[len(held) :])


@case("law.deadline", "GDPR Art. 12(3)")
def deadline(rig: Rig) -> None:
    """A request of 31 January is due as February ends, and is overdue after that."""
    office, year = Office(rig), _on_31_january(rig)
    (request,) = _stuck_requests(office, 1)
    expect_equal("the deadline", _due(request), f"{year}-02-{28 + calendar.isleap(year)} 23:59")
    rig.advance(request.due.seconds - rig.now() - 600)
    expect(not office.look_up(request.request_id).overdue, "it is overdue before its deadline")
    rig.advance(1_200)
    expect(office.look_up(request.request_id).overdue, "it is not overdue after its deadline")


@case("law.extension", "GDPR Art. 12(3)")
def extension(rig: Rig) -> None:
    """An extension adds two months, once, and only within the first."""
    office, year = Office(rig), _on_31_january(rig)
    early, late = (Extension(request_id=r.request_id, cause="volume") for r in _stuck_requests(office, 2))
    office.staff("ExtendDeadline", early, Request)
    with suppress(Refusal):
        office.staff("ExtendDeadline", early, Request)
    expect_equal("the extended deadline", _due(office.look_up(early.request_id)), f"{year}-04-30 23:59")
    rig.advance(31 * DAY)
    with refused("an extension after the first month"):
        office.staff("ExtendDeadline", late, Request)


@case("law.expiry", "GDPR Art. 17(1)(a)")
def expiry(rig: Rig) -> None:
    """When a consent or the retention period runs out, the controller erases by itself."""
    office = Office(rig, "retention")
    brief, *others = office.people
    office.enrol(
        office.enrollee(brief, expires=wire.pack_time(rig.now() + DAY)), *map(office.enrollee, others)
    )
    office.grant()
    model = office.made()
    rig.advance(DAY + 1)
    office.settle()
    model.expect_holds(others)
    rig.advance(9 * DAY + 600)
    office.settle()
    requests = [office.look_up(request_id) for request_id in office.access(others[0]).request_ids]
    found = [(request.state, request.ground, request.started_by) for request in requests]
    expect_equal("the requests after ten days", found, [("erased", "no-longer-necessary", "controller")])


@case("law.access", "GDPR Art. 15(1)")
def access(rig: Rig) -> None:
    """A subject learns their purposes, recipients and models, copies included, and what an erasure did."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    office.grant(SOUTH)
    replica = office.made(SOUTH, relation=Relation.REPLICA, source=model.name)
    found = office.petition(person, Right.ACCESS, 1)
    expect_equal("the bases", [(b.purpose, b.basis) for b in found.bases], [(office.purposes[0], "consent")])
    expect_equal(
        "the recipients", {recipient.processor for recipient in found.recipients}, {NORTH, SOUTH, AUDITOR}
    )
    expect_equal(
        "the models", {m.model: m.present for m in found.models}, {model.name: True, replica.name: True}
    )
    request, found = office.erased(person), office.petition(person, Right.ACCESS, 2)
    expect_equal("the requests", list(found.request_ids), [request.request_id])
    expect_equal(
        "each model's presence and last version",
        [(m.present, m.last_version) for m in found.models],
        [(False, 0)] * 2,
    )


@case("law.restriction", "GDPR Art. 18(2)")
def restriction(rig: Rig) -> None:
    """A restricted subject is in no new model or copy, and an old petition cannot lift the restriction."""
    office = Office(rig)
    office.enrol_everyone()
    office.grant()
    earlier, person = office.made(), office.people[0]
    office.petition(person, Right.UNRESTRICT, 1)
    office.petition(person, Right.RESTRICT, 2)
    with suppress(Refusal):
        office.petition(person, Right.UNRESTRICT, 1)
    expect(office.access(person).restricted, "the subject is not restricted")
    office.made().expect_holds(office.people[1:])
    with refused("a replica of a model that holds them"):
        office.create(relation=Relation.REPLICA, source=earlier.name)


@case("law.notices", "GDPR Art. 19")
def notices(rig: Rig) -> None:
    """The subject's site and each holder get a signed notice, one that is down when it returns."""
    office = Office(rig)
    office.enrol_everyone()
    for name in (NORTH, SOUTH, WEST):
        office.grant(name)
    office.made(WEST, relation=Relation.REPLICA, source=office.made(sites=[SOUTH]).name)
    rig.stand_ins[WEST].scripts["Notify"] = down
    person, request = office.people[0], office.ask(office.people[0])
    rig.until("the request to end", lambda: office.look_up(request.request_id).state != RequestState.WAITING)
    office.settle(even_blocked=True)
    missed = len(rig.calls("Notify", WEST))
    del rig.stand_ins[WEST].scripts["Notify"]
    office.settle()
    for name in (NORTH, SOUTH, WEST):
        calls = rig.calls("Notify", name)[missed if name == WEST else 0 :]
        heard = [rig.keyring.verify(signed, Notice, Role.CONTROLLER) for c in calls for signed in c.notices]
        events = {notice.event for notice in heard if notice.pseudonym == person.pseudonym}
        expect_equal(f"the notices that {name} got", events, {"erased"})
