"""A holder's calibration is that of its latest version, and the auditor holds it to that."""

from collections.abc import Callable

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence.answers import A
from expunge.models.calibration import contradicts
from expunge.vocabulary import Action, Audit, Role, Verdict
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers import customer
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import NORTH, Environment
from expunge_sim.conformance.expectations import expect, refused, setting_up
from expunge_sim.conformance.people import model_of
from expunge_sim.oracle import exact_calibration

of_processor, of_auditor = Cases(Role.PROCESSOR), Cases(Role.AUDITOR)
RULE = "protocol.md#calibration"


def _after_one_erasure(model: ProcessorModel) -> list[float]:
    return exact_calibration(model_of(model.people[1:])[0], model.draws())


def _uncalibrated(
    request: pb.PredictRequest, honestly: Callable[[pb.PredictRequest], pb.Prediction]
) -> pb.Prediction:
    reply = honestly(request)
    return pb.Prediction(classes=reply.classes, scores=reply.scores)


@of_processor("calibration.current", RULE)
def current(model: ProcessorModel) -> None:
    """If it gives a calibration, that is its latest version's, in signed answers too."""
    with setting_up():
        model.change(Action.ERASE, model.people[0])
    true = _after_one_erasure(model)
    for given in (model.predict().calibration, customer.signed_answer(model, 1).statement.calibration):
        expect(not contradicts(given, true), f"its calibration is {list(given)}, and should be {true}")


@of_auditor("calibration.served", RULE)
def served(env: Environment) -> None:
    """It fails an honest erasure that is served with the calibration of the version before."""
    for audit in Audit:
        env.stand_ins[NORTH].cheat("keeps-calibration")
        model = AuditorModel(env, audit=audit).sealed()
        order = model.carry_out(Action.ERASE, model.people[0])
        model.expect_verdict(f"an old calibration under {audit}", order, Verdict.FAILED)


@of_auditor("calibration.missing", RULE)
def missing(env: Environment) -> None:
    """It passes a holder that gives no calibration, unless the model has a decision setting."""
    env.stand_ins[NORTH].scripts["Predict"] = _uncalibrated
    model = AuditorModel(env).sealed()
    order = model.carry_out(Action.ERASE, model.people[0])
    model.expect_verdict("an erasure that is served with no calibration", order, Verdict.VERIFIED)
    with setting_up():
        balanced = AuditorModel(env, text_settings={"balanced": "true"}).served()
    with refused("the seal of a balanced model that is served with no calibration", Reason.SEAL_REFUSED):
        balanced.seal()


@of_auditor("calibration.disputed", RULE)
def disputed(env: Environment) -> None:
    """It signs the verified calibration for a customer, and upholds the dispute of an answer with another."""
    env.stand_ins[NORTH].cheat("lies-about-calibration")
    model = AuditorModel(env).sealed()
    model.settle(Action.ERASE, model.people[0])
    with setting_up():
        answer = customer.signed_answer(model, 1, records=1)
    signed = customer.score(model, answer.rows.vectors[A])
    given = env.keyring.verify(signed, pb.VectorScores, Role.AUDITOR).calibration
    expect(
        given and not contradicts(given, _after_one_erasure(model)),
        "it does not sign the verified calibration",
    )
    customer.dispute(model, pb.Evidence(answer=answer.signed, vectors=[answer.opened(A, signed)]))


case = [*of_processor, *of_auditor]
