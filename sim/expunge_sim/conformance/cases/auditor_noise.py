"""The auditor draws each version's noise, gives it to the holder alone, and checks that it is served."""

import numpy as np

from expunge import v1 as pb
from expunge.arrays import Floats
from expunge.errors import Reason
from expunge.protocol import wire
from expunge.vocabulary import Action, Audit, Role, Verdict
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, refused

case = Cases(Role.AUDITOR)
RULE = "protocol.md#releases"


def _ask(env: Environment, caller: str, order: pb.Signed, count: int) -> Floats:
    request = pb.DrawsRequest(order=order, count=count)
    return wire.unpack_draws(env.client(AUDITOR, caller).call("GetDraws", request, pb.Draws).values)


@case("noise.draws", RULE)
def draws(env: Environment) -> None:
    """Draws have the size that `noise` says. They are the same when asked for again, and new for a change."""
    model = AuditorModel(env, settings={"noise": 3})
    spread = _ask(env, NORTH, model.order(Action.TRAIN), 10_000).std()
    expect(abs(spread - 3) < 0.3, f"with noise = 3, the draws have a standard deviation of {spread:.2f}")
    first = model.sealed().draws()
    model.open(order := model.order(Action.ERASE, model.people[:1]), model.people[:1])
    second, again = (_ask(env, NORTH, order, len(first)) for _ in range(2))
    expect(np.array_equal(second, again), "a holder that asks again gets other draws to choose from")
    expect(not (first == second).any(), "a new version has the draws of the one before")


@case("noise.holder-only", RULE)
def holder_only(env: Environment, model: AuditorModel) -> None:
    """Only the holder may have the draws."""
    model.open(order := model.order(Action.ERASE, model.people[:1]), model.people[:1])
    with refused("GetDraws by another processor", Reason.NOT_AUTHORISED):
        _ask(env, SOUTH, order, len(model.draws()))


@case("noise.served", RULE)
def served(env: Environment) -> None:
    """It fails an honest erasure that is served with no noise, or with that of the version before."""
    for audit in Audit:
        for cheat in ("omits-noise", "keeps-noise"):
            env.stand_ins[NORTH].cheat(cheat)
            model = AuditorModel(env, audit=audit).sealed()
            order = model.carry_out(Action.ERASE, model.people[0])
            model.expect_verdict(f"the cheat {cheat} under {audit}", order, Verdict.FAILED)
