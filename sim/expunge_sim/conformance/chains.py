"""Chains of grants, sound or not, made with every party's keys."""

from collections.abc import Sequence
from typing import Any

from expunge.evidence.grants import grants_of
from expunge.evidence.signing import digest
from expunge.v1 import Authorisation, Chain, Grant, GrantIds, Link
from expunge_sim.conformance.environment import CONTROLLER, Environment
from expunge_sim.conformance.standins import always

PURPOSE = "training"


def granted(env: Environment, path: Sequence[str], **terms: Any) -> Chain:
    """A chain in force along a path. The terms are those of its first grant."""
    first: dict[str, Any] = {
        "purposes": [PURPOSE],
        "depth": len(path) - 1,
        "sub_processors": path[1:],
    } | terms
    grant = Grant(grant_id=env.unique("grant"), issuer=CONTROLLER, holder=path[0], **first)
    chain = Chain(links=[Link(grant=env.signers[CONTROLLER].sign(grant))])
    for holder in path[1:]:
        chain = extended(env, chain, holder)
    return chain


def extended(env: Environment, chain: Chain, holder: str, **terms: Any) -> Chain:
    """The chain with one more authorised hop, which is as wide as it may be unless the terms differ."""
    above = grants_of(chain)[-1]
    widest: dict[str, Any] = {
        "issuer": above.holder,
        "purposes": above.purposes,
        "expires": above.expires if above.HasField("expires") else None,
        "depth": max(above.depth - 1, 0),
        "parent": digest(chain.links[-1].grant),
    }
    grant = env.signers[above.holder].sign(
        Grant(grant_id=env.unique("grant"), holder=holder, **widest | terms)
    )
    authorisation = env.signers[CONTROLLER].sign(Authorisation(grant=digest(grant), kind="specific"))
    return Chain(links=[*chain.links, Link(grant=grant, authorisation=authorisation)])


def revoke_first(env: Environment, chain: Chain) -> None:
    """Have the controller list the chain's first grant as revoked, for the rest of the case."""
    revoked = GrantIds(grant_ids=[grants_of(chain)[0].grant_id])
    env.stand_ins[CONTROLLER].scripts["ListRevokedGrants"] = always(revoked)
