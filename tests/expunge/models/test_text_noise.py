"""Offsets hide the messages in stored sums, and erasure stays exact."""

from dataclasses import dataclass

import numpy as np
import pytest

import corpus
from expunge.attacks import read_stored, recovery
from expunge.errors import InputError, Reason
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.capabilities import shown_under
from expunge.models.catalogue import KINDS, kind_named
from expunge.models.kind import OFFSET, Rows, carry_classes
from expunge.models.summation import triangles
from expunge.models.summation.exact import Exact
from expunge.models.text_noise import TextDraws, given_offsets, needs_offsets
from expunge.models.training import fit
from expunge.noise import Seeded

HIDING = {"exact": {}, "ls-svm": {}, "newton-logistic": {}, "ridge": {"spread": 1.0}}
TABLE = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 5)))
# Two text columns around two ordinary ones, and then the constant.
MIXED = np.repeat([True, False, True, False], [32, TABLE.width, 16, 1])
WORDS = np.arange(257) < 256


def trained(kind, rows, text, seed=0):
    given = given_offsets(kind, text, kind.classes_of(rows.labels.tolist()), Seeded(seed))
    return fit(kind, rows, given), given


def mixed_rows(count=60):
    """The first two records are a whole class."""
    rng = np.random.default_rng(0)
    first, second = (corpus.encoded_messages(count, buckets, seed=buckets)[0] for buckets in (32, 16))
    encoded = np.hstack([first, TABLE.synthesise(count, rng), second])
    return Rows(design(encoded), np.array(["2", "2", *rng.choice(["1", "3"], count - 2)]))


def bits(state):
    return state.classes, {name: array.tobytes() for name, array in state.arrays.items()}


@pytest.mark.parametrize("name", HIDING)
def test_no_message_is_read_from_sums_with_offsets(name):
    encoded, labels = corpus.encoded_messages(120)
    kind, rows = kind_named(name, HIDING[name]), Rows(design(encoded), np.where(labels == "spam", "1", "0"))
    assert recovery(read_stored(kind, fit(kind, rows), corpus.LAYOUT), encoded).whole > 100
    assert recovery(read_stored(kind, trained(kind, rows, WORDS)[0], corpus.LAYOUT), encoded).most == 0


@pytest.mark.parametrize("name", HIDING)
@pytest.mark.parametrize("leaving", [[7], [9, 4, 30], [0, 1]])
def test_an_erasure_leaves_a_rebuild_plus_the_same_offsets(name, leaving):
    kind, rows = kind_named(name, HIDING[name]), mixed_rows()
    state, given = trained(kind, rows, MIXED)
    gone, kept = rows.take(np.array(leaving)), rows.take(np.setdiff1d(np.arange(60), leaving))
    after = kind.forget(state, gone)
    carry = carry_classes(state.classes, after.classes)
    given = {n: a @ carry if n.removeprefix(OFFSET) in kind.per_class else a for n, a in given.items()}
    assert bits(after) == bits(fit(kind, kept, given))
    if after.classes == state.classes:
        assert bits(kind.join(after, gone)) == bits(state)
    for before, later, joining in ((state, after, False), (after, kind.join(after, gone), True)):
        scores = gone.features @ kind.weights(before)
        change = kind.expect(shown_under("q2", kind, before), [gone], scores, joining=joining)
        assert np.allclose(kind.weights(before) @ change.carry + change.updates[0], kind.weights(later))


@pytest.mark.parametrize("name", HIDING)
def test_a_model_with_offsets_can_be_solved_until_its_last_member_leaves(name):
    kind, rows = kind_named(name, HIDING[name] | {"l2": 1e-3}), mixed_rows(6)
    state = trained(kind, rows, MIXED)[0]
    for row in range(6):
        assert not kind.must_retire(state) and np.isfinite(kind.weights(state)).all()
        state = kind.forget(state, rows.take(np.array([row])))
    assert kind.must_retire(state)


def test_more_records_than_a_class_has_are_still_refused():
    kind, rows = Exact(), mixed_rows()
    with pytest.raises(InputError, match="not all in the model"):
        kind.forget(trained(kind, rows, MIXED)[0], rows.take(np.array([0, 1, 1])))


@pytest.mark.parametrize("words", [1, 2, 9, 64])
def test_the_offsets_have_no_negative_eigenvalue_and_spare_the_other_features(words):
    text = np.arange(words + 12) < words
    for seed in range(30):
        draws = TextDraws(text, 1.0, Seeded(seed))
        offsets = draws.with_penalty(draws.pairs())
        assert np.linalg.eigvalsh(offsets)[0] > 0 and not (offsets % 1).any()
        assert np.array_equal(offsets[words:, words:], offsets[-1, -1] * np.eye(12))


@pytest.mark.parametrize(("words", "size"), [(256, 2), (1024, 1)])
def test_every_sum_that_involves_a_word_has_a_records_worth_of_noise_or_more(words, size):
    given = given_offsets(Exact(), np.arange(words + 1) < words, ("a", "b"), Seeded(0))
    gram = triangles.unpack(given[OFFSET + "gram"]) / 1024**2
    for noise in (gram[np.triu_indices(words, 1)], gram[-1, :-1], given[OFFSET + "moments"][:-1] / 1024):
        assert noise.std() == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize("name", ["exact", "ls-svm"])
def test_the_message_of_a_class_of_one_is_hidden(name):
    (encoded, labels), kind = corpus.encoded_messages(100), kind_named(name, {})
    labels[0], used = "rare", encoded[0] > 0
    state = trained(kind, Rows(design(encoded), labels), WORDS)[0]
    largest = np.argsort(-state.arrays["moments"][:-1, state.classes.index("rare")])[: used.sum()]
    assert used[largest].mean() < 0.5


@pytest.mark.parametrize("scale", [0.01, 1, 300, 1e5])
def test_a_ridge_label_does_not_link_the_words_that_one_person_alone_uses(scale):
    encoded, _ = corpus.encoded_messages(60)
    rows = Rows(design(encoded), np.random.default_rng(0).normal(3 * scale, scale, 60).astype(np.str_))
    sole = np.flatnonzero((encoded > 0).sum(axis=0) == 1)
    user, kind = encoded[:, sole].argmax(axis=0), kind_named("ridge", {"spread": scale})

    def linked(state):
        """For the best digit, how often the word with the nearest sum is the same person's."""
        sums = state.arrays["moments"][sole, :, 0]
        gaps = np.abs(sums[:, None] - sums) + np.diag(np.full(len(sole), np.inf))[:, :, None]
        return (user[gaps.argmin(axis=1)] == user[:, None]).mean(axis=0).max()

    assert linked(fit(kind, rows)) > 0.5 and linked(trained(kind, rows, WORDS)[0]) < 0.15


def test_noise_of_zero_turns_the_offsets_off_unless_they_are_asked_for():
    chosen = ({}, {"noise": 0}, {"text_noise": 0}, {"noise": 0, "text_noise": 2})
    assert [needs_offsets(kind_named("exact", each), WORDS) for each in chosen] == [True, False, False, True]
    assert not needs_offsets(Exact(), WORDS & False)


@dataclass(frozen=True, kw_only=True)
class Squared(Exact):
    def lift(self, frozen, features):
        return np.hstack([np.square(features), features])


def test_kinds_that_offsets_cannot_protect_are_refused_on_text():
    refused = []
    for kind in (Squared(), *(kind_named(name, {}) for name in KINDS)):
        try:
            needs_offsets(kind, WORDS)
        except InputError as error:
            assert error.reason is Reason.NOT_ALLOWED and "text_noise = 0" in str(error)
            refused.append(kind.name)
    assert refused == ["exact", "logistic", "ridge", "svm", "network", "private-backbone"]
    assert not needs_offsets(kind_named("logistic", {"text_noise": 0}), WORDS)


def test_offsets_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match="offsets for moments"):
        fit(Exact(), mixed_rows(), {OFFSET + "moments": np.zeros(3)})
