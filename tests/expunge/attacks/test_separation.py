"""The figures that attacks report, against scikit-learn and by simulation."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve

from expunge.attacks import auc_excess, excess, separation
from expunge.attacks.separation import mean_share
from expunge.errors import InputError


def drawn(rng, members, others, shift):
    member = np.arange(members + others) < members
    return rng.standard_normal(len(member)) + shift * member, member


def test_the_figures_match_scikit_learn_with_ties():
    scores, member = drawn(np.random.default_rng(0), 700, 5_000, 1.5)
    scores = scores.round(2)
    result, (false, true, _) = (
        separation("test", scores, member),
        roc_curve(member, scores, drop_intermediate=False),
    )
    assert result.auc.value == pytest.approx(roc_auc_score(member, scores))
    assert result.tpr_at_1_percent.value == true[false <= 0.01].max()
    assert result.tpr_at_tenth_percent.value == true[false <= 0.001].max()
    assert set(result.roc) <= set(zip(false, true, strict=True))
    assert len(result.roc) <= 101 and (result.roc[0], result.roc[-1]) == ((0, 0), (1, 1))
    assert json.loads(json.dumps(asdict(result), allow_nan=False))["members"] == 700


@pytest.mark.parametrize(
    ("members", "others", "shift"), [(3, 40, 0), (100, 100, 0), (20, 20, 2.5), (60, 500, 1)]
)
def test_intervals_cover_the_truth(members, others, shift):
    rng = np.random.default_rng(1)
    results = [
        separation("test", *drawn(rng, members, others, shift)) for _ in range(60 if others > 100 else 300)
    ]
    assert np.mean([r.auc.includes(norm.cdf(shift / 2**0.5)) for r in results]) > 0.92
    if others >= 500:
        assert np.mean([r.tpr_at_1_percent.includes(norm.sf(norm.isf(0.01) - shift)) for r in results]) > 0.95
    if shift:
        assert not any(r.auc.includes(0.5) for r in results)
    else:
        assert np.mean([r.worst_off.chance <= 0.05 for r in results]) < 0.08


def test_a_small_sample_gives_no_rate_and_a_wide_interval():
    result = separation("test", np.arange(500.0), np.arange(500) == 499)
    assert result.tpr_at_1_percent is None and result.tpr_at_tenth_percent is None
    assert result.auc.value == 1 and result.auc.low < 0.6
    assert separation("test", np.zeros(4), [1, 1, 0, 0]).auc.value == 0.5


def test_a_subject_counts_once_and_is_scored_by_their_mean():
    result = separation("test", np.array([9, -7, 3, 3, 0, 4.0]), [1, 1, 1, 1, 0, 0], list("aabbcd"))
    assert (result.members, result.others, result.auc.value) == (2, 2, 0.5)
    assert (result.worst_off.subject, result.worst_off.false_positive_rate) == ("b", 0.5)
    assert result.worst_off.chance == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("scores", "member", "subjects"),
    [([1, np.nan], [1, 0], None), ([1, 2], [1, 1], None), ([1, 2], [1], None), ([1, 2], [1, 0], ["a", "a"])],
)
def test_unusable_scores_are_refused(scores, member, subjects):
    with pytest.raises(InputError):
        separation("test", np.array(scores, dtype=float), member, subjects)


def test_an_excess_is_seldom_claimed_by_luck_and_found_where_it_is_real():
    rng, member = np.random.default_rng(0), np.arange(160) < 40
    shares, aucs, real = [], [], []
    for _ in range(300):
        # These members are easier than others for every model, which says nothing of either.
        ease = rng.normal(size=160) + member
        one, other, leaking = ease + rng.normal(size=(3, 160)) * 0.5 + np.outer([0, 0, 1.5], member)
        shares.append(excess(one[member] > 1, other[member] > 1).low > 0)
        aucs.append(auc_excess(one, other, member).low > 0)
        real.append(auc_excess(leaking, other, member).low > 0)
    assert np.mean(shares) < 0.05 and np.mean(aucs) < 0.05 and np.mean(real) > 0.9
    gap = separation("", leaking, member).auc.value - separation("", other, member).auc.value
    assert auc_excess(leaking, other, member).value == pytest.approx(gap)


def test_a_few_equal_outcomes_leave_a_wide_interval():
    same = excess([1, 0, 1], [1, 0, 1])
    assert same.value == 0 and same.low < -0.4 and same.high > 0.4
    assert mean_share([1.0] * 3).low < 0.6
    with pytest.raises(InputError, match="same subjects"):
        excess([1, 0], [1])
