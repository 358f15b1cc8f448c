"""The controller decides who may process, and ends it."""

from contextlib import suppress

from expunge.errors import Reason
from expunge.evidence.grants import grants_of, verify_chain
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1 import Chain, Empty, GrantId, GrantIds, Signed
from expunge.vocabulary import ModelState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import extended
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.model import RemoteModel
from expunge_sim.conformance.environment import CONTROLLER, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import Refusal, expect, expect_equal, refused

case = Cases(Role.CONTROLLER)
RULE = "protocol.md#grants"


def _ask(env: Environment, chain: Chain, asker: str = NORTH) -> Signed:
    chain.links[-1].ClearField("authorisation")
    return env.client(CONTROLLER, asker).call("AuthoriseGrant", chain, Signed)


def _expect_authorised(env: Environment, chain: Chain) -> None:
    authorisation = _ask(env, chain)
    chain.links[-1].authorisation.CopyFrom(authorisation)
    verify_chain(chain, env.keyring, now=env.now())


def _expect_destroyed(driver: ControllerDriver, model: RemoteModel) -> None:
    driver.expect_model(model, ModelState.RETIRED)
    with refused("Predict from a holder whose grant has ended", Reason.MODEL_RETIRED):
        model.predict()


@case("grant.needed", "GDPR Art. 28(3)")
def needed(env: Environment, driver: ControllerDriver) -> None:
    """No record moves for a model until its holder and every site have a grant for its purpose."""
    driver.grant(NORTH)
    ControllerDriver(env, enrol=False).grant(SOUTH)
    for holder, sites in ((NORTH, [NORTH, SOUTH]), (SOUTH, [NORTH])):
        with suppress(Refusal):
            driver.create(holder, sites=sites)
        driver.settle()
    expect(not env.calls("Deliver"), "it delivered records all the same")


@case("grant.specific", "GDPR Art. 28(2)")
def specific(env: Environment) -> None:
    """It authorises a sub-processor that the first grant names, when the issuer asks, and no other."""
    first = ControllerDriver(env, enrol=False).grant(depth=1, sub_processors=[SOUTH])
    _expect_authorised(env, extended(env, first, SOUTH))
    with refused("a sub-processor that is not named", Reason.NOT_AUTHORISED):
        _ask(env, extended(env, first, WEST))
    with refused("a hop that someone other than its issuer asks for", Reason.NOT_AUTHORISED):
        _ask(env, extended(env, first, SOUTH), WEST)


@case("grant.general", "GDPR Art. 28(2)")
def general(env: Environment) -> None:
    """A general authorisation takes effect after the notice period, unless the controller objects."""
    driver = ControllerDriver(env, enrol=False)
    first = driver.grant(depth=1, notice_days=10)
    welcome, unwelcome = extended(env, first, SOUTH), extended(env, first, WEST)
    for day, chain in ((0, welcome), (0, unwelcome), (9, welcome)):
        env.advance(day * DAY)
        with refused(f"a hop on day {day} of 10", Reason.NOTICE_PERIOD):
            _ask(env, chain)
    driver.operator("RevokeGrant", GrantId(grant_id=grants_of(unwelcome)[-1].grant_id), Empty)
    env.advance(DAY + 1)
    _expect_authorised(env, welcome)
    with refused("a hop that it objected to", Reason.GRANT_REVOKED):
        _ask(env, unwelcome)


@case("grant.unsound", RULE)
def unsound(env: Environment) -> None:
    """It authorises no hop that is wider than its parent, or that closes a cycle."""
    first = ControllerDriver(env, enrol=False).grant(depth=2, sub_processors=[NORTH, SOUTH])
    with refused("a hop with a new purpose", Reason.GRANT_WIDENED):
        _ask(env, extended(env, first, SOUTH, purposes=[env.purpose()]))
    _expect_authorised(env, second := extended(env, first, SOUTH))
    with refused("a hop back to the first holder", Reason.GRANT_CYCLE):
        _ask(env, extended(env, second, NORTH), SOUTH)


@case("grant.revoke", "GDPR Art. 28(3)(g)")
def revoke(env: Environment, driver: ControllerDriver) -> None:
    """Revoking a grant lists it, and has the models held below it destroyed."""
    grant_id = grants_of(driver.grant_through(NORTH, SOUTH))[0].grant_id
    model = driver.made(SOUTH)
    driver.operator("RevokeGrant", GrantId(grant_id=grant_id), Empty)
    listed = env.client(CONTROLLER, WEST).call("ListRevokedGrants", Empty(), GrantIds).grant_ids
    expect(grant_id in listed, "ListRevokedGrants does not have the grant")
    _expect_destroyed(driver, model)


@case("grant.expiry", "GDPR Art. 28(3)(g)")
def expiry(env: Environment, driver: ControllerDriver) -> None:
    """When a holder's last grant expires, its models are destroyed without anyone asking."""
    driver.grant(expires=wire.pack_time(env.now() + DAY))
    model = driver.made()
    env.advance(DAY + 1)
    _expect_destroyed(driver, model)


@case("register.lists", "GDPR Art. 30(1)")
def register(driver: ControllerDriver) -> None:
    """The register has each purpose, each grant down to the sub-processors, and each model."""
    above, below = grants_of(driver.grant_through(NORTH, SOUTH))
    model, found = driver.made(SOUTH), driver.register()
    subjects = [purpose.subjects for purpose in found.purposes if purpose.name in driver.purposes]
    expect_equal("the purpose's subjects", subjects, [len(driver.people)])
    grants = [(r.parent_id, r.state, r.authorisation) for r in found.grants if r.grant == below]
    expect_equal("the sub-processor's grant", grants, [(above.grant_id, "active", "specific")])
    models = [(m.guarantee, m.subjects) for m in found.models if m.spec == model.spec]
    expect_equal("the model's guarantee and subjects", models, [("exact", len(driver.people))])
