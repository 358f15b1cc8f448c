"""The controller records consent, and lets models learn only from those who gave it."""

from collections.abc import Callable

from expunge.errors import Reason
from expunge.evidence.commitments import commit_records
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.v1.controller_pb2 import Model, ModelChange
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import TrainRequest
from expunge.v1.statements_pb2 import Destruction, Enrolment, Receipt, Signed
from expunge.vocabulary import ModelState, RequestState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.office import Office
from expunge_sim.conformance.people import LAYOUT, crowd
from expunge_sim.conformance.rig import NORTH, NOTICE_VERSION, SOUTH, Rig

case = Cases(Role.CONTROLLER)
STEPS = "protocol.md#the-steps"


@case("enrol.receipt", "GDPR Art. 7(1)")
def receipt(rig: Rig) -> None:
    """Consent gets a signed receipt with the commitment and the bases, the same at a repeat."""
    office = Office(rig, "contract")
    person = office.people[0]
    (signed,) = office.enrol(office.enrollee(person))
    found = rig.keyring.verify(signed, Receipt, Role.CONTROLLER)
    expect_equal("the pseudonym", found.pseudonym, person.pseudonym)
    expect(found.commitment == commit_records(person.opening), "the receipt has another commitment")
    terms = [(consent.purpose, consent.notice_version, sorted(consent.bases)) for consent in found.consents]
    expect_equal("the terms", terms, [(office.purposes[0], NOTICE_VERSION, ["consent", "contract"])])
    rig.advance(60)
    expect(list(office.enrol(office.enrollee(person))) == [signed], "a repeat gave another receipt")


@case("enrol.evidence", STEPS)
def evidence(rig: Rig) -> None:
    """A forged enrolment, or one with other records than it commits to, spoils its whole batch."""
    office = Office(rig)
    good, person = office.people[:2]
    forged, swapped = office.enrollee(person), office.enrollee(person)
    forged.enrolment.CopyFrom(good.signer.sign(peek(forged.enrolment, Enrolment)))
    swapped.opening.CopyFrom(person.falsified().opening)
    with refused("an enrolment that another key signed", Reason.BAD_SIGNATURE):
        office.enrol(office.enrollee(good), forged)
    with refused("an enrolment with other records", Reason.RECORDS_MISMATCH):
        office.enrol(office.enrollee(good), swapped)
    with refused("access for the good half of a refused batch", Reason.NOT_FOUND):
        office.access(good)


@case("enrol.notice", "GDPR Art. 7")
def notice(rig: Rig) -> None:
    """Consent to an earlier notice, or to an unknown purpose, is refused."""
    office = Office(rig)
    with refused("consent to the notice before"):
        office.enrol(office.enrollee(office.people[0], notice_version="1"))
    with refused("consent to an unknown purpose"):
        office.enrol(office.enrollee(office.people[0], ["unheard-of"]))


@case("train.purpose", "GDPR Art. 5(1)(b)")
def purpose(rig: Rig) -> None:
    """Sites get the records of those who consented to the model's purpose, once, and of nobody else."""
    office = Office(rig, "consent", "consent")
    office.enrol(*(office.enrollee(person, office.purposes[1:]) for person in crowd(rig.rng, 3)))
    office.enrol_everyone()
    for site in (NORTH, SOUTH):
        office.grant(site)
    model = office.create(sites=[NORTH, SOUTH])
    office.settle()
    sent = {
        row.tobytes() for d in rig.calls("Deliver") for row in wire.unpack_encoded(d.records.steps, LAYOUT)
    }
    expect(sent == {row.tobytes() for p in office.people for row in p.encoded}, "the sites got other records")
    office.expect_model(model, ModelState.SERVING)
    model.expect_holds(office.people)
    released = {call.party for call in rig.heard if call.method == "Release"}
    expect_equal("the sites that were told to release the records", released, {NORTH, SOUTH})


@case("train.withdrawal", "GDPR Art. 7(3)")
def withdrawal(rig: Rig) -> None:
    """Someone who withdraws during training is in no model that is served."""
    office = Office(rig)
    office.enrol_everyone()
    office.grant()
    asked = []

    def interrupted(request: TrainRequest, honestly: Callable[[TrainRequest], Signed]) -> Signed:
        del rig.stand_ins[NORTH].scripts["Train"]
        asked.append(office.ask(office.people[0]))
        return honestly(request)

    rig.stand_ins[NORTH].scripts["Train"] = interrupted
    model = office.create()
    found = office.expect_model(model, ModelState.SERVING)
    office.expect_request("the withdrawal", asked[0], RequestState.ERASED)
    expect(found.version == 0, "the model was served with the subject in it, and only then erased")
    model.expect_holds(office.people[1:])


@case("train.seal-refused", STEPS)
def seal_refused(rig: Rig) -> None:
    """A model that fails its seal is retired."""
    rig.stand_ins[NORTH].cheat("trains-on-outsider")
    office = Office(rig)
    office.enrol_everyone()
    office.grant()
    office.expect_model(model := office.create(), ModelState.RETIRED)
    with refused("Predict from a model that failed its seal", Reason.MODEL_RETIRED):
        model.predict()


@case("records.delete", "GDPR Art. 5(1)(e)")
def delete(rig: Rig) -> None:
    """After DeleteRecords it has signed a Destruction, and refuses to train without the records."""
    office = Office(rig)
    office.enrol_everyone()
    office.grant()
    rig.keyring.verify(office.staff("DeleteRecords", Empty(), Signed), Destruction, Role.CONTROLLER)
    with refused("a model whose subjects' records are deleted", Reason.WRONG_STATE):
        office.create()
    office.settle()
    expect(not any(sent.records.labels for sent in rig.calls("Deliver")), "it delivered deleted records")
    expect_equal("the raw records held", office.register().raw_records_held, 0)


@case("join.consent-again", "law.md#consenting-again")
def consent_again(rig: Rig) -> None:
    """Someone who was erased joins again on a new consent, and not on a replay of the old."""
    office = Office(rig)
    model, person = office.serving(), office.people[0]
    office.erased(person)
    for sequence, members in ((1, office.people[1:]), (2, office.people)):
        office.enrol(office.enrollee(person, sequence=sequence))
        office.staff("ChangeModel", ModelChange(model=model.name, change="join"), Model)
        office.settle()
        model.expect_holds(members)
