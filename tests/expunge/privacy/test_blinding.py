"""A blinded sum is exact, lies in the records' span, and hides the records."""

import numpy as np
import pytest
from scipy import stats

from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.catalogue import KINDS, kind_class
from expunge.privacy import blinding
from expunge.privacy.noise import Seeded, drawing_from

LAYOUT = Layout(
    (Block(Shape.CHOICE, 3), Block(Shape.DENSE, 4), Block(Shape.SCALE, 5), Block(Shape.CHOICE, 1))
)
RECORDS = LAYOUT.synthesise(1_024, np.random.default_rng(0))


def test_a_sum_is_that_of_whole_numbers_of_any_size():
    [blind], coefficients = blinding.draw_blinds(LAYOUT, 1), blinding.draw_coefficients(len(RECORDS))
    rows = np.hstack([RECORDS, np.full((len(RECORDS), 1), 1024)]).astype(object)
    wanted = blind.astype(object) + np.array([int(c) for c in coefficients], dtype=object) @ rows
    assert blinding.combine(blind, coefficients, RECORDS).tolist() == wanted.tolist()


def test_blinds_fill_the_span_of_the_records_and_stay_inside_it():
    features, blinds = design(RECORDS), blinding.draw_blinds(LAYOUT, 200) / blinding.BLIND
    ranks = map(np.linalg.matrix_rank, (features, blinds, np.vstack([features, blinds])))
    assert list(ranks) == [LAYOUT.width + 1 - 3] * 3


def test_every_coefficient_is_large_and_either_sign_is_as_likely():
    coefficients = blinding.coefficients_from(np.arange(1 << 16, dtype="<u2").tobytes())
    assert np.abs(coefficients).min() == 2048 and np.abs(coefficients).max() == 4096
    assert len(set(coefficients)) == 4096 and np.sign(coefficients).sum() == 0


@pytest.mark.parametrize(
    "seen", [lambda values: values, lambda values: values % 1024], ids=["size", "low bits"]
)
def test_someone_who_knows_the_coefficient_cannot_tell_two_records_apart(seen):
    def told_apart(blinds):
        sums = [
            np.array([blinding.combine(blind, np.array([4095.0]), RECORDS[[row]]) for blind in half])
            for row, half in enumerate(np.split(blinds, 2))
        ]
        return stats.ks_2samp(*map(seen, sums), method="asymp").pvalue.min() < 1e-4

    with drawing_from(Seeded(0)):
        blinds = blinding.draw_blinds(LAYOUT, 4_000)
    assert not told_apart(blinds)
    assert told_apart((blinds >> 30) << 10)


@pytest.mark.parametrize("entry", [2**50 + 1, -(2**63), 2**63 - 1])
def test_an_entry_that_a_double_or_a_total_could_not_hold_is_refused(entry):
    vectors = blinding.draw_blinds(LAYOUT, 2)
    blinding.check_vectors(LAYOUT, vectors)
    vectors[1, 4] = entry
    with pytest.raises(InputError, match="must lie between"):
        blinding.check_vectors(LAYOUT, vectors)


def test_only_these_kinds_have_answers_that_the_auditor_cannot_score():
    assert {name for name in KINDS if not kind_class(name)().linear} == {
        "gaussian-bayes",
        "local-tree",
        "network",
        "private-backbone",
        "private-logistic",
        "private-moments",
    }
