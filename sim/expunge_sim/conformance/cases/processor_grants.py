"""A processor checks every chain in full, and delegates only what it may."""

from expunge.errors import Reason
from expunge.evidence.grants import grants_of, verify_chain
from expunge.evidence.signing import Signer
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1 import Chain, DelegateRequest, Empty
from expunge.vocabulary import Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import PURPOSE, extended, granted, revoke_first
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import CONTROLLER, HOPS, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#grants"


def _accept(env: Environment, chain: Chain) -> None:
    env.client(NORTH).call("AcceptGrant", chain, Empty)


def _expect_refused(env: Environment, what: str, chain: Chain, reason: Reason) -> None:
    """Both when it is handed over, and when records come with it."""
    with refused(f"AcceptGrant of {what}", reason):
        _accept(env, chain)
    model = ProcessorModel(env)
    with refused(f"Deliver under {what}", reason):
        model.deliver(model.people, chain=chain)


def _delegate(env: Environment, parent: Chain, request: DelegateRequest) -> Chain:
    with setting_up():
        _accept(env, parent)
    request.grant_id = request.grant_id or env.unique("grant")
    request.parent_id = grants_of(parent)[-1].grant_id
    return env.client(NORTH, Role.OPERATOR).call("Delegate", request, Chain)


@case("grant.length", RULE)
def length(env: Environment) -> None:
    """A chain of eight links is accepted, and one of nine is TOO_LARGE."""
    _accept(env, granted(env, [*HOPS[1:], NORTH]))
    _expect_refused(env, "nine links", granted(env, [*HOPS, NORTH]), Reason.TOO_LARGE)


@case("grant.signatures", RULE)
def signatures(env: Environment) -> None:
    """A chain with a link that the wrong key signed is BAD_SIGNATURE."""
    for place, signer in enumerate((CONTROLLER, SOUTH)):
        chain = granted(env, [SOUTH, NORTH])
        forger = Signer(signer, env.signers[WEST].key)
        chain.links[place].grant.signature = forger.sign(grants_of(chain)[place]).signature
        _expect_refused(env, f"a chain whose link {place + 1} is forged", chain, Reason.BAD_SIGNATURE)


@case("grant.broken", RULE)
def broken(env: Environment) -> None:
    """A chain that is empty, spliced or somebody else's is GRANT_BROKEN."""
    above = granted(env, [SOUTH], depth=1)
    chains = {
        "an empty chain": Chain(),
        "a chain with the wrong parent": extended(env, above, NORTH, parent=bytes(32)),
        "a grant whose issuer is not its signer": extended(env, above, NORTH, issuer=WEST),
        "another processor's chain": above,
    }
    for what, chain in chains.items():
        _expect_refused(env, what, chain, Reason.GRANT_BROKEN)


@case("grant.cycle", RULE)
def cycle(env: Environment) -> None:
    """A chain that comes back to a holder is GRANT_CYCLE."""
    _expect_refused(env, "a cycle", granted(env, [NORTH, SOUTH, NORTH]), Reason.GRANT_CYCLE)


@case("grant.widened", "GDPR Art. 28(4)")
def widened(env: Environment) -> None:
    """A hop that is wider than the one before, in any way, is GRANT_WIDENED."""
    above = granted(env, [SOUTH], depth=2, expires=wire.pack_time(env.now() + DAY))
    chains = {
        "a new purpose": extended(env, above, NORTH, purposes=[PURPOSE, "advertising"]),
        "a later expiry": extended(env, above, NORTH, expires=wire.pack_time(env.now() + 2 * DAY)),
        "no expiry": extended(env, above, NORTH, expires=None),
        "the same depth": extended(env, above, NORTH, depth=2),
        "sub-processors": extended(env, above, NORTH, sub_processors=[WEST]),
        "a notice period": extended(env, above, NORTH, notice_days=0),
    }
    for what, chain in chains.items():
        _expect_refused(env, f"a hop with {what}", chain, Reason.GRANT_WIDENED)


@case("grant.revoked", RULE)
def revoked(env: Environment) -> None:
    """A chain is GRANT_REVOKED as soon as the controller lists a grant above."""
    chain = granted(env, [SOUTH, NORTH])
    _accept(env, chain)
    revoke_first(env, chain)
    _expect_refused(env, "a revoked chain", chain, Reason.GRANT_REVOKED)


@case("grant.expired", RULE)
def expired(env: Environment) -> None:
    """A chain is GRANT_EXPIRED once the party's clock passes its expiry."""
    chain = granted(env, [NORTH], expires=wire.pack_time(env.now() + DAY))
    _accept(env, chain)
    env.advance(DAY + 1)
    _expect_refused(env, "an expired chain", chain, Reason.GRANT_EXPIRED)


@case("grant.authorisation", "GDPR Art. 28(2)")
def authorisation(env: Environment) -> None:
    """A hop without the controller's authorisation of that very grant is NOT_AUTHORISED."""
    bare, borrowed = granted(env, [SOUTH, NORTH]), granted(env, [SOUTH, NORTH])
    borrowed.links[1].authorisation.CopyFrom(bare.links[1].authorisation)
    bare.links[1].ClearField("authorisation")
    _expect_refused(env, "a hop with no authorisation", bare, Reason.NOT_AUTHORISED)
    _expect_refused(env, "a hop with another's authorisation", borrowed, Reason.NOT_AUTHORISED)


@case("delegate.hands-over", RULE)
def hands_over(env: Environment) -> None:
    """Delegate hands the new holder an authorised chain on the terms asked for, the same at a repeat."""
    expires = wire.pack_time(env.now() + DAY)
    parent = granted(
        env, [NORTH], purposes=[PURPOSE, "testing"], depth=3, sub_processors=[SOUTH], expires=expires
    )
    request = DelegateRequest(holder=SOUTH, purposes=[PURPOSE])
    chain = _delegate(env, parent, request)
    grant = verify_chain(chain, env.keyring, now=env.now(), holder=SOUTH)[-1]
    terms = (grant.grant_id, list(grant.purposes), grant.depth, grant.expires)
    expect_equal("the id, purposes, depth and expiry", terms, (request.grant_id, [PURPOSE], 2, expires))
    expect(chain in env.calls("AcceptGrant", SOUTH), "the new holder was not handed the chain")
    expect(_delegate(env, parent, request) == chain, "a repeat gave another chain")


@case("delegate.unauthorised", "GDPR Art. 28(2)")
def unauthorised(env: Environment) -> None:
    """Nothing is handed over that is wider than the parent, or that the controller has not authorised."""
    parent = granted(env, [NORTH], depth=1, sub_processors=[SOUTH])
    with refused("Delegate of a new purpose", Reason.GRANT_WIDENED):
        _delegate(env, parent, DelegateRequest(holder=SOUTH, purposes=["advertising"]))
    with refused("Delegate to a processor that is not named", Reason.NOT_AUTHORISED):
        _delegate(env, parent, DelegateRequest(holder=WEST))
    expect(not env.calls("AcceptGrant"), "a chain was handed over all the same")
