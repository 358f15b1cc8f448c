"""A processor serves each version with the noise that the auditor drew for it, and no other."""

from expunge.errors import Reason
from expunge.evidence.signing import peek
from expunge.v1 import Drawn, Order
from expunge.vocabulary import Action, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.standins import down

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#releases"


@case("noise.drawn", RULE)
def drawn(model: ProcessorModel) -> None:
    """Each version names the auditor's draws for its own order, and is served with them."""
    orders = [model.training, model.order(Action.ERASE, model.people[:1])]
    for gone, order in enumerate(orders):
        if gone:
            model.apply(order, model.envelopes(order, model.people[:1]))
        version = model.version(model.show().version)
        expect(version.HasField("drawn"), "the version names no draws")
        expect_equal(
            "the draws' change id", peek(version.drawn, Drawn).change_id, peek(order, Order).change_id
        )
        model.expect_serves(model.people[gone:])


@case("noise.zero", RULE)
def zero(env: Environment) -> None:
    """With `noise = 0` it asks for no draws, and serves the exact weights."""
    model = ProcessorModel(env, settings={"noise": 0}).served()
    model.change(Action.ERASE, model.people[0])
    expect(not env.calls("GetDraws") and not model.draws().size, "it has draws all the same")
    model.expect_serves(model.people[1:])


@case("noise.unavailable", RULE)
def unavailable(env: Environment, model: ProcessorModel) -> None:
    """While the auditor gives no draws, an erasure is UNAVAILABLE and changes nothing."""
    env.stand_ins[AUDITOR].scripts["GetDraws"] = down
    with refused("an erasure without draws", Reason.UNAVAILABLE):
        model.change(Action.ERASE, model.people[0])
    model.expect_untouched()
