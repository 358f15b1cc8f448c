"""Chains of grants (GDPR Art. 28): from the controller to a processor, and on to sub-processors."""

import math
from collections.abc import Collection, Sequence

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import Keyring, digest, peek
from expunge.protocol.messages import unpack_time
from expunge.v1 import Authorisation, Chain, Grant
from expunge.vocabulary import Role, check_name


def grants_of(chain: Chain) -> list[Grant]:
    """A chain's grants, unchecked."""
    return [peek(link.grant, Grant) for link in chain.links]


def path_of(chain: Chain) -> list[str]:
    """The processors along a chain, unchecked."""
    return [grant.holder for grant in grants_of(chain)]


def expiry(grant: Grant) -> float:
    return unpack_time(grant.expires) or math.inf


def verify_chain(
    chain: Chain,
    keyring: Keyring,
    *,
    now: int,
    revoked: Collection[str] = (),
    holder: str | None = None,
    purpose: str | None = None,
    proposed: bool = False,
) -> list[Grant]:
    """The grants of a chain that is in force at `now`. Raises `ExpungeError` otherwise.

    If given, `holder` and `purpose` must be the last grant's. In a `proposed` chain it needs no
    authorisation.
    """
    if not chain.links:
        raise ExpungeError(Reason.GRANT_BROKEN, "the chain has no grant")
    if len(chain.links) > limits.CHAIN_DEPTH:
        raise ExpungeError(Reason.TOO_LARGE, f"a chain has at most {limits.CHAIN_DEPTH} grants")
    if chain.ByteSize() > limits.STATEMENT_BYTES:
        raise ExpungeError(Reason.TOO_LARGE, f"a chain is at most {limits.STATEMENT_BYTES:,} bytes")
    if chain.links[0].HasField("authorisation"):
        raise ExpungeError(Reason.GRANT_BROKEN, "the controller's own grant takes no authorisation")
    grants: list[Grant] = []
    for place, link in enumerate(chain.links):
        if grants:
            grant = keyring.verify(link.grant, Grant, Role.PROCESSOR, grants[-1].holder)
            check_hop(grants, grant)
        else:
            grant = keyring.verify(link.grant, Grant, Role.CONTROLLER)
        parent = digest(chain.links[place - 1].grant) if grants else b""
        if grant.issuer != link.grant.signer or grant.parent != parent:
            raise ExpungeError(Reason.GRANT_BROKEN, "a grant does not follow from the one before it")
        _check_in_force(grant, keyring, now, revoked)
        if grants and not (proposed and place == len(chain.links) - 1):
            if not link.HasField("authorisation"):
                raise ExpungeError(Reason.NOT_AUTHORISED, f"the controller has not authorised {grant.holder}")
            if keyring.verify(link.authorisation, Authorisation, Role.CONTROLLER).grant != digest(link.grant):
                raise ExpungeError(Reason.NOT_AUTHORISED, "the authorisation is for another grant")
        grants.append(grant)
    if holder is not None and grants[-1].holder != holder:
        raise ExpungeError(Reason.GRANT_BROKEN, f"the chain does not end at {holder}")
    if purpose is not None and purpose not in grants[-1].purposes:
        raise ExpungeError(Reason.NOT_AUTHORISED, f"{grants[-1].holder} has no grant for {purpose}")
    return grants


def check_hop(above: Sequence[Grant], grant: Grant) -> None:
    """Raises unless a grant is no wider than the last of those `above` it, and goes to a new processor."""
    parent = above[-1]
    if grant.holder in [above[0].issuer, *(earlier.holder for earlier in above)]:
        raise ExpungeError(Reason.GRANT_CYCLE, f"{grant.holder} is already in the chain: that is a cycle")
    widened = {
        "adds a purpose": not set(grant.purposes) <= set(parent.purposes),
        "lasts longer": expiry(grant) > expiry(parent),
        "goes deeper": grant.depth >= parent.depth,
        "authorises sub-processors itself": bool(grant.sub_processors) or grant.HasField("notice_days"),
    }
    for how, did in widened.items():
        if did:
            message = f"the grant to {grant.holder} is wider than the grant to {parent.holder}: it {how}"
            raise ExpungeError(Reason.GRANT_WIDENED, message)


def _check_in_force(grant: Grant, keyring: Keyring, now: int, revoked: Collection[str]) -> None:
    check_name(grant.grant_id)
    if not keyring.has(grant.holder, Role.PROCESSOR):
        raise ExpungeError(Reason.GRANT_BROKEN, f"{grant.holder[:64]!r} is not a processor")
    if grant.grant_id in revoked:
        raise ExpungeError(Reason.GRANT_REVOKED, f"the grant to {grant.holder} is revoked")
    if now >= expiry(grant):
        raise ExpungeError(Reason.GRANT_EXPIRED, f"the grant to {grant.holder} has expired")
