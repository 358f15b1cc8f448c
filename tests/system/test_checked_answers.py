"""Customers check their answers, the auditor sees no record, and only a holder that lied is blamed."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from expunge import v1 as pb
from expunge.client import CannotCheck, Checked, answer_checks
from expunge.errors import ExpungeError, Reason
from expunge.evidence.answers import BLINDS, A, B, Q, R, new_checking, unpack_vectors
from expunge.evidence.signing import peek
from expunge.privacy.blinding import BLIND, LARGEST, draw_blinds
from expunge.protocol import wire
from expunge_processor import answering
from false_answers import DERIVED, intercept, lie, refusal, withheld
from simulations import trained


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    models = [{"name": "model"}, {"name": "q2", "audit": "q2"}, {"name": "bayes", "kind": "gaussian-bayes"}]
    models += [*DERIVED, {"name": "copy", "source": "model", "relation": "other", "holder": "a"}]
    models += [{"name": "bayes student", "source": "bayes", "relation": "distilled", "holder": "a"}]
    with trained(tmp_path_factory.mktemp("answers") / "run", models=models, recheck_seconds=3600) as client:
        yield client


@pytest.fixture
def client(shared):
    """For tests in which no dispute is upheld. Each gets a new customer, and honest parties."""
    shared.as_customer._checks.clear()
    shared.as_customer.check_share, shared.wait_seconds = 0, 0.3
    yield shared
    for server in shared.fleet.servers.values():
        vars(server).pop("dispatch", None)
    assert not any(model.lapse for model in shared.fleet.servers["auditor"].servicer.registry.all().values())


@pytest.mark.parametrize(
    ("model", "checked"),
    [(name, Checked.SCORES) for name in ("model", "q2", "replica", "student", "bayes student")]
    + [(name, Checked.SIGNATURE) for name in ("bayes", "copy")],
)
def test_an_honest_answer_passes_and_is_the_unchecked_one(client, model, checked):
    client.as_customer.check_share = 1
    for count in (0, 1, 1_100):
        rows = np.resize(client.population.encoded, (count, client.folder.schema.layout.width))
        answers = client.as_customer.answers("a", model, rows)
        assert answers.checked is checked
        assert np.array_equal(answers.scores, client.predict(model, rows, check=False)[1])


def test_the_first_answer_a_random_share_and_one_after_a_pause_are_checked(client, monkeypatch):
    row, checks = client.population.encoded[:1], intercept(client, "auditor", "ScoreVector")
    monkeypatch.setattr(answer_checks, "CHECK_SECONDS", 3600)
    levels = [client.as_customer.answers("a", "model", row).checked for _ in range(5)]
    assert (levels, len(checks)) == ([Checked.SCORES] + [Checked.SIGNATURE] * 4, 1)
    client.as_customer.check_share = 0.5
    for _ in range(100):
        client.predict("model", row)
    assert 15 < len(checks) < 85
    monkeypatch.setattr(answer_checks, "CHECK_SECONDS", 0)
    client.as_customer.check_share = 1
    client.predict("model", row)
    client.as_customer.check_share = 0
    assert client.as_customer.answers("a", "model", row).checked is Checked.SCORES


def test_no_blind_serves_two_checks_even_in_threads(client):
    client.as_customer.check_share, layout = 0.5, client.folder.schema.layout
    checks, row = intercept(client, "auditor", "ScoreVector"), client.population.encoded[:1]
    threads = [
        threading.Thread(target=lambda: [client.predict("model", row) for _ in range(25)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    vectors = np.vstack([unpack_vectors(check.vector, layout, 1) for check in checks]) / BLIND
    apart = np.linalg.norm(vectors[:, None] - vectors, axis=2)[np.triu_indices(len(vectors), 1)]
    assert len(vectors) > 15 and apart.min() > 1


def test_blinds_that_a_kept_answer_shows_are_never_used_again(client):
    row, asked = client.population.encoded[:1], intercept(client, "a", "Predict")
    for keep in (False, False, True, False):
        client.as_customer.answers("a", "model", row, keep=keep)
    assert asked[2].checking.blinds != asked[3].checking.blinds


def test_the_auditors_queries_have_the_form_of_a_customers(client):
    asked, server = [], client.fleet.servers["a"]
    server.dispatch = lambda name, request, caller, go=server.dispatch: (
        asked.append(request) if name == "Predict" else None,
        go(name, request, caller),
    )[1]
    client.recheck()
    for model in ("model", "bayes"):
        client.predict(model, client.population.encoded[:1])
        forms = [(len(r.checking.salts), len(r.checking.blinds)) for r in asked if r.model == model]
        assert len(forms) > 1 and len(set(forms)) == 1


@pytest.mark.parametrize("place", [A, B, Q])
def test_the_auditor_never_sees_all_of_a_b_and_q_nor_a_rows_scores(client, place):
    def alter(scores, errors):
        scores[0, 0] += 0.01
        errors[place] += (place != Q) * BLIND

    lie(client, alter)
    row, layout = client.population.encoded[:1], client.folder.schema.layout
    asked, checks = intercept(client, "a", "Predict"), intercept(client, "auditor", "ScoreVector")
    saved = withheld(client, row).answer
    r, a, b = unpack_vectors(asked[0].checking.blinds, layout, BLINDS)
    seen = np.vstack([unpack_vectors(check.vector, layout, 1) for check in checks]) / BLIND
    # A record is a ten-thousandth of a blind, so it could be read only if the blinds in these cancelled.
    parts = np.linalg.lstsq(np.array([r, a, b]).T / BLIND, seen.T)[0].T
    with_record = np.abs(seen - parts @ np.array([r, a, b]) / BLIND).max(axis=1) > 1e-9
    independent = np.linalg.matrix_rank(parts, 0.01) - np.linalg.matrix_rank(parts[~with_record], 0.01)
    assert independent == with_record.sum() == 1 + (place == Q)
    [opened] = saved.evidence.vectors
    assert opened.HasField("verified") and not saved.evidence.HasField("rows")
    # The calibration is the version's, whatever the records are.
    assert [each.name for each in pb.Answer.DESCRIPTOR.fields if each.type == each.TYPE_DOUBLE] == [
        "calibration"
    ]


def test_no_remainder_of_the_vectors_in_a_proof_shows_a_record(client):
    """With m = s − t, sa + tb and t(a + b) leave the same remainder, which would take the blinds out of q."""
    lie(client, lambda scores, _: scores.__imul__(-1))
    row, layout = client.population.encoded[:1], client.folder.schema.layout
    checks = intercept(client, "auditor", "ScoreVector")
    # A record adds nothing to the features that are 0 in it.
    alike = layout.expand(row)[0] == 0
    assert alike.sum() >= 20
    for _ in range(5):
        withheld(client, row)
        mixed, q = (unpack_vectors(check.vector, layout, 1)[0, :-1][alike] for check in checks[-2:])
        mixed = mixed // np.gcd.reduce(mixed)
        assert not [(m, t) for m in range(2, 64) for t in range(m) if not ((t * q - mixed) % m).any()]


@pytest.mark.parametrize("row", [0, 57, 119])
def test_a_small_lie_about_one_row_of_many_is_proved_without_records(client, row):
    lie(client, lambda scores, _: scores.__setitem__((row, 1), scores[row, 1] + 1e-3))
    evidence = withheld(client, client.population.encoded).answer.evidence
    assert len(evidence.vectors) == 1 and not evidence.HasField("rows")


def test_an_answer_that_is_not_due_a_check_must_still_add_up_and_be_signed(client):
    row = client.population.encoded[:1]
    for spoil, failure in (
        (lambda reply: reply.ClearField("answer"), "not signed"),
        (lambda reply: setattr(reply.answer, "signature", bytes(64)), "signature"),
        (lambda reply: reply.scores.CopyFrom(wire.pack_array(np.zeros((1, 2)))), "what was signed"),
        (lambda reply: reply.scores.CopyFrom(wire.pack_array(np.full((1, 2), np.nan))), "NaN"),
        (lambda reply: reply.classes.reverse(), "what was signed"),
        (lambda reply: reply.vector_scores.pop(), "one score"),
        (None, "contradict"),
    ):
        vars(client.fleet.servers["a"]).pop("dispatch", None)
        client.as_customer._checks.clear()
        client.predict("model", row)
        if spoil:
            intercept(
                client, "a", "Predict", lambda sent, go, spoil=spoil: (reply := go(sent), spoil(reply))[0]
            )
        else:
            lie(client, lambda _, errors: errors.__setitem__(Q, np.nan))
        assert failure in withheld(client, row).answer.failure


def test_an_answer_to_an_earlier_request_is_withheld(client):
    replies, row = [], client.population.encoded[:1]
    intercept(client, "a", "Predict", lambda sent, go: replies.append(go(sent)) or replies[0])
    client.predict("model", row)
    assert "what was signed" in withheld(client, row).answer.failure


def test_an_answer_that_cannot_be_checked_is_withheld_and_blames_nobody(client):
    def down(*_):
        raise ExpungeError(Reason.UNAVAILABLE, "the auditor cannot be reached")

    row = client.population.encoded[:1]
    intercept(client, "auditor", "ScoreVector", down)
    error = refusal(client.predict, "model", row)
    assert isinstance(error, CannotCheck) and "--no-check" in str(error) and "check=False" in str(error)
    assert client.predict("model", row, check=False)[1].shape == (1, 2)


def test_a_holder_cannot_pass_by_naming_a_version_that_was_never_verified(client):
    servicer = client.fleet.servers["a"].servicer
    holding = servicer.holdings.get("model")
    invented = replace(holding, signing=servicer.party.signer.sign(pb.Version(model="model", number=7)))
    intercept(client, "a", "Predict", lambda sent, _: answering.answer(servicer.party.signer, invented, sent))
    assert "has not verified" in str(refusal(client.predict, "model", client.population.encoded[:1]))


def test_bad_calls_get_clear_errors(client):
    row, customer = client.population.encoded[:1], client.as_customer
    assert "held by a" in str(refusal(customer.predict, "b", "model", row))
    assert refusal(customer.predict, "a", "other", row).reason is Reason.NOT_FOUND
    assert "features" in str(refusal(customer.predict, "a", "model", np.hstack([row, row])))
    assert "nothing to keep" in str(refusal(customer.answers, "a", "model", row, check=False, keep=True))


@pytest.mark.parametrize("model", ["model", "q2", "student", "bayes"])
def test_no_choice_of_blinds_or_rows_frames_an_honest_holder(client, model, monkeypatch):
    """Blinds that cancel, that are as large as is allowed, or that are single records and so very small."""
    layout, customer = wire.unpack_layout(client.model(model).spec.layout), client.as_customer
    r, a, _ = draw_blinds(layout, BLINDS)
    huge = a * (LARGEST // 4 // np.abs(a).max())
    records = np.hstack([layout.expand(layout.synthesise(3, np.random.default_rng())), np.full((3, 1), 1024)])
    for blinds in ([r, huge, -huge], [huge] * 3, [0 * r] * 3, records, records - records[[1, 2, 0]]):
        customer._checks.clear()
        monkeypatch.setattr(answer_checks, "draw_blinds", lambda *_, chosen=blinds: np.array(chosen))
        monkeypatch.setattr(answer_checks.ModelChecks, "_is_due", lambda *_: False)
        [kept] = customer.answers("a", model, client.population.encoded[:9], keep=True).kept
        error = refusal(customer.dispute, kept, show_records=True)
        assert "does not show that the answer is false" in str(error)


def test_a_copy_that_is_its_holders_to_change_cannot_be_disputed_for_its_scores(client):
    lie(client, lambda scores, _: scores.__imul__(2), "copy")
    [saved] = client.as_customer.answers("a", "copy", client.population.encoded[:1], keep=True).kept
    assert refusal(client.as_customer.dispute, saved, show_records=True).reason is Reason.BAD_PROOF


def test_no_cutting_and_pasting_frames_an_honest_holder(client):
    customer, rows = client.as_customer, client.population.encoded

    def kept(model, chosen):
        return customer.answers("a", model, chosen, keep=True).kept[0].evidence

    def verified(model, vector):
        request = pb.ScoreRequest(model=model, vector=vector)
        return client.customer.auditor.call(lambda stub: stub.ScoreVector, request)

    one, other = kept("model", rows[:4]), kept("model", rows[4:8])
    forged = peek(verified("model", one.vectors[A].vector), pb.VectorScores)
    forged.scores[0] += BLIND
    for spoil in (
        lambda e: e.rows.scores.CopyFrom(other.rows.scores),
        lambda e: e.rows.CopyFrom(other.rows),
        lambda e: e.rows.scores.shape.reverse(),
        lambda e: e.vectors[A].CopyFrom(kept("q2", rows[:4]).vectors[A]),
        lambda e: e.vectors[A].scores.__setitem__(0, np.nan),
        lambda e: e.vectors[A].ClearField("scores"),
        lambda e: e.vectors[A].verified.CopyFrom(verified("q2", e.vectors[A].vector)),
        lambda e: e.vectors[A].verified.CopyFrom(verified("model", e.vectors[R].vector)),
        lambda e: e.vectors[A].verified.CopyFrom(client.fleet.servers["a"].party.signer.sign(forged)),
        lambda e: setattr(e.answer, "payload", pb.Answer(model="model", at_least=1).SerializeToString()),
        lambda e: e.answer.CopyFrom(client.fleet.servers["a"].servicer.holdings.get("model").signed),
    ):
        spoil(evidence := pb.Evidence.FromString(one.SerializeToString()))
        error = refusal(customer.dispute, pb.SavedAnswer(evidence=evidence), show_records=True)
        assert error.reason in (Reason.BAD_PROOF, Reason.BAD_SIGNATURE)
    ahead = pb.PredictRequest(model="model", checking=new_checking(1, None))
    assert (
        refusal(client.customer.processor("a").call, lambda s: s.Predict, ahead).reason is Reason.WRONG_STATE
    )


def test_a_check_does_not_wait_for_an_audit(client):
    auditor = client.fleet.servers["auditor"].servicer
    auditor.scoring._releases.clear()
    with auditor.registry.locked(auditor.registry.get("q2").spec):
        assert client.as_customer.answers("a", "q2", client.population.encoded[:1]).checked is Checked.SCORES


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_a_version_that_changes_in_mid_check_blames_nobody_and_is_not_kept(tmp_path, audit):
    with trained(tmp_path, models=[{"name": "model", "audit": audit}, *DERIVED]) as client:
        row, people = client.population.encoded[:1], iter(client.population.members)
        scoring, pending = client.fleet.servers["auditor"].servicer.scoring, []

        def erase_first(request, honestly):
            if pending:
                assert client.erase(pending.pop()).state == "erased"
                assert not scoring._releases
            return honestly(request)

        checks = intercept(client, "auditor", "ScoreVector", erase_first)
        for model in ("model", "replica", "student"):
            pending.append(next(people))
            assert np.array_equal(client.predict(model, row)[1], client.predict(model, row, check=False)[1])
        assert len(checks) == 6 and not any(model.failure for model in client.register().models)
