"""The controller decides who may process, and ends it."""

from contextlib import suppress

from expunge.errors import Reason
from expunge.evidence.grants import grants_of, verify_chain
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1.controller_pb2 import GrantId, GrantIds
from expunge.v1.data_pb2 import Empty
from expunge.v1.statements_pb2 import Chain, Signed
from expunge.vocabulary import ModelState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import extended
from expunge_sim.conformance.expectations import Refusal, expect, expect_equal, refused, setting_up
from expunge_sim.conformance.held import Held
from expunge_sim.conformance.office import Office
from expunge_sim.conformance.rig import CONTROLLER, NORTH, SOUTH, WEST, Rig

case = Cases(Role.CONTROLLER)
RULE = "protocol.md#grants"


def _ask(rig: Rig, chain: Chain, asker: str = NORTH) -> Signed:
    chain.links[-1].ClearField("authorisation")
    return rig.line(CONTROLLER, asker).call("AuthoriseGrant", chain, Signed)


def _expect_authorised(rig: Rig, chain: Chain) -> None:
    authorisation = _ask(rig, chain)
    chain.links[-1].authorisation.CopyFrom(authorisation)
    verify_chain(chain, rig.keyring, now=rig.now())


def _expect_destroyed(office: Office, model: Held) -> None:
    office.expect_model(model, ModelState.RETIRED)
    with refused("Predict from a holder whose grant has ended", Reason.MODEL_RETIRED):
        model.predict()


@case("grant.needed", "GDPR Art. 28(3)")
def needed(rig: Rig) -> None:
    """No record moves for a model until its holder and every site have a grant for its purpose."""
    office = Office(rig)
    office.enrol_everyone()
    office.grant(NORTH)
    Office(rig).grant(SOUTH)
    for holder, sites in ((NORTH, [NORTH, SOUTH]), (SOUTH, [NORTH])):
        with suppress(Refusal):
            office.create(holder, sites=sites)
        office.settle()
    expect(not rig.calls("Deliver"), "it delivered records all the same")


@case("grant.specific", "GDPR Art. 28(2)")
def specific(rig: Rig) -> None:
    """It authorises a sub-processor that the first grant names, when the issuer asks, and no other."""
    first = Office(rig).grant(depth=1, sub_processors=[SOUTH])
    _expect_authorised(rig, extended(rig, first, SOUTH))
    with refused("a sub-processor that is not named", Reason.NOT_AUTHORISED):
        _ask(rig, extended(rig, first, WEST))
    with refused("a hop that someone other than its issuer asks for", Reason.NOT_AUTHORISED):
        _ask(rig, extended(rig, first, SOUTH), WEST)


@case("grant.general", "GDPR Art. 28(2)")
def general(rig: Rig) -> None:
    """A general authorisation takes effect after the notice period, unless the controller objects."""
    office = Office(rig)
    first = office.grant(depth=1, notice_days=10)
    welcome, unwelcome = extended(rig, first, SOUTH), extended(rig, first, WEST)
    for day, chain in ((0, welcome), (0, unwelcome), (9, welcome)):
        rig.advance(day * DAY)
        with refused(f"a hop on day {day} of 10", Reason.NOTICE_PERIOD):
            _ask(rig, chain)
    office.staff("RevokeGrant", GrantId(grant_id=grants_of(unwelcome)[-1].grant_id), Empty)
    rig.advance(DAY + 1)
    _expect_authorised(rig, welcome)
    with refused("a hop that it objected to", Reason.GRANT_REVOKED):
        _ask(rig, unwelcome)


@case("grant.unsound", RULE)
def unsound(rig: Rig) -> None:
    """It authorises no hop that is wider than its parent, or that closes a cycle."""
    first = Office(rig).grant(depth=2, sub_processors=[NORTH, SOUTH])
    with refused("a hop with a new purpose", Reason.GRANT_WIDENED):
        _ask(rig, extended(rig, first, SOUTH, purposes=[rig.purpose()]))
    _expect_authorised(rig, second := extended(rig, first, SOUTH))
    with refused("a hop back to the first holder", Reason.GRANT_CYCLE):
        _ask(rig, extended(rig, second, NORTH), SOUTH)


@case("grant.revoke", "GDPR Art. 28(3)(g)")
def revoke(rig: Rig) -> None:
    """Revoking a grant lists it, and has the models held below it destroyed."""
    office = Office(rig)
    office.enrol_everyone()
    first = office.grant(depth=1, sub_processors=[SOUTH])
    with setting_up():
        office.delegate(first, SOUTH)
    model, grant_id = office.made(SOUTH), grants_of(first)[0].grant_id
    office.staff("RevokeGrant", GrantId(grant_id=grant_id), Empty)
    listed = rig.line(CONTROLLER, WEST).call("ListRevokedGrants", Empty(), GrantIds).grant_ids
    expect(grant_id in listed, "ListRevokedGrants does not have the grant")
    _expect_destroyed(office, model)


@case("grant.expiry", "GDPR Art. 28(3)(g)")
def expiry(rig: Rig) -> None:
    """When a holder's last grant expires, its models are destroyed without anyone asking."""
    office = Office(rig)
    office.enrol_everyone()
    office.grant(expires=wire.pack_time(rig.now() + DAY))
    model = office.made()
    rig.advance(DAY + 1)
    _expect_destroyed(office, model)


@case("register.lists", "GDPR Art. 30(1)")
def register(rig: Rig) -> None:
    """The register has each purpose, each grant down to the sub-processors, and each model."""
    office = Office(rig)
    office.enrol_everyone()
    with setting_up():
        above, below = grants_of(office.delegate(office.grant(depth=1, sub_processors=[SOUTH]), SOUTH))
    model, found = office.made(SOUTH), office.register()
    subjects = [purpose.subjects for purpose in found.purposes if purpose.name in office.purposes]
    expect_equal("the purpose's subjects", subjects, [len(office.people)])
    grants = [(r.parent_id, r.state, r.authorisation) for r in found.grants if r.grant == below]
    expect_equal("the sub-processor's grant", grants, [(above.grant_id, "active", "specific")])
    models = [(m.guarantee, m.subjects) for m in found.models if m.spec == model.spec]
    expect_equal("the model's guarantee and subjects", models, [("exact", len(office.people))])
