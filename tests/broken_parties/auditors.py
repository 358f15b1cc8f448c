"""Auditors with one fault each."""

from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import sqlalchemy as sa

from broken_parties.breaking import breaks
from broken_parties.processors import SUCCEEDED, checks_no_signature
from expunge.errors import Reason
from expunge.evidence import answers
from expunge.evidence.signing import peek
from expunge.models.capabilities import Drifts
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.statements_pb2 import ErasureRequest, Finding
from expunge.vocabulary import Verdict
from expunge_auditor import (
    audited_model,
    certification,
    change_checks,
    change_opening,
    examiner,
    judgement,
    q1,
    q2,
    registry,
    sealing,
    snapshots,
    tables,
    vector_scoring,
)

SEALED = f"expected SEAL_REFUSED, {SUCCEEDED}"
VERIFIED = "expected ['failed'], found ['verified']"

breaks("auditor.orders.signed", f"expected BAD_SIGNATURE, {SUCCEEDED}")(checks_no_signature)


@breaks("auditor.seal.honest", "the seal: expected")
def seals_no_version(p):
    p.returns(sealing, "digest", b"")


@breaks("auditor.seal.false-sums", SEALED)
def trusts_the_sums(p):
    p.returns(sealing, "commit_state", ANY)


def trusts_what_is_served(p):
    for module in (sealing, examiner, q1, q2):
        p.returns(module, "agree", True)
    p.returns(examiner, "contradicts", False)


breaks("auditor.seal.served", SEALED)(trusts_what_is_served)


@breaks("auditor.seal.outsider", SEALED)
def ignores_the_controllers_answer(p):
    trusts_the_sums(p)
    p.returns(sealing, "agree", True)


@breaks("auditor.seal.manifest", SEALED)
def takes_any_manifest(p):
    p.around(
        p.servicer.sealing,
        "_examine",
        lambda examine, model, request, root, change: examine(model, request, ANY, change),
    )


@breaks("auditor.seal.logistic", "the cheat false-hessian")
def is_lax_about_the_hessian(p):
    p.patch(sealing, "PRODUCT_TOLERANCE", 0.1)
    p.returns(Drifts, "starts_with_noise", True)


@breaks("auditor.open.chain", f"expected GRANT_WIDENED, {SUCCEEDED}")
def checks_no_chain(p):
    p.returns(registry, "verify_chain")


@breaks("auditor.records.check", "found [False, False, True]")
def only_opens_the_envelope(p):
    p.returns(p.servicer.registry, "memberships", {})


@breaks("auditor.open.members", f"expected RECORDS_MISMATCH, {SUCCEEDED}")
def passes_on_false_records(p):
    for check in ("_check_members", "_expect"):
        p.overlooks(p.servicer.changes.opener, check, Reason.RECORDS_MISMATCH)


breaks("auditor.open.before", "for a model that has moved")(trusts_what_is_served)


@breaks("auditor.open.one-at-a-time", "while another is open")
def forgets_the_open_change(p):
    def for_order(honestly, order):
        (model := honestly(order)).change_id = None
        return model

    p.around(p.servicer.registry, "for_order", for_order)


@breaks("auditor.audit.honest", "expected ['verified', 'verified'], found ['failed', 'failed']")
def expects_only_the_first_of_a_batch(p):
    p.around(
        p.servicer.changes.opener,
        "_expect",
        lambda expect, model, order, openings, *rest: expect(model, order, openings[:1], *rest),
    )


def allows_five_percent(p):
    p.returns(examiner, "contradicts", False)
    for module in (judgement, q2):
        p.patch(module, "TOLERANCE", 0.05)


@breaks("auditor.audit.q1", f"partial-step under q1: {VERIFIED}")
def has_a_fixed_tolerance(p):
    p.returns(snapshots.ShownVersion, "commits_to", True)
    p.returns(snapshots.ShownVersion, "commits_to_snapshot", True)
    p.returns(examiner, "contradicts", False)
    for module in (examiner, q1):
        p.patch(module, "agree", lambda expected, observed, _: np.allclose(expected, observed, atol=0.02))


breaks("auditor.audit.q2", f"partial-step under q2: {VERIFIED}")(allows_five_percent)
breaks("auditor.audit.served", f"serves-old under q1: {VERIFIED}")(trusts_what_is_served)


@breaks("auditor.audit.logistic", "past its drift budget: expected ['failed'")
def has_no_drift_budget(p):
    def judge(honestly, model, *arguments):
        vars(model)["kind"] = replace(model.kind, drift_budget=1e9)
        return honestly(model, *arguments)

    p.around(p.servicer.changes._checks, "_judge", judge)


@breaks("auditor.audit.curvature", f"stale-hessian under q2: {VERIFIED}")
def ignores_the_curvature(p):
    p.returns(examiner, "check_state", True)


@breaks("auditor.audit.fresh-queries", "repeated a query")
def has_a_fixed_seed(p):
    def synthetic(layout, count=None):
        return layout.synthesise(count or layout.covering_count, np.random.default_rng(0))

    for module in (examiner, q1, q2):
        p.patch(module, "synthetic", synthetic)


@breaks("auditor.audit.version", "another `previous`")
def does_not_follow_the_versions(p):
    p.returns(change_checks, "digest", ANY)


@breaks("auditor.audit.unreachable", f"expected UNAVAILABLE, {SUCCEEDED}")
def fails_a_holder_that_is_down(p):
    failed = Outcome(findings=[Finding(verdict=Verdict.FAILED)])
    p.overlooks(p.servicer.changes, "audit", Reason.UNAVAILABLE, instead=lambda _: failed)


@breaks("auditor.audit.answerable", "who is answerable")
def blames_only_the_holder(p):
    p.around(registry, "path_of", lambda path_of, chain: path_of(chain)[::-1])


@breaks("auditor.audit.derived", f"west's replica: {VERIFIED}")
def takes_a_replicas_word(p):
    p.returns(p.servicer.inspection, "check_follows")


@breaks("auditor.audit.retired", "a retired model that answers")
def takes_a_retirement_on_trust(p):
    p.returns(p.servicer.inspection, "check_not_served")


def overlooks_derived_models(p):
    def findings(honestly, request, claim, known, *rest):
        return honestly(request, claim, {name: m for name, m in known.items() if m.trained}, *rest)

    p.around(p.servicer.certification, "_findings", findings)


breaks("auditor.certify.contents", "the verdicts")(overlooks_derived_models)
breaks("auditor.certify.every-holder", "still in a replica")(overlooks_derived_models)


@breaks("auditor.certify.unverified", "nothing was done")
def takes_the_controllers_word(p):
    p.overlooks(
        p.servicer.certification, "_finding", Reason.WRONG_STATE, instead=lambda r, *_: r.finding("verified")
    )


def leaves_out(p, field):
    def sign(honestly, said, *rest):
        said.ClearField(field)
        return honestly(said, *rest)

    p.around(certification.certificates, "sign", sign)


@breaks("auditor.certify.purposes", "what is retained")
def hides_what_is_retained(p):
    leaves_out(p, "retained")


@breaks("auditor.certify.claim", "someone else signed")
def checks_no_request(p):
    p.patch(certification, "verify_either", lambda signed, _: peek(signed, ErasureRequest))


@breaks("auditor.certify.repeat", "another certificate")
def forgets_its_certificates_when_it_starts(p):
    with p.party.store.transaction() as tx:
        tx.execute(sa.delete(tables.RelianceRow))
        tx.execute(sa.delete(tables.CertificateRow))


@breaks("auditor.log.append-only", "does not extend")
def rewrites_its_log(p):
    p.cheat("rewrites-log")


@breaks("auditor.log.checkpoint", "other logs have")
def shares_its_origin(p):
    p.servicer.log.origin = "expunge.log/v1"


@breaks("auditor.log.unlinkable", "no nonce")
def leaves_out_the_nonce(p):
    leaves_out(p, "nonce")


@breaks("auditor.recheck.revokes", "found (True, False, False)")
def revokes_nothing(p):
    def lapse(model, reason):
        model.lapse = reason
        p.servicer.registry.save(model)

    p.servicer.rechecks.lapse = lapse


@breaks("auditor.noise.draws", "has the draws of the one before")
def keeps_the_draws(p):
    p.patch(
        change_opening, "with_next_draws", lambda _, before, __, after: replace(after, draws=before.draws)
    )


@breaks("auditor.noise.holder-only", f"expected NOT_AUTHORISED, {SUCCEEDED}")
def draws_for_anyone(p):
    p.around(p.servicer.drawing, "draws", lambda honestly, request, _: honestly(request, "north"))


breaks("auditor.noise.served", VERIFIED)(trusts_what_is_served)


@breaks("auditor.check.model", "the model's linear")
def says_that_nothing_can_be_checked(p):
    p.alters_reply("GetServedModel", lambda served: served.ClearField("linear"))


@breaks("auditor.check.scores", "what its scores are of")
def scores_with_a_replaced_version(p):
    p.servicer.registry.on_save.clear()


@breaks("auditor.check.refusals", "does not add up to its constant")
def scores_any_vector(p):
    p.returns(answers, "check_vectors")


@breaks("auditor.dispute.revokes", "a dispute and its repeat")
def upholds_and_does_nothing(p):
    p.returns(p.servicer.rechecks, "lapse", 0)


@breaks("auditor.dispute.lasts", SUCCEEDED)
def believes_a_disputed_holder_again(p):
    p.patch(audited_model.AuditedModel, "disputed", False)


@breaks("auditor.dispute.honest", "scores that the holder did not sign")
def believes_the_customers_scores(p):
    p.around(p.servicer.disputes, "_vector_finding", overlooking_the_digest)


def overlooking_the_digest(honestly, model, answer, opened):
    answer.vectors.append(answers.vector_digest(opened.salt, opened.vector, np.array(opened.scores)))
    return honestly(model, answer, opened)


@breaks("auditor.calibration.served", VERIFIED)
def trusts_any_calibration(p):
    p.returns(examiner, "contradicts", False)


breaks("auditor.calibration.missing", SEALED)(trusts_any_calibration)


@breaks("auditor.calibration.disputed", "does not sign the verified calibration")
def signs_no_calibration(p):
    p.returns(vector_scoring, "numbers_of", [])
