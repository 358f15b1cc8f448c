"""Measurements: when a model beats chance, the noise that hides a subject, and what may leave a site."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

from expunge.errors import InputError
from expunge.models.calibration import Calibration, Scored
from expunge.models.catalogue import kind_named
from expunge.models.measurement import combine, measure
from expunge.protocol.evaluations import pack_evaluation, unpack_evaluation

EXACT, RIDGE, MEANS = kind_named("exact", {}), kind_named("ridge", {}), kind_named("k-means", {})


def answers(counts, skill, seed=0):
    """Classes, scores and labels, from a model whose true class scores `skill` more. It takes a softmax."""
    classes, places = tuple("abcdefghij"[: len(counts)]), np.repeat(np.arange(len(counts)), counts)
    scores = np.random.default_rng(seed).standard_normal((len(places), len(counts)))
    scores += skill * np.eye(len(counts))[places] + np.log(np.maximum(counts, 1))
    return classes, scores, np.array(classes)[places]


def measure_scores(classes, scores, labels, kind=EXACT):
    return measure(kind, Scored(classes, scores, Calibration()), labels, len(labels))


def measured(counts, skill, seed=0, kind=EXACT, rows=slice(None)):
    classes, scores, labels = answers(counts, skill, seed)
    return measure_scores(classes, scores[rows], labels[rows], kind)


def keys(count):
    return (number.to_bytes(32) for number in range(count))


@pytest.mark.parametrize("counts", [(15, 15), (500, 500), (980, 20), (300, 50, 10), (20,) * 10])
def test_a_model_that_knows_nothing_seldom_beats_chance_and_a_good_one_does(counts):
    assert sum(measured(counts, 0, seed).beats_chance(EXACT) is True for seed in range(200)) <= 4
    assert all(measured(counts, 2, seed).beats_chance(EXACT) for seed in range(20))


def test_a_rare_class_that_is_ranked_well_but_never_predicted_beats_chance():
    found = measured((1980, 20), 1)
    assert found.recalls["b"] < 0.1 and found.quality <= found.commonest_share
    assert found.beats_chance(EXACT) is True


def test_classes_of_one_record_do_not_hide_a_good_accuracy():
    found = replace(measured((300, 300, 1, 1), 2), auc=0.6)
    assert 2.5 * found.auc_error > 0.1 and found.beats_chance(EXACT) is True


def test_too_few_records_of_a_class_decide_nothing():
    assert measured((100, 1), 3).beats_chance(EXACT) is None
    assert measured((100, 0), 3).beats_chance(EXACT) is None


def test_many_rows_of_one_subject_count_as_one():
    found = measured((500, 500), 0.3)
    assert found.beats_chance(EXACT) and not replace(found, subjects=20).beats_chance(EXACT)


@pytest.mark.parametrize(("skill", "better"), [(0, False), (1, True)])
def test_regressions_and_clusters_are_compared_with_their_own_baselines(skill, better):
    for seed in range(20):
        truth, errors = np.random.default_rng(seed).standard_normal((2, 200))
        scores = (skill * truth + 0.1 * errors)[:, None]
        found = measure(RIDGE, Scored(("value",), scores, None), truth.astype(np.str_), 200)
        assert found.beats_chance(RIDGE) is better and not found.counts
        clusters = measured((50,) * 8, skill, seed, MEANS)
        assert clusters.beats_chance(MEANS) is better and clusters.auc is None and not clusters.recalls


def test_a_decision_setting_moves_accuracy_and_recall_and_leaves_the_auc_and_the_log_loss():
    classes, scores, labels = answers((900, 100), 1)
    plain = measure_scores(classes, scores, labels)
    found = measure(EXACT, Scored(classes, scores, Calibration(decision=(0.1, 0.9))), labels, 1_000)
    said = softmax(scores, axis=1)[:, 1] > 0.1
    assert found.recalls["b"] == said[labels == "b"].mean() > plain.recalls["b"]
    assert found.quality == (said == (labels == "b")).mean()
    assert (found.auc, found.log_loss) == (plain.auc, plain.log_loss)


@pytest.mark.parametrize(("counts", "skill"), [((70, 44), 3), ((960, 40), 1)])
def test_the_figures_before_and_after_one_subject_leaves_do_not_give_their_label(counts, skill):
    """A reader who has the exact figures before, and has learnt from examples, guesses the label."""
    classes, *arrays = answers(counts, skill)
    labels, generator = arrays[-1], np.random.default_rng(0)
    truth, exact, noisy = generator.choice(classes, 1_000), [], []
    for label, key in zip(truth, keys(1_000), strict=True):
        gone = generator.choice(np.flatnonzero(labels == label))
        after = measure_scores(classes, *(np.delete(each, gone, 0) for each in arrays))
        for seen, each in ((exact, after), (noisy, after.with_noise(key, "model"))):
            seen.append(
                [each.quality, each.auc, each.log_loss, *each.counts.values(), *each.recalls.values()]
            )

    def guessed(seen):
        reader = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(seen[:500], truth[:500])
        return reader.score(seen[500:], truth[500:])

    assert guessed(exact) == 1 and guessed(noisy) < 0.7


def test_noise_is_small_on_many_records_is_fixed_by_its_key_and_names_no_small_class():
    found = measured((3000, 2000, 1), 2)
    noisy = found.with_noise(b"key", "model")
    assert noisy == found.with_noise(b"key", "model") != found.with_noise(b"other", "model")
    assert noisy.counts == found.with_noise(b"key", "other").counts
    assert (noisy.quality, noisy.log_loss) == pytest.approx((found.quality, found.log_loss), abs=0.01)
    assert noisy.recalls == pytest.approx({label: found.recalls[label] for label in "ab"}, abs=0.01)


def coarse(found, key):
    return unpack_evaluation(pack_evaluation(found.coarse(key, Counter(found.counts))))


def test_a_site_s_counts_have_no_bias_and_never_show_that_all_have_one_label():
    def shown(counts):
        found = [coarse(measured(counts, 2), key) for key in keys(200)]
        return [(e.counts["a"], e.counts.get("b", 0), e.auc is None, "b" in e.recalls) for e in found]

    assert set(shown((23, 0))) < set(shown((22, 1))) and set(shown((23, 0))) < set(shown((19, 4)))
    assert np.mean(shown((19, 4)), axis=0)[:2] == pytest.approx((19, 4), abs=0.5)


def test_a_site_names_no_label_that_the_model_lacks_unless_many_have_it():
    classes, scores, labels = answers((40, 40), 2)
    labels[:9], labels[-10:] = "y", "z"
    found = coarse(measure_scores(classes, scores, labels), b"key")
    assert set(found.counts) == set(found.recalls) == {"a", "b", "z"} and found.recalls["z"] == 0


def test_the_sites_coarse_figures_together_are_near_those_of_the_pooled_records():
    _, scores, labels = answers((2700, 300), 1.5)
    probabilities = softmax(scores, axis=1)
    sites = [measured((2700, 300), 1.5, rows=slice(start, None, 3)) for start in range(3)]
    found, pooled = combine(list(map(coarse, sites, keys(3)))), measured((2700, 300), 1.5)
    assert found.quality == pytest.approx(pooled.quality)
    assert found.auc == pytest.approx(roc_auc_score(labels, probabilities[:, 1]), abs=0.003)
    assert found.log_loss == pytest.approx(log_loss(labels, probabilities), abs=0.001)
    assert found.recalls == pytest.approx(pooled.recalls, abs=0.01)
    assert found.commonest_share == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    "wrong", [{"rows": 0}, {"quality": np.nan}, {"auc": 2}, {"log_loss": np.inf}, {"counts": {"a": -1}}]
)
def test_an_impossible_evaluation_is_refused(wrong):
    with pytest.raises(InputError, match="out of range"):
        unpack_evaluation(pack_evaluation(replace(measured((20, 20), 1), **wrong)))
