"""The auditor verifies an honest change, and no other."""

from collections.abc import Iterable
from typing import Any

from expunge.errors import Reason
from expunge.evidence.signing import Signer, peek
from expunge.protocol import wire
from expunge.v1 import Shown, Version
from expunge.vocabulary import Action, Audit, Relation, Role, Verdict
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.environment import NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.people import LABELS, LAYOUT, new_people
from expunge_sim.conformance.standins import always, down

case = Cases(Role.AUDITOR)
RULE = "audits.md#one-erasure"
WRONG_STEPS = ("does-nothing", "partial-step", "flips-sign", "adds-noise", "erases-another")


def _expect_caught(env: Environment, cheats: Iterable[str], audits: Iterable[Audit], **spec: Any) -> None:
    for audit in audits:
        for cheat in cheats:
            env.stand_ins[NORTH].cheat(cheat)
            model = AuditorModel(env, new_people(env.rng, 12, LABELS[:2]), audit=audit, **spec)
            order = model.sealed().carry_out(Action.ERASE, model.people[0])
            model.expect_verdict(f"the cheat {cheat} under {audit}", order, Verdict.FAILED)


@case("audit.honest", RULE)
def honest(env: Environment) -> None:
    """Honest erasures and joins are verified under Q1 and Q2, and a repeat gets the first outcome."""
    for audit in Audit:
        model = AuditorModel(env, audit=audit).sealed()
        order = model.carry_out(Action.ERASE, *model.people[:2])
        outcome = model.expect_verdict(f"an erasure under {audit}", order, Verdict.VERIFIED)
        expect_equal("the last verified version", outcome.version, 1)
        joining = model.carry_out(Action.JOIN, model.people[0])
        model.expect_verdict(f"a join under {audit}", joining, Verdict.VERIFIED)
        expect(model.audit(order) == outcome, "a repeated audit had another outcome")


@case("audit.q1", RULE)
def q1(env: Environment) -> None:
    """Under Q1 it fails no step, 99% of it, its opposite, noise, and someone else's."""
    _expect_caught(env, WRONG_STEPS, [Audit.Q1])


@case("audit.q2", RULE)
def q2(env: Environment) -> None:
    """Under Q2 it fails the same, and a holder that lies about the subject's own loss."""
    _expect_caught(env, (*WRONG_STEPS, "lies-about-loss"), [Audit.Q2])


@case("audit.curvature", RULE)
def curvature(env: Environment) -> None:
    """It fails a holder that serves the right weights and keeps the subject in its Hessian."""
    _expect_caught(env, ["stale-hessian"], reversed(Audit))


@case("audit.served", RULE)
def served(env: Environment) -> None:
    """It fails a holder that shows the new model and serves the old."""
    _expect_caught(env, ["serves-old"], Audit)


@case("audit.logistic", RULE, "logistic")
def logistic(env: Environment) -> None:
    """It verifies a logistic erasure, and fails 99% of one, or one past the drift budget."""
    people = new_people(env.rng, 30, LABELS[:2])
    model = AuditorModel(env, people, kind="logistic", settings={"drift_budget": 10}).sealed()
    model.expect_verdict("an honest erasure", model.carry_out(Action.ERASE, people[0]), Verdict.VERIFIED)
    _expect_caught(env, ["partial-step"], Audit, kind="logistic", settings={"drift_budget": 10})
    env.stand_ins[NORTH].cheat("ignores-drift")
    model = AuditorModel(env, people, kind="logistic", settings={"drift_budget": 1e-6}).sealed()
    # Drift is measured from a noised anchor, so it takes a large step to be sure of passing the budget.
    order = model.carry_out(Action.ERASE, *people[:24:2])
    model.expect_verdict("a model that serves past its drift budget", order, Verdict.FAILED)


@case("audit.fresh-queries", "audits.md#audits")
def fresh_queries(env: Environment) -> None:
    """Under Q2 it asks as a customer, never twice about one record, and never about a subject's."""
    model = AuditorModel(env, audit=Audit.Q2).sealed()
    model.settle(Action.ERASE, model.people[0])
    calls = [call for call in env.received if call.method == "Predict" and call.request.model == model.name]
    expect_equal("the roles that called Predict", {call.caller.role.value for call in calls}, {"customer"})
    asked = [row.tobytes() for call in calls for row in wire.unpack_encoded(call.request.steps, LAYOUT)]
    own = {row.tobytes() for person in model.people for row in person.encoded}
    expect(own.isdisjoint(asked), "it sent a subject's record to the prediction API")
    expect(len(set(asked)) == len(asked), "it repeated a query, which the holder could recognise")


@case("audit.version", RULE)
def version(env: Environment, model: AuditorModel) -> None:
    """It fails a right state under a version that is forged, or does not follow the last."""
    holder, forger = env.signers[NORTH], Signer(NORTH, env.signers[SOUTH].key)
    lies = {
        "a forged version": (forger, Version()),
        "a version with another `previous`": (holder, Version(previous=bytes(32))),
        "a version with another commitment": (holder, Version(commitment=bytes(32))),
        "a version for another order": (holder, Version(change_id="another")),
    }
    order = model.carry_out(Action.ERASE, model.people[0])
    true = model.show()
    for what, (signer, difference) in lies.items():
        (false := peek(true.version, Version)).MergeFrom(difference)
        shown = Shown(version=signer.sign(false), state=true.state, salt=true.salt, draws=true.draws)
        env.stand_ins[NORTH].scripts["Show"] = always(shown)
        model.expect_verdict(what, order, Verdict.FAILED)


@case("audit.unreachable", RULE)
def unreachable(env: Environment, model: AuditorModel) -> None:
    """A holder that is down gets no verdict, and is verified when it returns."""
    order = model.carry_out(Action.ERASE, model.people[0])
    env.stand_ins[NORTH].scripts.update(Show=down, Predict=down)
    with refused("AuditChange while the holder is down", Reason.UNAVAILABLE):
        model.audit(order)
    env.stand_ins[NORTH].reset()
    model.expect_verdict("the holder, once it is back", order, Verdict.VERIFIED)


@case("audit.answerable", "GDPR Art. 28(4)")
def answerable(env: Environment) -> None:
    """It audits a sub-processor itself. A failure names it and the processor above, and can be repaired."""
    model = AuditorModel(env, path=[SOUTH, WEST]).sealed()
    order = model.order(Action.ERASE, model.people[:1])
    encrypted = model.open(order, model.people[:1])
    finding = model.expect_verdict("an order that never arrived", order, Verdict.FAILED).findings[0]
    expect_equal("the holder and who is answerable", (finding.processor, finding.answerable), (WEST, SOUTH))
    model.apply(order, encrypted)
    model.expect_verdict("the same order, once it has arrived", order, Verdict.VERIFIED)


@case("audit.derived", "audits.md#derived-models")
def derived(env: Environment) -> None:
    """It verifies a replica that follows an erasure, and fails one that only says so."""
    env.stand_ins[WEST].cheat("stale-replica")
    model = AuditorModel(env).sealed()
    verdicts = {model.followed(Relation.REPLICA, SOUTH): Verdict.VERIFIED}
    verdicts[model.followed(Relation.REPLICA, WEST)] = Verdict.FAILED
    model.settle(Action.ERASE, model.people[0])
    for replica, verdict in verdicts.items():
        order = replica.carry_out(Action.FOLLOW, version=1)
        replica.expect_verdict(f"{replica.holder}'s replica", order, verdict)


@case("audit.retired", "GDPR Art. 28(3)(g)")
def retired(env: Environment, model: AuditorModel) -> None:
    """A model is `retired` only if its holder signed so and it no longer answers."""
    model.expect_verdict("a model that is still held", model.order(Action.RETIRE), Verdict.FAILED)
    model.expect_verdict("a destroyed model", model.carry_out(Action.RETIRE), Verdict.RETIRED)
    env.stand_ins[NORTH].cheat("serves-retired")
    model = AuditorModel(env).sealed()
    model.expect_verdict("a retired model that answers", model.carry_out(Action.RETIRE), Verdict.FAILED)
