"""A processor and an auditor expand records as a model's layout says."""

from collections.abc import Iterator

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence.answers import R, agrees, new_checking
from expunge.evidence.signing import peek
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models.predictor import transfer_set
from expunge.protocol import wire
from expunge.vocabulary import Action, Audit, Relation, Role, Verdict
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers import customer
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.drivers.model import SCORE_TOLERANCE
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, refused, setting_up
from expunge_sim.conformance.people import LABELS

processor, auditor = Cases(Role.PROCESSOR), Cases(Role.AUDITOR)
RULE = "protocol.md#the-expansion"
# A choice, a scale, a dense block, a choice of one value and a scale of one bin.
_BLOCKS = zip(("choice", "scale", "dense", "choice", "scale"), (3, 6, 2, 1, 3), strict=True)
EXPANDED = Layout(tuple(Block(Shape(shape), size) for shape, size in _BLOCKS), Expansion(12, 2**31 + 5))


def _spoilt(model: ProcessorModel) -> Iterator[tuple[str, Reason]]:
    """Give the model's training order each layout that must be refused, and say why it must."""
    *blocks, last = wire.pack_layout(EXPANDED)
    for what, layout, reason in (
        ("two expansions", [*blocks, last, last], Reason.BAD_INPUT),
        ("an expansion that is not last", [last, *blocks], Reason.BAD_INPUT),
        ("crosses of one column", [blocks[0], pb.Block(shape="dense", size=12), last], Reason.BAD_INPUT),
        ("4,096 crosses", [*blocks, pb.Block(shape=last.shape, size=limits.FEATURES)], Reason.TOO_LARGE),
        ("2³² − 1 crosses", [*blocks, pb.Block(shape=last.shape, size=2**32 - 1)], Reason.TOO_LARGE),
    ):
        del model.spec.layout[:]
        model.spec.layout.extend(layout)
        model.training = model.order(Action.TRAIN)
        yield what, reason


@processor("expansion.sums", RULE)
def sums(env: Environment) -> None:
    """As a site, it gives another lead the sums of the ramps and crosses, and of ramps alone."""
    for layout in (EXPANDED, Layout(EXPANDED.blocks, Expansion())):
        model = ProcessorModel(env, path=[SOUTH], sites=[SOUTH, NORTH], layout=layout)
        model.train()
        model.expect_shows(model.people)


@processor("expansion.changes", RULE)
def changes(env: Environment) -> None:
    """It trains, erases and joins in the expanded features, and serves their scores."""
    model = ProcessorModel(env, layout=EXPANDED).served()
    model.expect_holds(model.people)
    model.change(Action.ERASE, *model.people[:2])
    model.expect_holds(model.people[2:])
    model.change(Action.JOIN, model.people[1])
    model.expect_holds(model.people[1:])


@processor("expansion.blinds", RULE)
def blinds(env: Environment) -> None:
    """Its vectors are of the expanded features, where a choice adds up to a quarter of the constant."""
    model = ProcessorModel(env, layout=EXPANDED).served()
    customer.expect_scores_vectors(model, model.people)
    for what, spoilt in customer.bad_vectors(model, 3).items():
        (checking := new_checking(0, None)).blinds = spoilt
        with refused(f"Predict with {what}", Reason.BAD_INPUT):
            customer.predict(model, checking)


@processor("expansion.distilled", RULE, "distilled")
def distilled(env: Environment) -> None:
    """Its student of an expanded model is fitted to the expanded transfer set."""
    source = ProcessorModel(env, path=[SOUTH], layout=EXPANDED).served()
    student, features = source.derived(Relation.DISTILLED, NORTH), source.features(transfer_set(EXPANDED))
    student.apply(student.order(Action.FOLLOW, version=0))
    gram, penalty = features.T @ features, np.diag([*[0.1] * (features.shape[1] - 1), 0])
    weights = np.linalg.solve(gram + penalty, gram @ source.weights(source.people))
    student.expect_scores(LABELS, weights.astype(np.float64))


@processor("expansion.records", RULE)
def records(env: Environment) -> None:
    """It expands a record that is of no one value. A choice that is not in multiples of 4 is BAD_INPUT."""
    model = ProcessorModel(env, layout=EXPANDED).served()
    mixed = np.array([[512, 0, 512, 101, 0, 200, 0, 400, 323, 7, 9, 1024, 0, 513, 511]], np.int16)
    served = wire.unpack_array(model.predict(wire.pack_encoded(mixed)).scores)
    error = np.abs(served - model.features(mixed) @ model.weights(model.people)).max()
    expect(error <= SCORE_TOLERANCE, f"the scores of a mixed record are up to {error:.1e} away from φᵀW")
    mixed[0, :3] = 511, 0, 513
    with refused("Predict of a choice of 511 and 513", Reason.BAD_INPUT):
        model.predict(wire.pack_encoded(mixed))


@processor("expansion.layouts", RULE)
def layouts(env: Environment) -> None:
    """It takes no records for a layout with a misplaced expansion, or with crosses that cannot be."""
    model = ProcessorModel(env, layout=EXPANDED)
    for what, reason in _spoilt(model):
        with refused(f"Deliver for a layout with {what}", reason):
            model.deliver(model.people)


@auditor("expansion.audits", RULE)
def audits(env: Environment) -> None:
    """Under Q1 and Q2 it seals an expanded model, verifies an honest erasure, and fails 99% of one."""
    for audit in Audit:
        model = AuditorModel(env, layout=EXPANDED, audit=audit).served()
        model.seal()
        order = model.carry_out(Action.ERASE, *model.people[:2])
        model.expect_verdict(f"an erasure under {audit}", order, Verdict.VERIFIED)
    env.stand_ins[NORTH].cheat("partial-step")
    for audit in Audit:
        model = AuditorModel(env, layout=EXPANDED, audit=audit).sealed()
        order = model.carry_out(Action.ERASE, model.people[0])
        model.expect_verdict(f"99% of an erasure under {audit}", order, Verdict.FAILED)


@auditor("expansion.scores", RULE)
def scores(env: Environment) -> None:
    """Under Q1 and Q2 it scores a vector of the expanded features as the holder does, and no other."""
    for audit in Audit:
        model = AuditorModel(env, layout=EXPANDED, audit=audit).sealed()
        with setting_up():
            answer = customer.signed_answer(model)
        true = peek(customer.score(model, vector := answer.rows.vectors[R]), pb.VectorScores)
        expect(
            agrees(true, vector, answer.vector_scores[R]), f"its scores under {audit} are not those served"
        )
        for what, spoilt in customer.bad_vectors(model, 1).items():
            with refused(f"ScoreVector of {what}", Reason.BAD_INPUT):
                customer.score(model, spoilt)


@auditor("expansion.layouts", RULE)
def orders(env: Environment) -> None:
    """It opens no change for a layout with a misplaced expansion, or with crosses that cannot be."""
    model = AuditorModel(env, layout=EXPANDED)
    for what, reason in _spoilt(model):
        with refused(f"OpenChange for a layout with {what}", reason):
            model.open(model.training, [])


case = [*processor, *auditor]
