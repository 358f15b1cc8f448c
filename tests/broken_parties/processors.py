"""Processors with one fault each. Our processor also plays the others, so only this one's objects change."""

from collections import defaultdict
from dataclasses import replace
from unittest.mock import ANY

import numpy as np

from broken_parties.breaking import breaks
from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence import answers
from expunge.evidence.signing import peek
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor
from expunge.protocol import wire
from expunge.v1.statements_pb2 import Destruction, Order
from expunge_processor import answering, changes, holdings, service

SUCCEEDED = "but the call succeeded"

for name, reason in {
    "length": Reason.TOO_LARGE,
    "signatures": Reason.BAD_SIGNATURE,
    "broken": Reason.GRANT_BROKEN,
    "cycle": Reason.GRANT_CYCLE,
    "widened": Reason.GRANT_WIDENED,
    "revoked": Reason.GRANT_REVOKED,
    "expired": Reason.GRANT_EXPIRED,
    "authorisation": Reason.NOT_AUTHORISED,
}.items():

    @breaks(f"processor.grant.{name}", f"expected {reason.name}, {SUCCEEDED}")
    def skips_one_rule(p, reason=reason):
        p.overlooks(p.party, "check_chain", reason)
        p.returns(p.servicer.delegation, "_keep")


for case_id, (cheat, caught_by) in {
    "erase.certified": ("new-for-repeats", "should be erased, and is 'failed'"),
    "train.sums": ("false-hessian", "is not, bit for bit"),
    "erase.logistic": ("partial-step", "theta is off by 1.0e-02"),
    "follow.replica": ("stale-replica", "scores served"),
    "follow.distilled": ("stale-replica", "scores served"),
    "retire.for-good": ("serves-retired", "expected MODEL_RETIRED"),
    "relay.unchanged": ("forges-answer", "did not get the instruction"),
}.items():
    breaks(f"processor.{case_id}", caught_by)(lambda p, cheat=cheat: p.cheat(cheat))


@breaks("processor.delegate.hands-over", "the id, purposes, depth and expiry")
def passes_on_every_purpose(p):
    p.alters_request("Delegate", lambda request: request.ClearField("purposes"))


@breaks("processor.delegate.unauthorised", "Delegate to a processor that is not named")
def delegates_without_waiting(p):
    delegation = p.servicer.delegation
    p.overlooks(delegation, "delegate", Reason.NOT_AUTHORISED, instead=delegation._propose)


@breaks("processor.deliver.authorised", "a grant for another purpose")
def ignores_the_purpose(p):
    p.around(p.party, "check_chain", lambda check, chain, holder, purpose=None: check(chain, holder))


@breaks("processor.deliver.layout", "over 1024")
def clips_features(p):
    def clip(request):
        request.records.steps = np.frombuffer(request.records.steps, "<i2").clip(0, 1024).tobytes()

    p.alters_request("Deliver", clip)


@breaks("processor.deliver.parts", "is not, bit for bit")
def counts_a_repeated_part_again(p):
    parts = defaultdict(int)

    def renumber(request):
        change = request.order.payload
        if request.part <= parts[change]:
            request.part, parts[change] = parts[change], parts[change] + 1

    p.alters_request("Deliver", renumber)


@breaks("processor.exchange.lead-only", SUCCEEDED)
def answers_any_processor(p):
    p.around(p.servicer.site, "answer", lambda answer, sent, lead: answer(sent, ANY))


@breaks("processor.exchange.incomplete", "before the last part")
def answers_from_half_its_records(p):
    p.alters_request("Deliver", lambda request: setattr(request, "last", True))


@breaks("processor.release.destroys", "Exchange after Release")
def keeps_the_records(p):
    p.scripts["Release"] = lambda request, _: p.party.signer.sign(Destruction(scope=request.model))


@breaks("processor.train.version", "the version's manifest")
def leaves_a_leaf_out(p):
    p.alters_request("Train", lambda request: request.manifest.pop())


@breaks("processor.train.authorised", "Train with a revoked chain too")
def checks_only_the_first_chain(p):
    p.around(p.party, "check_grant", lambda check, o: check(Order(model=o.model, chains=o.chains[:1])))


@breaks("processor.train.again", "only in the replaced model")
def keeps_the_leaves_of_the_first_attempt(p):
    leaves = {}

    def merge(commit, holding, changed, *, change_id):
        if change_id is None:
            leaves.update(changed)
            changed = leaves
        commit(holding, changed, change_id=change_id)

    p.around(p.servicer.holdings, "commit", merge)


@breaks("processor.train.large", "TOO_LARGE")
def holds_a_bulk_reply_to_one_message(p):
    def exchange(honestly, *arguments):
        if len(reply := honestly(*arguments)) > limits.MESSAGE_BYTES:
            raise ExpungeError(Reason.TOO_LARGE, "a site's reply is too large")
        return reply

    p.around(p.servicer.lead, "_exchange", exchange)


@breaks("processor.exchange.sums", "is not, bit for bit")
def counts_its_records_twice(p):
    def double(request):
        request.MergeFrom(type(request)(records=request.records, owned=request.owned))
        request.records.steps *= 2

    p.alters_request("Deliver", double)


@breaks("processor.erase.grant-ended", "Apply ended with GRANT_REVOKED")
def wants_a_grant_to_erase(p):
    p.alters_request("Apply", lambda request: p.party.check_grant(peek(request.order, Order)))


@breaks("processor.erase.exact", "is not, bit for bit")
def subtracts_twice(p):
    p.around(p.servicer.changes, "forget", lambda forget, held, rows: forget(held, Rows.stack([rows, rows])))


@breaks("processor.erase.offsets", "the arrays shown")
def ignores_what_is_given(p):
    p.alters_request("Train", lambda request: request.ClearField("given"))


@breaks("processor.erase.unused", "its row of H")
def clears_nothing(p):
    def keeping(forget, held, rows):
        after, before = forget(held, rows), held.live_state()
        uncounted = State(before.classes, {name: a for name, a in before.arrays.items() if name != "users"})
        return State(after.classes, after.arrays | held.kind.forget(uncounted, rows).arrays)

    p.around(p.servicer.changes, "forget", keeping)


@breaks("processor.erase.version", "`previous` is not")
def names_no_version_before(p):
    p.around(p.servicer.holdings, "next_version", lambda make, order, _, *a, **k: make(order, None, *a, **k))


@breaks("processor.erase.repeat", "different answers")
def answers_a_repeat_with_its_latest_version(p):
    held = p.servicer.holdings
    p.around(held, "answer_to", lambda answer, order: answer(order) and held.get(order.model.name).signed)


@breaks("processor.erase.twice", f"expected ALREADY_ERASED, {SUCCEEDED}")
def keeps_erased_leaves(p):
    def commit(honestly, holding, changed, **options):
        honestly(holding, {name: leaf for name, leaf in changed.items() if leaf}, **options)

    p.around(p.servicer.holdings, "commit", commit)


@breaks("processor.erase.stranger", f"expected NOT_FOUND, {SUCCEEDED}")
def has_no_manifest(p):
    p.around(p.servicer.holdings, "commitments", lambda _, model, named: dict.fromkeys(named, ANY))


@breaks("processor.erase.false-records", f"expected RECORDS_MISMATCH, {SUCCEEDED}")
def does_not_compare_with_the_leaf(p):
    p.around(p.servicer.holdings, "commitments", lambda known, *asked: dict.fromkeys(known(*asked), ANY))


@breaks("processor.erase.envelopes", "for another change")
def takes_the_context_from_the_envelope(p):
    def trusting(honestly, order, encrypted):
        return honestly(
            Order(model=order.model, pseudonyms=order.pseudonyms, change_id=encrypted[0].context), encrypted
        )

    p.around(p.servicer.changes, "_decrypt", trusting)


@breaks("processor.erase.names", "names someone twice")
def opens_whatever_comes(p):
    p.servicer.changes._decrypt = lambda order, given: [p.party.decrypt(e, order.model.name) for e in given]


def checks_no_signature(p):
    p.party.read_order = lambda signed, *_: peek(signed, Order)


breaks("processor.erase.orders", f"expected BAD_SIGNATURE, {SUCCEEDED}")(checks_no_signature)


@breaks("processor.erase.last-of-class", "the classes shown")
def keeps_an_empty_class(p):
    def forget(_, held, rows):
        state = held.live_state()
        gone = held.kind.summarise(rows, state.classes, {})
        return State(state.classes, {name: state.arrays[name] - gone[name] for name in state.arrays})

    p.around(p.servicer.changes, "forget", forget)


@breaks("processor.erase.everyone", "not `retired`")
def keeps_its_last_subjects(p):
    def forget(honestly, held, rows):
        return state if (state := honestly(held, rows)).classes else held.state

    p.around(p.servicer.changes, "forget", forget)


@breaks("processor.erase.q2", "the arrays shown")
def shows_its_parameters(p):
    p.patch(holdings, "shown_part", lambda spec, state: state)


@breaks("processor.erase.durable", "is not, bit for bit")
def erases_in_memory_only(p):
    p.cheat("does-nothing")
    p.servicer.forge = lambda before, honest, rows: p.servicer.overlay.forged.setdefault(before.spec.name)


@breaks("processor.join.exact", "the manifest is not extended")
def keeps_the_old_manifest(p):
    def next_version(make, order, before, state, *, manifest=b"", **rest):
        return make(order, before, state, manifest=before.version.manifest if before else manifest, **rest)

    p.around(p.servicer.holdings, "next_version", next_version)


@breaks("processor.join.refusals", "join of a member")
def lets_members_join_again(p):
    p.returns(p.servicer.holdings, "commitments", {})


@breaks("processor.rectify.exact", "is not, bit for bit")
def only_adds_corrected_records(p):
    p.cheat("only-adds")


@breaks("processor.rectify.refusals", "rectify with false new records")
def takes_any_corrected_records(p):
    p.patch(changes.corrections, "split", lambda order, openings: (openings[:1], openings[1:]))


@breaks("processor.predict.scores", "scores served")
def serves_float32(p):
    def narrow(reply):
        reply.scores.CopyFrom(wire.pack_array(wire.unpack_array(reply.scores).astype("f4")))

    p.alters_reply("Predict", narrow)


@breaks("processor.predict.states", "Predict before serve")
def serves_at_once(p):
    p.around(
        p.servicer.holdings, "commit", lambda go, held, *a, **k: go(replace(held, serving=True), *a, **k)
    )


@breaks("processor.predict.limits", "Predict of 1,025 records")
def drops_the_records_over_the_limit(p):
    p.alters_request("Predict", lambda request: setattr(request, "steps", request.steps[: 1_024 * 20]))


@breaks("processor.retire.unknown", "Train after retirement")
def does_not_remember_a_retirement(p):
    p.around(p.servicer.holdings, "commit", lambda go, held, *a, **k: held.state and go(held, *a, **k))


@breaks("processor.relay.route", f"expected NOT_AUTHORISED, {SUCCEEDED}")
def picks_its_own_route(p):
    p.alters_request("Apply", lambda request: setattr(request, "route", 1))


@breaks("processor.copy.guarded", "Copy by another processor")
def copies_for_anyone(p):
    p.around(p.servicer.changes, "copy", lambda copy, order, asker: copy(order, order.model.holder))


@breaks("processor.notify.signed", "a notice that a processor signed")
def checks_only_the_first_notice(p):
    p.alters_request("Notify", lambda request: request.notices.__delitem__(slice(1, None)))


@breaks("processor.log.witness", "once it was put back")
def forgives_a_rewritten_log(p):
    p.returns(p.servicer.log_monitor, "alarm", "")


breaks("processor.noise.drawn", "scores served")(lambda p: p.cheat("keeps-noise"))


@breaks("processor.noise.zero", "scores served")
def adds_noise_of_its_own(p):
    p.alters_reply(
        "Predict", lambda reply: reply.scores.CopyFrom(wire.pack_array(wire.unpack_array(reply.scores) + 0.1))
    )


@breaks("processor.noise.unavailable", f"expected UNAVAILABLE, {SUCCEEDED}")
def goes_on_without_draws(p):
    p.overlooks(changes, "fetch_draws", Reason.UNAVAILABLE)


@breaks("processor.answer.signed", "it is not signed")
def signs_no_answer(p):
    p.alters_request("Predict", lambda request: request.ClearField("checking"))


@breaks("processor.answer.vectors", "the scores of r are wrong")
def scores_blinds_with_rounded_weights(p):
    p.around(answering, "score_vectors", lambda go, vectors, weights: go(vectors, weights.astype("f2")))


@breaks("processor.answer.at-least", SUCCEEDED)
def signs_whatever_version_is_asked_for(p):
    p.alters_request("Predict", lambda request: request.checking.ClearField("at_least"))


@breaks("processor.answer.refusals", "does not add up to its constant")
def scores_any_blinds(p):
    p.returns(answers, "check_vectors")


@breaks("processor.calibration.current", "its calibration is")
def calibrates_from_exact_totals(p):
    def without_noise(honestly, signer, holding, request):
        exact = Predictor.of(holding.kind, holding.layout, holding.live_state()).calibration
        vars(holding)["predictor"] = replace(holding.predictor, calibration=exact)
        return honestly(signer, holding, request)

    p.around(service, "answer", without_noise)
