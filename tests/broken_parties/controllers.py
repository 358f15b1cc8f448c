"""Controllers with one fault each."""

from functools import partial
from unittest.mock import ANY

import sqlalchemy as sa

from broken_parties.breaking import breaks
from expunge.errors import Reason
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.grants import grants_of
from expunge.evidence.signing import peek, verify
from expunge.runtime.clock import DAY
from expunge.v1.controller_pb2 import Receipts
from expunge.v1.statements_pb2 import Destruction, ErasureRequest, Petition
from expunge.vocabulary import Basis, RequestState, Right
from expunge_controller import grants, law, notices, rights, tables
from expunge_controller.erasure import admission, closing, requests
from expunge_controller.models import masking
from expunge_controller.models.states import ModelEvent
from expunge_controller.subjects import consent, eligibility, holds
from expunge_controller.subjects.record_store import RecordStore


@breaks("controller.enrol.receipt", "another receipt")
def records_a_repeat_as_new_consent(p):
    def forget(request):
        with p.party.store.transaction() as tx:
            tx.execute(sa.delete(tables.BasisRow))
            tx.execute(sa.delete(tables.SubjectRow))

    p.alters_request("Enrol", forget)


@breaks("controller.enrol.evidence", "the good half")
def enrols_one_by_one(p):
    enrol = partial(consent.enrol, p.party)
    p.scripts["Enrol"] = lambda request, _: Receipts(receipts=[enrol([e])[0] for e in request.enrollees])


@breaks("controller.enrol.notice", "the notice before")
def takes_consent_to_any_notice(p):
    def terms(honestly, config, given, now):
        given.notice_version = "2"
        return honestly(config, given, now)

    p.around(consent, "_terms", terms)


@breaks("controller.train.purpose", "the sites got other records")
def trains_on_everyone(p):
    p.returns(eligibility, "eligible", sa.select(tables.SubjectRow.pseudonym))
    p.returns(p.servicer.engine.lineage, "holds_ineligible", False)


@breaks("controller.train.masked", "whose keys the lead got")
def never_masks(p):
    p.alters_request("CreateModel", lambda request: setattr(request.spec, "masked", False))


@breaks("controller.train.lead-refused", "should be retired, and is 'serving'")
def ignores_a_sites_refusal(p):
    p.returns(masking, "check_refusals")


@breaks("controller.train.withdrawal", "served with the subject in it")
def does_not_look_again_after_training(p):
    p.returns(p.servicer.engine.lineage, "holds_ineligible", False)


@breaks("controller.train.seal-refused", "should be retired, and is 'serving'")
def serves_without_a_seal(p):
    engine = p.servicer.engine

    def serve(model):
        engine.lineage.apply(model.name, ModelEvent.SEALED)
        engine.lineage.set_change(model.name, None)

    p.overlooks(engine.training, "seal", Reason.SEAL_REFUSED, instead=serve)


@breaks("controller.records.delete", "expected WRONG_STATE")
def only_signs_that_it_deleted(p):
    p.scripts["DeleteRecords"] = lambda *_: p.party.signer.sign(Destruction(scope="controller"))


@breaks("controller.join.consent-again", "is not, bit for bit")
def takes_a_replay_for_consent(p):
    def age(request):
        with p.party.store.transaction() as tx:
            tx.execute(sa.delete(tables.FormerEnrolmentRow))
            tx.execute(sa.update(tables.SubjectRow).values(sequence=0))

    p.alters_request("Enrol", age)


@breaks("controller.grant.needed", "delivered records all the same")
def takes_any_grant_for_any_purpose(p):
    known = p.servicer.engine.grants
    known.chains = lambda holder, _: [grant.chain for grant in known._held(holder)]


@breaks("controller.grant.specific", "other than its issuer")
def authorises_for_anyone(p):
    p.around(p.servicer.engine.grants, "authorise", lambda authorise, chain, asker: authorise(chain, ANY))


@breaks("controller.grant.general", "on day 9 of 10")
def counts_the_notice_in_hours(p):
    p.patch(grants, "DAY", 3_600)


@breaks("controller.grant.unsound", "expected GRANT_WIDENED")
def authorises_a_wider_hop(p):
    p.overlooks(grants, "verify_chain", Reason.GRANT_WIDENED, instead=lambda chain, _: grants_of(chain))


@breaks("controller.grant.revoke", "should be retired, and is 'serving'")
def revokes_one_hop_only(p):
    def revoke(grant_id):
        with p.party.store.transaction() as tx:
            tx.get_one(tables.GrantRow, grant_id).state = grants.REVOKED

    p.servicer.engine.grants.revoke = revoke


@breaks("controller.grant.expiry", "should be retired, and is 'serving'")
def lets_grants_run_on(p):
    p.returns(grants, "expiry", float("inf"))


@breaks("controller.register.lists", "the sub-processor's grant")
def lists_only_its_own_grants(p):
    p.around(p.servicer.engine.grants, "records", lambda records: [r for r in records() if not r.parent_id])


def says_erased_without_a_certificate(p):
    engine = p.servicer.engine

    def certify(batch):
        with p.party.store.transaction():
            for request in engine.requests.with_ids(request.row.request_id for request in batch):
                request.row.phase = tables.CLOSED
                engine.requests.update(request, RequestState.ERASED, "")
        return True

    engine.closing._certify = certify


breaks("controller.request.erased", "has no certificate")(says_erased_without_a_certificate)


@breaks("controller.request.lineage", "withholds the certificate")
def forgets_the_copies(p):
    ending = p.servicer.engine.closing
    p.around(
        ending, "models", lambda models: {n: m for n, m in models().items() if m.trained or not m.steady}
    )


@breaks("controller.request.identity", "who gives their own key")
def does_not_tie_the_key_to_the_pseudonym(p):
    def verify_request(signed, keyring):
        return verify(signed, ErasureRequest, [peek(signed, ErasureRequest).public_key])

    p.patch(requests, "verify_request", verify_request)


@breaks("controller.request.repeat", "the repeat")
def takes_a_repeat_for_a_new_request(p):
    def forget(request):
        with p.party.store.transaction() as tx:
            tx.execute(sa.delete(tables.RequestRow))

    p.alters_request("RequestErasure", forget)


@breaks("controller.request.false-records", "should be waiting, and is 'refused'")
def refuses_a_withdrawal_for_its_records(p):
    def decide(honestly, party, request, bases):
        return request.report.bad_records or honestly(party, request, bases)

    p.around(admission, "_decide", decide)


@breaks("controller.request.holder-down", "should be waiting, and is 'failed'")
def takes_silence_for_an_answer(p):
    p.overlooks(p.servicer.engine.orders, "_send", Reason.UNAVAILABLE, instead=lambda *_: "")


@breaks("controller.request.durable", "NOT_FOUND")
def keeps_open_requests_in_memory(p):
    p.servicer.engine.catch_up.done = True
    with p.party.store.transaction() as tx:
        tx.execute(sa.delete(tables.RequestRow).where(tables.RequestRow.phase != tables.CLOSED))
        tx.execute(sa.update(tables.ModelRow).values(change=None, obstacle=""))


@breaks("controller.request.failed", "who is answerable")
def blames_only_the_holder(p):
    p.servicer.engine.grants.answerable = lambda holder: holder


@breaks("controller.request.certificate", "somebody else's should be failed, and is 'erased'")
def takes_any_certificate(p):
    p.returns(closing, "subject_tag", ANY)


@breaks("controller.request.revoked", "should be failed, and is 'erased'")
def never_asks_about_revocations(p):
    p.returns(p.servicer.engine.closing, "follow_lapses", False)


@breaks("controller.request.lost-kit", "should be erased, and is 'waiting'")
def waits_past_the_deadline(p):
    p.returns(p.servicer.engine.changes, "_stuck", [])


@breaks("controller.request.escrow", "still holds the subject's escrow")
def keeps_the_escrow(p):
    p.patch(closing, "ESCROW", RecordStore("another", "escrow"))


@breaks("controller.log.rewritten", "should be failed, and is 'erased'")
def keeps_no_checkpoint(p):
    p.returns(p.servicer.engine.closing.log_monitor, "include")


@breaks("controller.law.grounds", "retained after objection")
def markets_to_those_who_object(p):
    p.around(law, "bases_ended_by", lambda ended, ground, **_: ended(ground, direct_marketing=False))


@breaks("controller.law.other-basis", "should be refused, and is 'erased'")
def ends_the_contract_too(p):
    p.returns(law, "bases_ended_by", frozenset(Basis))


@breaks("controller.law.one-purpose", "is not, bit for bit")
def erases_every_purpose(p):
    def decide(honestly, party, request, bases):
        request.report.ClearField("purposes")
        return honestly(party, request, bases)

    p.around(admission, "_decide", decide)


@breaks("controller.law.exemptions", "whose hold ran out")
def never_ends_a_hold(p):
    p.returns(holds, "expire")


@breaks("controller.law.deadline", "the deadline")
def takes_a_month_for_thirty_days(p):
    p.patch(law, "due", lambda received, extended=False: received + 30 * DAY)


@breaks("controller.law.extension", "the extended deadline")
def extends_from_the_clipped_date(p):
    def due(honestly, received, extended=False):
        first = honestly(received)
        return honestly(honestly(first)) if extended else first

    p.around(law, "due", due)


@breaks("controller.law.expiry", "the requests after ten days")
def ignores_the_retention_period(p):
    p.returns(consent, "_retention_end")


@breaks("controller.law.access", "the models")
def does_not_mention_copies(p):
    p.alters_reply("ExerciseRight", lambda access: access.models.pop())


@breaks("controller.law.restriction", "is not restricted")
def obeys_a_replayed_petition(p):
    def petition(party, lineage, signed):
        asked = peek(signed, Petition)
        return rights.exercise(party, lineage, pseudonym_of(asked.public_key), Right(asked.right))

    p.patch(rights, "petition", petition)


@breaks("controller.law.portability", "their own records")
def exports_only_the_labels(p):
    p.alters_reply("ExerciseRight", lambda access: access.held.records.ClearField("steps"))


@breaks("controller.law.notices", "the notices that west got")
def sends_each_notice_once(p):
    def deliver(honestly, party, recipient):
        delivered = honestly(party, recipient)
        with p.party.store.transaction() as tx:
            tx.execute(sa.update(tables.NoticeRow).filter_by(recipient=recipient).values(delivered=True))
        return delivered

    p.around(notices, "deliver", deliver)
