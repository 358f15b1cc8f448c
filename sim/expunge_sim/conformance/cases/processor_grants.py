"""A processor checks every chain in full, and delegates only what it may."""

from expunge.errors import Reason
from expunge.evidence.grants import grants_of, verify_chain
from expunge.evidence.signing import Signer
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import DelegateRequest
from expunge.v1.statements_pb2 import Chain
from expunge.vocabulary import Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import PURPOSE, extended, granted, revoke_first
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.ordered import Ordered
from expunge_sim.conformance.rig import CONTROLLER, HOPS, NORTH, SOUTH, WEST, Rig

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#grants"


def _accept(rig: Rig, chain: Chain) -> None:
    rig.line(NORTH).call("AcceptGrant", chain, Empty)


def _expect_refused(rig: Rig, what: str, chain: Chain, reason: Reason) -> None:
    """Both when it is handed over, and when records come with it."""
    with refused(f"AcceptGrant of {what}", reason):
        _accept(rig, chain)
    model = Ordered(rig)
    with refused(f"Deliver under {what}", reason):
        model.deliver(model.people, chain=chain)


def _delegate(rig: Rig, parent: Chain, request: DelegateRequest) -> Chain:
    with setting_up():
        _accept(rig, parent)
    request.grant_id, request.parent_id = (
        request.grant_id or rig.fresh("grant"),
        grants_of(parent)[-1].grant_id,
    )
    return rig.line(NORTH, Role.OPERATOR).call("Delegate", request, Chain)


@case("grant.length", RULE)
def length(rig: Rig) -> None:
    """A chain of eight links is accepted, and one of nine is TOO_LARGE."""
    _accept(rig, granted(rig, [*HOPS[1:], NORTH]))
    _expect_refused(rig, "nine links", granted(rig, [*HOPS, NORTH]), Reason.TOO_LARGE)


@case("grant.signatures", RULE)
def signatures(rig: Rig) -> None:
    """A chain with a link that the wrong key signed is BAD_SIGNATURE."""
    for place, signer in enumerate((CONTROLLER, SOUTH)):
        chain = granted(rig, [SOUTH, NORTH])
        forger = Signer(signer, rig.signers[WEST].key)
        chain.links[place].grant.signature = forger.sign(grants_of(chain)[place]).signature
        _expect_refused(rig, f"a chain whose link {place + 1} is forged", chain, Reason.BAD_SIGNATURE)


@case("grant.broken", RULE)
def broken(rig: Rig) -> None:
    """A chain that is empty, spliced or somebody else's is GRANT_BROKEN."""
    above = granted(rig, [SOUTH], depth=1)
    chains = {
        "an empty chain": Chain(),
        "a chain with the wrong parent": extended(rig, above, NORTH, parent=bytes(32)),
        "a grant whose issuer is not its signer": extended(rig, above, NORTH, issuer=WEST),
        "another processor's chain": above,
    }
    for what, chain in chains.items():
        _expect_refused(rig, what, chain, Reason.GRANT_BROKEN)


@case("grant.cycle", RULE)
def cycle(rig: Rig) -> None:
    """A chain that comes back to a holder is GRANT_CYCLE."""
    _expect_refused(rig, "a cycle", granted(rig, [NORTH, SOUTH, NORTH]), Reason.GRANT_CYCLE)


@case("grant.widened", "GDPR Art. 28(4)")
def widened(rig: Rig) -> None:
    """A hop that is wider than the one before, in any way, is GRANT_WIDENED."""
    above = granted(rig, [SOUTH], depth=2, expires=wire.pack_time(rig.now() + DAY))
    chains = {
        "a new purpose": extended(rig, above, NORTH, purposes=[PURPOSE, "advertising"]),
        "a later expiry": extended(rig, above, NORTH, expires=wire.pack_time(rig.now() + 2 * DAY)),
        "no expiry": extended(rig, above, NORTH, expires=None),
        "the same depth": extended(rig, above, NORTH, depth=2),
        "sub-processors": extended(rig, above, NORTH, sub_processors=[WEST]),
        "a notice period": extended(rig, above, NORTH, notice_days=0),
    }
    for what, chain in chains.items():
        _expect_refused(rig, f"a hop with {what}", chain, Reason.GRANT_WIDENED)


@case("grant.revoked", RULE)
def revoked(rig: Rig) -> None:
    """A chain is GRANT_REVOKED as soon as the controller lists a grant above."""
    chain = granted(rig, [SOUTH, NORTH])
    _accept(rig, chain)
    revoke_first(rig, chain)
    _expect_refused(rig, "a revoked chain", chain, Reason.GRANT_REVOKED)


@case("grant.expired", RULE)
def expired(rig: Rig) -> None:
    """A chain is GRANT_EXPIRED once the party's clock passes its expiry."""
    chain = granted(rig, [NORTH], expires=wire.pack_time(rig.now() + DAY))
    _accept(rig, chain)
    rig.advance(DAY + 1)
    _expect_refused(rig, "an expired chain", chain, Reason.GRANT_EXPIRED)


@case("grant.authorisation", "GDPR Art. 28(2)")
def authorisation(rig: Rig) -> None:
    """A hop without the controller's authorisation of that very grant is NOT_AUTHORISED."""
    bare, borrowed = granted(rig, [SOUTH, NORTH]), granted(rig, [SOUTH, NORTH])
    borrowed.links[1].authorisation.CopyFrom(bare.links[1].authorisation)
    bare.links[1].ClearField("authorisation")
    _expect_refused(rig, "a hop with no authorisation", bare, Reason.NOT_AUTHORISED)
    _expect_refused(rig, "a hop with another's authorisation", borrowed, Reason.NOT_AUTHORISED)


@case("delegate.hands-over", RULE)
def hands_over(rig: Rig) -> None:
    """Delegate hands the new holder an authorised chain on the terms asked for, the same at a repeat."""
    expires = wire.pack_time(rig.now() + DAY)
    parent = granted(
        rig, [NORTH], purposes=[PURPOSE, "testing"], depth=3, sub_processors=[SOUTH], expires=expires
    )
    request = DelegateRequest(holder=SOUTH, purposes=[PURPOSE])
    chain = _delegate(rig, parent, request)
    grant = verify_chain(chain, rig.keyring, now=rig.now(), holder=SOUTH)[-1]
    terms = (grant.grant_id, list(grant.purposes), grant.depth, grant.expires)
    expect_equal("the id, purposes, depth and expiry", terms, (request.grant_id, [PURPOSE], 2, expires))
    expect(chain in rig.calls("AcceptGrant", SOUTH), "the new holder was not handed the chain")
    expect(_delegate(rig, parent, request) == chain, "a repeat gave another chain")


@case("delegate.unauthorised", "GDPR Art. 28(2)")
def unauthorised(rig: Rig) -> None:
    """Nothing is handed over that is wider than the parent, or that the controller has not authorised."""
    parent = granted(rig, [NORTH], depth=1, sub_processors=[SOUTH])
    with refused("Delegate of a new purpose", Reason.GRANT_WIDENED):
        _delegate(rig, parent, DelegateRequest(holder=SOUTH, purposes=["advertising"]))
    with refused("Delegate to a processor that is not named", Reason.NOT_AUTHORISED):
        _delegate(rig, parent, DelegateRequest(holder=WEST))
    expect(not rig.calls("AcceptGrant"), "a chain was handed over all the same")
