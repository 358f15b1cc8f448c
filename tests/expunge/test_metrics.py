"""The metrics, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier

from expunge import metrics


def answers(count, rows=400):
    """Classes of unequal size, probabilities with many ties, and labels that follow them loosely."""
    generator, classes = np.random.default_rng(count), tuple("abcde"[:count])
    odds = generator.integers(1, 6, (rows, count)) ** np.arange(1, count + 1)
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    labels = np.array([generator.choice(classes, p=0.7 * each + 0.3 / count) for each in probabilities])
    return classes, probabilities, labels


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_classifier_s_metrics_are_scikit_learn_s(count):
    classes, probabilities, labels = found = answers(count)
    ranked = probabilities[:, 1] if count == 2 else probabilities
    assert metrics.auc(*found) == pytest.approx(oracle.roc_auc_score(labels, ranked, multi_class="ovr"))
    assert metrics.log_loss(*found) == pytest.approx(oracle.log_loss(labels, probabilities))
    predictions = np.array(classes)[probabilities.argmax(axis=1)]
    expected = dict(zip(classes, oracle.recall_score(labels, predictions, average=None), strict=True))
    assert metrics.recalls(predictions, labels) == pytest.approx(expected)
    constant = DummyClassifier().fit(probabilities, labels).predict_proba(probabilities)
    counts = [0, *np.unique(labels, return_counts=True)[1]]
    assert metrics.entropy(counts) == pytest.approx(oracle.log_loss(labels, constant))
    assert metrics.auc(classes, constant, labels) == 0.5


@pytest.mark.parametrize("count", [2, 5])
def test_calibration_error_is_the_mean_gap_of_scikit_learn_s_curve(count):
    classes, probabilities, labels = answers(count)
    said = probabilities[:, 1] if count == 2 else probabilities.max(axis=1)
    true = labels == ("b" if count == 2 else np.array(classes)[probabilities.argmax(axis=1)])
    observed, mean = calibration_curve(true, said, n_bins=10)
    edges = np.linspace(0, 1, 11)
    sizes = [size for i in range(10) if (size := ((edges[i] < said) & (said <= edges[i + 1])).sum())]
    expected = np.average(np.abs(observed - mean), weights=sizes)
    assert metrics.calibration_error(classes, probabilities, labels) == pytest.approx(expected)


def test_a_class_that_no_record_has_is_left_out_of_the_auc():
    classes, probabilities, labels = answers(3)
    probabilities, labels = probabilities[labels != "a"], labels[labels != "a"]
    areas = [oracle.roc_auc_score(labels == classes[c], probabilities[:, c]) for c in (1, 2)]
    assert metrics.auc(classes, probabilities, labels) == pytest.approx(np.mean(areas))
    expected = oracle.log_loss(labels, probabilities, labels=classes)
    assert metrics.log_loss(classes, probabilities, labels) == pytest.approx(expected)


def test_records_of_a_class_that_the_model_lacks_have_no_probability_and_no_recall():
    classes, probabilities, labels = answers(2)
    labels[:30] = "z"
    for metric in (metrics.auc, metrics.log_loss):
        assert metric(classes, probabilities, labels) == metric(classes, probabilities[30:], labels[30:])
    assert metrics.recalls(["a"] * len(labels), labels) == {"a": 1, "b": 0, "z": 0}


def test_a_certain_mistake_has_a_finite_loss():
    probabilities, labels = np.array([[1.0, 0], [1, 0]]), ["a", "b"]
    expected = oracle.log_loss(labels, probabilities)
    assert metrics.log_loss(("a", "b"), probabilities, labels) == pytest.approx(expected)


def test_r2_is_scikit_learn_s():
    truth, errors = np.random.default_rng(0).standard_normal((2, 50))
    assert metrics.r2(truth + errors + 1, truth) == pytest.approx(oracle.r2_score(truth, truth + errors + 1))


def test_a_figure_that_is_not_defined_is_none():
    classes, probabilities, _ = answers(2, rows=3)
    assert metrics.auc(classes, probabilities, ["a", "a", "z"]) is None
    assert metrics.log_loss(classes, probabilities, ["z"] * 3) is None
    assert metrics.calibration_error(classes, probabilities[:0], []) is None
    assert metrics.r2([1, 2, 3], [0.1] * 3) is None
