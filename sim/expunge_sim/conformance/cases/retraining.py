"""A sealed successor replaces its model, and nothing else does."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence.commitments import commit_records, manifest_root
from expunge.evidence.signing import digest, peek
from expunge.features.columns import NumberColumn
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge.vocabulary import Action, ModelState, RequestState, Right, Role, Verdict
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel, claim_for
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, NORTH
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import Person, new_people

processor, auditor, controller = Cases(Role.PROCESSOR), Cases(Role.AUDITOR), Cases(Role.CONTROLLER)
RULE, TAG = "protocol.md#retraining", "retraining"


@processor("replace.successor", RULE, TAG)
def replaces(model: ProcessorModel) -> None:
    """The model's next version has the successor's state and members, and the successor is retired."""
    people = [*model.people[1:], *new_people(model.env.rng, 1)]
    successor = ProcessorModel(model.env, people, replaces=model.name, generation=1).served()
    signed = model.apply(order := model.order(Action.REPLACE, change_id=successor.name))
    version, wanted = model.version(signed), (1, digest(model.first), manifest_root(successor.manifest))
    expect((version.number, version.previous, version.manifest) == wanted, "the version does not follow")
    model.expect_holds(people)
    expect(model.apply(order) == signed, "a repeated order got another answer")
    with refused("a query to the successor", Reason.MODEL_RETIRED):
        successor.predict()
    model.spec.generation = 1
    model.change(Action.ERASE, people[-1])
    model.expect_holds(people[:-1])


@processor("replace.stranger", RULE, TAG)
def stranger(model: ProcessorModel) -> None:
    """A model that was not trained to replace this one does not."""
    other = ProcessorModel(model.env).served()
    with refused("a replacement by another model", Reason.WRONG_STATE):
        model.apply(model.order(Action.REPLACE, change_id=other.name))
    model.expect_untouched()


def _opened(model: AuditorModel, people: Sequence[Person]) -> pb.Signed:
    successor = AuditorModel(model.env, people, replaces=model.name, generation=1).sealed()
    with setting_up():
        model.open(order := model.order(Action.REPLACE, change_id=successor.name), [])
    return order


def _certificates(model: AuditorModel, *people: Person) -> list[bool]:
    asked = pb.CertifyRequest(claims=[claim_for(model.env, each, model.spec.purpose) for each in people])
    replies = model.env.client(AUDITOR).call("Certify", asked, pb.Certificates).certificates
    return [bool(reply.json) for reply in replies]


@auditor("replace.honest", RULE, TAG)
def honest(model: AuditorModel) -> None:
    """After a replacement it certifies the subject who was left out, and nobody who is in the successor."""
    newcomer = new_people(model.env.rng, 1)[0]
    order = _opened(model, [*model.people[1:], newcomer])
    with setting_up():
        model.apply(order)
    outcome = model.expect_verdict("an honest replacement", order, Verdict.RETRAINED)
    seal = peek(peek(outcome.audit, pb.Audited).seal, pb.Seal)
    expect_equal("the new seal", (seal.model, seal.generation), (model.name, 1))
    expect_equal("who is certified", _certificates(model, *model.people[:2], newcomer), [True, False, False])


@auditor("replace.kept", RULE, TAG)
def kept(model: AuditorModel) -> None:
    """It fails a holder that stores the successor, and goes on serving the old model."""
    order, old = _opened(model, model.people[1:]), model.weights(model.people)

    def serves_the_old(request: pb.PredictRequest, honestly: Callable[[Any], pb.Prediction]) -> pb.Prediction:
        reply, features = honestly(request), model.features(wire.unpack_encoded(request.steps, model.layout))
        reply.scores.CopyFrom(wire.pack_array(features @ old))
        return reply

    with setting_up():
        model.apply(order)
    model.env.stand_ins[NORTH].scripts["Predict"] = serves_the_old
    model.expect_verdict("a replacement that is not served", order, Verdict.FAILED)
    expect_equal("who is certified", _certificates(model, model.people[0]), [False])


@auditor("replace.unsealed", RULE, TAG)
def unsealed(model: AuditorModel) -> None:
    """It opens no replacement by a successor that it has not sealed."""
    successor = AuditorModel(model.env, model.people[1:], replaces=model.name, generation=1).served()
    with setting_up():
        successor.open(successor.training, [])
    with refused("a successor without a seal", Reason.WRONG_STATE):
        model.open(model.order(Action.REPLACE, change_id=successor.name), [])


@controller("retrain.restricted", "GDPR Art. 18(2)", TAG)
def restricted(driver: ControllerDriver) -> None:
    """A retrained model keeps its name, and leaves out a subject who is restricted."""
    driver.grant()
    model = driver.made()
    with setting_up():
        driver.petition(driver.people[0], Right.RESTRICT, 1)
    driver.operator("RetrainModel", pb.Retraining(model=pb.NewModel(spec=model.spec)), pb.Model)
    driver.settle()
    model.expect_holds(driver.people[1:])


@controller("retrain.schema", "protocol.md#changing-the-schema", TAG, escrow=False)
def new_schema(driver: ControllerDriver) -> None:
    """A new schema takes the records of nobody who is erased or restricted, and retrains on the others'."""
    model, (erased, restricted, *others) = driver.serving(), driver.people
    schema = Schema(columns=(NumberColumn(name="age", low=0, high=100),))
    rng, layout = driver.env.rng, schema.layout
    new = [replace(each, encoded=layout.synthesise(len(each.labels), rng)) for each in driver.people]
    orders, change_id = [pb.Retraining(model=pb.NewModel(spec=model.spec))], secrets.token_hex(16)
    proposal = pb.SchemaProposal(change_id=change_id, schema=schema.model_dump_json(), retrainings=orders)
    driver.operator("ProposeSchema", proposal, pb.ProposedSchema)
    driver.erased(erased)
    with setting_up():
        driver.petition(restricted, Right.RESTRICT, 1)
    batch = pb.StagedRecords(change_id=change_id)
    for old, each in zip(driver.people, new, strict=True):
        batch.records.add(pseudonym=old.pseudonym, replaces=commit_records(old.opening), opening=each.opening)
    taken = driver.operator("StageRecords", batch, pb.Pseudonyms).pseudonyms
    expect_equal("whose records are taken", sorted(taken), sorted(each.pseudonym for each in others))
    driver.operator("SwitchSchema", pb.SchemaSwitch(change_id=change_id, retrainings=orders), pb.Empty)
    served = driver.expect_model(model, ModelState.SERVING)
    expect_equal("the model", (served.spec.schema.digest, served.subjects), (schema.digest, len(others)))
    driver.expect_request("a request with the new records", driver.ask(new[-1]), RequestState.ERASED)


case = [*processor, *auditor, *controller]
