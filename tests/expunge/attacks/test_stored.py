"""The attacks on a stored state find records where nothing defends them."""

import numpy as np
import pytest

import corpus
from expunge.attacks import as_decoded, read_stored, recovery
from expunge.attacks.stored import from_noisy_rows, from_rows, peel
from expunge.errors import InputError
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.training import fit

TABLE = Layout((Block(Shape.CHOICE, 5), Block(Shape.SCALE, 6), Block(Shape.DENSE, 3)))


def table_with_a_sole_user():
    """Record 0 alone has the first category."""
    encoded = TABLE.synthesise(200, np.random.default_rng(0))
    encoded[:, 1] += encoded[:, 0]
    encoded[:, 0], encoded[0, :5] = 0, [1024, 0, 0, 0, 0]
    return encoded


@pytest.mark.parametrize("name", ["exact", "ls-svm", "newton-logistic", "logistic", "svm"])
def test_plain_sums_of_text_give_messages_back(name):
    encoded, labels = corpus.encoded_messages(80)
    kind = kind_named(name, {})
    assert (
        recovery(read_stored(kind, fit(kind, Rows(design(encoded), labels)), corpus.LAYOUT), encoded).whole
        > 60
    )


def test_peeling_finds_records_that_had_no_feature_to_themselves():
    encoded, _ = corpus.encoded_messages(100)
    pairs = design(encoded).T @ design(encoded)
    assert recovery(from_rows(pairs), encoded).whole < 70 < 95 < recovery(peel(pairs), encoded).whole


def test_a_curvature_that_was_subtracted_inexactly_leaves_the_record():
    features = design(encoded := table_with_a_sole_user())
    pairs = 0.2 * features.T @ features - 0.2001 * np.outer(features[0], features[0])
    assert recovery(from_rows(pairs), encoded[:1]).whole == 1


def test_decoding_loses_no_more_of_a_record_than_the_ramps_rounding():
    layout = Layout((*TABLE.blocks, Block(Shape.SCALE, 3), Block(Shape.CHOICE, 1)), Expansion(20))
    encoded = layout.synthesise(300, np.random.default_rng(0))
    layout.check(decoded := as_decoded(layout, encoded))
    assert np.abs(decoded - encoded).max() == 3
    np.testing.assert_array_equal(as_decoded(layout, decoded), decoded)


@pytest.mark.parametrize("alone", ["category", "knot", "blank", "class"])
def test_a_sole_user_is_read_from_the_sums_of_expanded_features(alone):
    layout, kind, labels = Layout(TABLE.blocks, Expansion(40)), kind_named("exact", {}), np.full(200, "other")
    encoded = TABLE.synthesise(200, np.random.default_rng(0))
    if alone == "category":
        encoded = table_with_a_sole_user()
    elif alone == "class":
        labels[0] = "alone"
    else:
        feature, own = {"knot": (9, [0, 0, 0, 301, 723, 0]), "blank": (10, [0, 0, 0, 0, 0, 1024])}[alone]
        encoded[encoded[:, feature] > 0, 5:11], encoded[0, 5:11] = [511, 513, 0, 0, 0, 0], own
    guesses = read_stored(kind, fit(kind, Rows(layout.design(encoded), labels)), layout)
    found = [recovery(guesses, as_decoded(layout, records)).whole for records in (encoded[:1], encoded[1:])]
    assert found == [1, 0]


def test_averaging_rows_sees_through_weak_noise():
    encoded, _ = corpus.encoded_messages(60, words=30)
    noise = np.tril(np.random.default_rng(0).normal(0, 0.3, (257, 257)))
    pairs = design(encoded).T @ design(encoded) + noise + np.tril(noise, -1).T
    assert recovery(peel(pairs), encoded).most == 0
    assert recovery(from_noisy_rows(pairs), encoded).most > 10


@pytest.mark.parametrize("name", ["exact", "naive-bayes", "gaussian-bayes"])
def test_the_sums_of_a_class_of_one_are_its_record(name):
    encoded, kind = TABLE.synthesise(50, np.random.default_rng(0)), kind_named(name, {})
    state = fit(kind, Rows(design(encoded), np.array(["alone"] + ["other"] * 49)))
    assert recovery(read_stored(kind, state, TABLE), encoded[:1]).whole == 1


def test_guesses_are_not_credited_with_other_peoples_records():
    (encoded, labels), kind = corpus.encoded_messages(80), kind_named("exact", {})
    guesses = read_stored(kind, fit(kind, Rows(design(encoded), labels)), corpus.LAYOUT)
    assert recovery(guesses, corpus.encoded_messages(200, seed=1)[0]).most == 0
    with pytest.raises(InputError, match="same width"):
        recovery(guesses, encoded[:, 1:])
