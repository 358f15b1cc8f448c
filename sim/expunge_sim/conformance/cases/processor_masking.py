"""A site masks its sums, and refuses a lead that probes."""

from contextlib import AbstractContextManager

import numpy as np

from expunge.aggregation.masks import Masks, total_of
from expunge.errors import Reason
from expunge.evidence.signing import peek
from expunge.v1 import Destruction, MaskKey, ModelName, Order, Signed
from expunge.vocabulary import Action, Role
from expunge_processor.flower import messages
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.lead import LeadDriver
from expunge_sim.conformance.environment import NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import model_of

case = Cases(Role.PROCESSOR)
MASKS, CHECKS = "protocol.md#masked-rounds", "protocol.md#checking-the-lead"


def _probing(what: str) -> AbstractContextManager[None]:
    return refused(what, Reason.LEAD_REFUSED)


def _begun(env: Environment, kind: str = "logistic") -> LeadDriver:
    lead = LeadDriver(env, kind)
    with setting_up():
        lead.begin()
    return lead


@case("mask.key", MASKS)
def key(env: Environment) -> None:
    """Prepare gives a signed key, the same at a repeat and a new one for each change id."""
    lead = LeadDriver(env)
    first = env.keyring.verify(lead.keys[0], MaskKey, Role.PROCESSOR, NORTH)
    expect_equal(
        "the key's training", (first.model, first.change_id), (lead.model.name, lead.order.change_id)
    )
    expect(lead.prepare() == lead.keys[0], "a repeated Prepare gave another key")
    lead.model.deliver(lead.model.people, NORTH, order=(again := lead.model.order(Action.TRAIN)))
    lead.order = peek(again, Order)
    expect(peek(lead.prepare(), MaskKey).public_key != first.public_key, "two trainings have the same key")


@case("mask.total", MASKS)
def total(env: Environment) -> None:
    """Its answer is its sums under the pair's stream, whole or in pieces, and the same at a repeat."""
    lead = LeadDriver(env)
    piece, wanted = lead.begin(), model_of(lead.model.people)[0].arrays
    zeros = {name: np.zeros_like(array) for name, array in wanted.items()}
    found = total_of([piece, lead.share(lead.model.holder, 0, {}, zeros, whole=True)])
    expect(all(np.array_equal(found[name], wanted[name]) for name in wanted), "the total is not its sums")
    pieces = (lead.begin(first, 40).words for first in range(0, len(piece.words) // 8, 40))
    expect(b"".join(pieces) == piece.words, "its pieces are not those of the whole answer")


@case("mask.required", MASKS)
def required(env: Environment) -> None:
    """It gives plain sums only if the model's spec has `masked` false."""
    with refused("a round with no masks", Reason.BAD_INPUT):
        LeadDriver(env).send({})
    lead = LeadDriver(env, masked=False)
    counts = messages.arrays(lead.send({}))["counts"]
    expect_equal(
        "the plain counts", counts.tolist(), model_of(lead.model.people)[0].arrays["counts"].tolist()
    )


@case("mask.every-site", CHECKS)
def every_site(env: Environment) -> None:
    """A first round without a good key of this training from every site is LEAD_REFUSED."""
    other = LeadDriver(env).masks.key
    for what, keys in (("a site left out", []), ("a key of another training", [other])):
        lead = LeadDriver(env)
        with _probing(f"a round with {what}"):
            lead.ask(0, {}, [lead.keys[0], *keys])


@case("mask.once", CHECKS)
def once(env: Environment) -> None:
    """Another broadcast under a round's number is LEAD_REFUSED."""
    lead = _begun(env)
    with _probing("a second broadcast in round 0"):
        lead.ask(0, {"theta": lead.start["theta"] + 0.5}, lead.keys)


@case("rounds.start", CHECKS)
def start(env: Environment) -> None:
    """A first round with another θ, or other classes than the controller's, is LEAD_REFUSED."""
    lead = LeadDriver(env, "logistic")
    with _probing("a first θ that is not zero"):
        lead.ask(0, {"theta": lead.start["theta"] + 0.5}, lead.keys)
    lead = LeadDriver(env)
    lead.classes = [*lead.classes, "other"]
    with _probing("a round with one more class"):
        lead.begin()


@case("rounds.limit", CHECKS)
def limit(env: Environment) -> None:
    """A second round of an exact model is LEAD_REFUSED, as are steps long after convergence."""
    lead = _begun(env, "exact")
    with _probing("a second round of an exact model"):
        lead.ask(1, {}, [])
    lead = _begun(env)
    base = theta = lead.start["theta"]
    with _probing("twenty Newton steps"):
        for number in range(1, 21):
            before, theta = theta, lead.newton(theta)[1]
            halves = number > 1 and np.array_equal((before + base) / 2, theta)
            base = base if halves else before
            lead.step(number, theta, {} if halves else {"residual": np.zeros(theta.size)})


@case("rounds.step", CHECKS)
def step(env: Environment) -> None:
    """It answers a real Newton step, and a θ that is a millionth away from one is LEAD_REFUSED."""
    lead = _begun(env)
    theta = lead.newton(lead.start["theta"])[1]
    nothing = {"residual": np.zeros(theta.size)}
    expect(lead.step(1, theta, nothing) is not None, "it declined a real step")
    with _probing("a θ that is no real step"):
        lead.step(2, lead.newton(theta)[1] + 1e-6, nothing)


@case("rounds.decline", CHECKS)
def decline(env: Environment) -> None:
    """It declines a θ with a huge risk, whatever the evidence, and then takes only half that step."""
    lead = _begun(env)
    hessian, real = lead.newton(lead.start["theta"])
    huge = env.rng.choice([-20.0, 20.0], real.shape)
    forged = {"residual": hessian @ (huge - real).T.ravel()}
    expect(lead.step(1, huge, forged) is None, "it answered a θ whose risk is above the first")
    expect(lead.step(2, huge / 2, {}) is None, "it answered half of that θ")
    with _probing("a new step from a θ that it declined"):
        lead.step(3, real, forged)


@case("rounds.reported", CHECKS)
def reported(env: Environment) -> None:
    """It tells the controller of a refusal in its answer to Release, and never answers that lead again."""
    lead = _begun(env, "exact")
    with setting_up(), _probing("a second round"):
        lead.ask(1, {}, [])
    signed = env.client(NORTH).call("Release", ModelName(model=lead.model.name), Signed)
    expect(env.keyring.verify(signed, Destruction, Role.PROCESSOR, NORTH).refusal, "it reports no refusal")
    lead.model.deliver(lead.model.people, NORTH, order=(again := lead.model.order(Action.TRAIN)))
    lead.order = peek(again, Order)
    keys = [lead.prepare(), Masks(lead.order, env.signers[SOUTH]).key]
    with _probing("the same lead's next attempt"):
        lead.ask(0, {}, keys)
