"""Parties with one fault each in what they owe the subjects of a custodian."""

from collections import defaultdict

from broken_parties.breaking import breaks
from expunge.errors import Reason
from expunge.evidence import certificates
from expunge.evidence.signing import peek
from expunge.v1 import ErasureRequest
from expunge_controller.erasure import closing
from expunge_controller.subjects import custody
from expunge_processor.custody import erasure
from expunge_processor.custody.custodian import Custodian


@breaks("processor.custody.commit", "another commitment")
def commits_anew_each_time(p):
    parts = p.servicer.custodian.parts
    p.alters_request("CommitRecords", lambda request: parts.destroy([b.pseudonym for b in request.bindings]))


@breaks("processor.custody.schema", "a schema of the caller's own")
def takes_any_schema(p):
    p.returns(p.servicer.enrolment, "_check_terms")


@breaks("processor.custody.train", "another commitment")
def goes_by_pseudonyms_alone(p):
    custodian = p.servicer.custodian
    custodian.matching = lambda leaves: [custodian.parts.get(leaf.pseudonym) for leaf in leaves]


@breaks("processor.custody.supply", "a processor signed")
def supplies_for_any_request(p):
    p.patch(erasure, "verify_request", lambda signed, keyring: peek(signed, ErasureRequest))


@breaks("processor.custody.drop", "which of a held")
def spares_no_hold(p):
    p.alters_request("DropRecords", lambda request: request.ClearField("held"))


@breaks("processor.custody.destroy", "still supplies")
def signs_and_keeps_the_part(p):
    p.returns(p.servicer.custodian.parts, "destroy")


@breaks("processor.custody.restore", "which of an erased", early=True)
def asks_nothing_when_it_starts(patch):
    patch.setattr(Custodian, "_catch_up", lambda self: None)


@breaks("processor.erase.parts", "RECORDS_MISMATCH")
def knows_no_parts(p):
    def decrypt(honestly, envelope, model):
        (opening := honestly(envelope, model)).ClearField("parts")
        return opening

    p.around(p.party, "decrypt", decrypt)


@breaks("auditor.records.parts", "which of both parts")
def reads_only_the_first_part(p):
    p.alters_request("CheckRecords", lambda asked: [e.ClearField("other_parts") for e in asked.envelopes])


@breaks("auditor.certify.custodians", "without the custodian's statement")
def takes_the_controllers_word_for_a_custodian(p):
    p.overlooks(certificates, "verify_destruction", Reason.BAD_PROOF)


@breaks("controller.enrol.parts", "lacks a part")
def takes_some_of_the_parts(p):
    p.overlooks(custody, "read_parts", Reason.RECORDS_MISMATCH, instead=lambda *_: {})


@breaks("controller.request.custodians", "should be waiting")
def names_no_custodian(p):
    p.returns(closing, "custodians_of", defaultdict(list))
