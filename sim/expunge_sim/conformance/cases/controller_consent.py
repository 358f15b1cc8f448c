"""The controller records consent, and lets models learn only from those who gave it."""

from collections.abc import Callable

from expunge.errors import Reason
from expunge.evidence.commitments import commit_records
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.v1 import (
    Destruction,
    Empty,
    Enrolment,
    Model,
    ModelChange,
    ModelName,
    Receipt,
    Signed,
    TrainRequest,
)
from expunge.vocabulary import ModelState, RequestState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.model import RemoteModel
from expunge_sim.conformance.environment import NORTH, NOTICE_VERSION, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.people import LAYOUT, new_people

case = Cases(Role.CONTROLLER)
FLOW = "protocol.md#the-steps"


@case("enrol.receipt", "GDPR Art. 7(1)")
def receipt(env: Environment) -> None:
    """Consent gets a signed receipt with the commitment and the bases, the same at a repeat."""
    driver = ControllerDriver(env, "contract", enrol=False)
    person = driver.people[0]
    (signed,) = driver.enrol(driver.enrollee(person))
    found = env.keyring.verify(signed, Receipt, Role.CONTROLLER)
    expect_equal("the pseudonym", found.pseudonym, person.pseudonym)
    expect(found.commitment == commit_records(person.opening), "the receipt has another commitment")
    terms = [(consent.purpose, consent.notice_version, sorted(consent.bases)) for consent in found.consents]
    expect_equal("the terms", terms, [(driver.purposes[0], NOTICE_VERSION, ["consent", "contract"])])
    env.advance(60)
    expect(list(driver.enrol(driver.enrollee(person))) == [signed], "a repeat gave another receipt")


@case("enrol.evidence", FLOW)
def evidence(env: Environment) -> None:
    """A forged enrolment, or one with other records than it commits to, spoils its whole batch."""
    driver = ControllerDriver(env, enrol=False)
    good, person = driver.people[:2]
    forged, swapped = driver.enrollee(person), driver.enrollee(person)
    forged.enrolment.CopyFrom(good.signer.sign(peek(forged.enrolment, Enrolment)))
    swapped.opening.CopyFrom(person.falsified().opening)
    with refused("an enrolment that another key signed", Reason.BAD_SIGNATURE):
        driver.enrol(driver.enrollee(good), forged)
    with refused("an enrolment with other records", Reason.RECORDS_MISMATCH):
        driver.enrol(driver.enrollee(good), swapped)
    with refused("access for the good half of a refused batch", Reason.NOT_FOUND):
        driver.access(good)


@case("enrol.notice", "GDPR Art. 7")
def notice(env: Environment) -> None:
    """Consent to an earlier notice, or to an unknown purpose, is refused."""
    driver = ControllerDriver(env, enrol=False)
    with refused("consent to the notice before"):
        driver.enrol(driver.enrollee(driver.people[0], notice_version="1"))
    with refused("consent to an unknown purpose"):
        driver.enrol(driver.enrollee(driver.people[0], ["unheard-of"]))


@case("train.purpose", "GDPR Art. 5(1)(b)")
def purpose(env: Environment) -> None:
    """Sites get the records of those who consented to the model's purpose, once, and of nobody else."""
    driver = ControllerDriver(env, "consent", "consent")
    driver.enrol(*(driver.enrollee(person, driver.purposes[1:]) for person in new_people(env.rng, 3)))
    for site in (NORTH, SOUTH):
        driver.grant(site)
    model = driver.create(sites=[NORTH, SOUTH])
    driver.settle()
    sent = {
        row.tobytes() for d in env.calls("Deliver") for row in wire.unpack_encoded(d.records.steps, LAYOUT)
    }
    expect(sent == {row.tobytes() for p in driver.people for row in p.encoded}, "the sites got other records")
    driver.expect_model(model, ModelState.SERVING)
    model.expect_holds(driver.people)
    released = {call.party for call in env.received if call.method == "Release"}
    expect_equal("the sites that were told to release the records", released, {NORTH, SOUTH})


@case("train.masked", "protocol.md#masked-rounds")
def masked(env: Environment, driver: ControllerDriver) -> None:
    """Unless it is asked not to, it has the sites mask: each gets the terms, and the lead their keys."""
    for site in (NORTH, SOUTH):
        driver.grant(site)
    driver.expect_model(driver.create(sites=[NORTH, SOUTH]), ModelState.SERVING)
    keys = [key.signer for key in env.calls("Train")[-1].mask_keys]
    expect_equal("the sites whose keys the lead got", sorted(keys), [NORTH, SOUTH])
    labels = [label for person in driver.people for label in person.labels]
    for terms in env.calls("Prepare"):
        expect_equal("the terms", (terms.rows, list(terms.classes)), (len(labels), sorted(set(labels))))


@case("train.lead-refused", "protocol.md#checking-the-lead")
def lead_refused(env: Environment, driver: ControllerDriver) -> None:
    """A model is retired, and not trained again, if a site says that it refused the lead."""
    for site in (NORTH, SOUTH):
        driver.grant(site)

    def refusing(request: ModelName, honestly: Callable[[ModelName], Signed]) -> Signed:
        destruction = peek(honestly(request), Destruction)
        destruction.refusal = "it probed" * bool(env.calls("Train"))
        return env.signers[SOUTH].sign(destruction)

    env.stand_ins[SOUTH].scripts["Release"] = refusing
    found = driver.expect_model(driver.create(sites=[NORTH, SOUTH]), ModelState.RETIRED)
    expect(NORTH in found.reason, "the reason does not name the lead")
    expect_equal("the times that it was trained", len(env.calls("Train")), 1)


@case("train.withdrawal", "GDPR Art. 7(3)")
def withdrawal(env: Environment, driver: ControllerDriver) -> None:
    """Someone who withdraws during training is in no model that is served."""
    driver.grant()
    asked = []

    def interrupted(request: TrainRequest, honestly: Callable[[TrainRequest], Signed]) -> Signed:
        del env.stand_ins[NORTH].scripts["Train"]
        asked.append(driver.ask(driver.people[0]))
        return honestly(request)

    env.stand_ins[NORTH].scripts["Train"] = interrupted
    model = driver.create()
    found = driver.expect_model(model, ModelState.SERVING)
    driver.expect_request("the withdrawal", asked[0], RequestState.ERASED)
    expect(found.version == 0, "the model was served with the subject in it, and only then erased")
    model.expect_holds(driver.people[1:])


@case("train.seal-refused", FLOW)
def seal_refused(env: Environment, driver: ControllerDriver) -> None:
    """A model that fails its seal is retired."""
    env.stand_ins[NORTH].cheat("trains-on-outsider")
    driver.grant()
    driver.expect_model(model := driver.create(), ModelState.RETIRED)
    with refused("Predict from a model that failed its seal", Reason.MODEL_RETIRED):
        model.predict()


@case("records.delete", "GDPR Art. 5(1)(e)")
def delete(env: Environment, driver: ControllerDriver) -> None:
    """After DeleteRecords it has signed a Destruction, and refuses to train without the records."""
    driver.grant()
    env.keyring.verify(driver.operator("DeleteRecords", Empty(), Signed), Destruction, Role.CONTROLLER)
    with refused("a model whose subjects' records are deleted", Reason.WRONG_STATE):
        driver.create()
    driver.settle()
    expect(not any(sent.records.labels for sent in env.calls("Deliver")), "it delivered deleted records")
    expect_equal("the raw records held", driver.register().raw_records_held, 0)


@case("join.consent-again", "law.md#consenting-again")
def consent_again(driver: ControllerDriver, model: RemoteModel) -> None:
    """Someone who was erased joins again on a new consent, and not on a replay of the old."""
    person = driver.people[0]
    driver.erased(person)
    for sequence, members in ((1, driver.people[1:]), (2, driver.people)):
        driver.enrol(driver.enrollee(person, sequence=sequence))
        driver.operator("ChangeModel", ModelChange(model=model.name, change="join"), Model)
        driver.settle()
        model.expect_holds(members)
