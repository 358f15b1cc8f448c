"""Probabilities are calibrated, erase exactly, follow the decision setting, and give no erased label away."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from expunge import metrics, models
from expunge.errors import InputError
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models import ExactClassifier, LeastSquaresSVC, NewtonLogisticClassifier
from expunge.models.calibration import Calibration, Link, TotalNoise, contradicts, numbers_of
from expunge.models.capabilities import shown_under
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.offsets import all_offsets
from expunge.models.predictor import Release
from expunge.models.releases import calibration_of
from expunge.models.summation.exact import Exact
from expunge.models.summation.goodness import Fit
from expunge.models.training import fit
from expunge.noise import Seeded
from expunge_auditor.q2 import LossExaminer
from expunge_sim.oracle import exact_calibration

CLASSIFIERS = [
    getattr(models, name)
    for name in models.__all__
    if hasattr(getattr(models, name), "decision_function") and not name.startswith("Categorical")
]


def cases(count, shift=0.0, seed=0):
    """Six one-hot columns of four values, labels that are logistic in them, and the true probabilities."""
    effects, rng = np.random.default_rng(0).normal(size=24), np.random.default_rng(seed + 1)
    X = np.eye(4)[rng.integers(4, size=(count, 6))].reshape(count, 24)
    truth = expit(X @ effects - effects.sum() / 4 + shift)
    return X, (rng.random(count) < truth).astype(int), truth


def rows_of(X, y):
    return Rows(np.column_stack([X, np.ones(len(X))]), y.astype(np.str_))


def served(kind, state, draws):
    weights, released = kind.weights_and_release(state, draws)
    return released, calibration_of(kind, state, weights, draws)


@pytest.mark.parametrize("shift", [0.0, -3.0])
@pytest.mark.parametrize("sigma", [0.0, 0.35])
def test_probabilities_are_nearly_as_good_as_the_true_ones(shift, sigma):
    kind, (X, y, truth) = Exact(noise=sigma), cases(20_000, shift, seed=1)
    state = fit(kind, rows_of(*cases(5_000, shift)[:2]))
    weights, calibration = served(kind, state, sigma * np.random.default_rng(0).normal(size=50))
    found = calibration.probabilities(rows_of(X, y).features @ weights)
    assert log_loss(y, found) < log_loss(y, truth) + 0.015
    assert metrics.calibration_error(state.classes, found, y) < 0.03


def test_ten_classes_are_calibrated():
    X, y = load_digits(return_X_y=True)
    found = cross_val_predict(ExactClassifier(), X / 16, y, method="predict_proba")
    assert metrics.calibration_error(list("0123456789"), found, y) < 0.05
    assert log_loss(y, found) < 0.45


def test_a_fit_to_noise_is_not_believed():
    rng = np.random.default_rng(0)
    X, y = rng.random((400, 100)), rng.integers(2, size=400)
    model = ExactClassifier().fit(X[:200], y[:200])
    assert model.score(X[:200], y[:200]) > 0.75 and model.model_.calibration.power < 1.01


@pytest.mark.parametrize("estimator", CLASSIFIERS)
@pytest.mark.parametrize("names", [[10, 2], ["b", "a", "c"]])
def test_every_classifiers_predictions_are_its_likeliest_classes(estimator, names):
    X, y, _ = cases(300)
    labels = np.array(names)[(y + (len(names) - 2) * X[:, 0]).astype(int)]
    model = estimator().fit(X, labels)
    found = model.predict_proba(X)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert (model.classes_[found.argmax(axis=1)] == model.predict(X)).all()


@pytest.mark.parametrize("estimator", [ExactClassifier, LeastSquaresSVC, NewtonLogisticClassifier])
def test_after_erasures_the_calibration_is_bit_for_bit_a_rebuilds(estimator):
    X, y, _ = cases(400)
    X = np.hstack([X, X * X[:, :1]])
    model = estimator(balanced=True).fit(X, y)
    first = model.model_.calibration
    for row in range(30):
        model.forget(X[[row]], y[[row]]).predict_proba(X[:1])
    rebuilt = clone(model).fit(X[30:], y[30:])
    assert first != model.model_.calibration == rebuilt.model_.calibration
    np.testing.assert_allclose(model.predict_proba(X), rebuilt.predict_proba(X), atol=1e-10)
    assert (pickle.loads(pickle.dumps(model)).predict(X) == rebuilt.predict(X)).all()


def test_the_three_forms_of_least_squares_give_the_same_probabilities():
    X, y, _ = cases(300)
    wanted = ExactClassifier(l2=4).fit(X, y).predict_proba(X)
    for model in (LeastSquaresSVC(l2=4), NewtonLogisticClassifier(l2=1)):
        np.testing.assert_allclose(model.fit(X, y).predict_proba(X), wanted, atol=1e-9)


def test_the_fit_from_the_sums_is_that_of_the_records():
    rows, kind = rows_of(*cases(500)[:2]), Exact(l2=3)
    state = fit(kind, rows)
    found = Fit(kind.factor(state), 3, state.arrays["counts"])
    hat = rows.features @ np.linalg.solve(rows.features.T @ rows.features + 3 * np.eye(25), rows.features.T)
    targets = rows.targets(state.classes) - 0.5
    assert found.residual(kind.weights(state)) == pytest.approx(np.square(targets - hat @ targets).sum())
    assert found.freedom() == pytest.approx(np.trace(hat), rel=0.15)


def test_the_calibration_is_the_one_on_the_protocol_page():
    kind, draws = Exact(), np.random.default_rng(0).normal(size=50)
    state = fit(kind, rows_of(*cases(200)[:2]))
    np.testing.assert_allclose(
        served(kind, state, draws)[1].numbers(), exact_calibration(state, draws), rtol=1e-9
    )


@pytest.mark.parametrize("name", ["exact", "ls-svm"])
def test_with_the_offsets_of_crosses_the_fit_is_still_known_even_under_q2(name):
    kind, layout = kind_named(name, {}), Layout((Block(Shape.CHOICE, 4),) * 6, Expansion(300))
    X, y, _ = cases(2_000)
    rows = Rows(layout.design((X * 1024).astype(np.int16)), y.astype(np.str_))
    given = all_offsets(kind, layout, np.zeros(layout.design_width, bool), ("0", "1"), Seeded(0))
    state, draws = fit(kind, rows, given), np.random.default_rng(0).normal(size=2 * layout.design_width)
    lower, size = kind.factor(state), float(state.arrays["cross_noise"])
    found = Fit(lower, 1 + kind.raised_by(size, len(lower)), state.arrays["counts"], size)
    weights = kind.weights(state) / kind.target_gap
    errors = rows.features @ weights - rows.targets(state.classes)
    assert found.residual(weights) == pytest.approx(np.square(np.diff(errors)).sum() / 2, rel=0.01)
    hat = np.linalg.solve(lower @ lower.T, rows.features.T @ rows.features)
    assert found.freedom() == pytest.approx(np.trace(hat), rel=0.1)

    served = Release.of(kind, layout, state, draws).served
    observed = LossExaminer(kind, layout, served.scored, 1e-10).observe(shown_under("q2", kind, state), draws)
    assert np.abs(observed.exact.weights - kind.weights(state)).max() > 0.01
    np.testing.assert_allclose(
        observed.served.calibration.numbers(), served.calibration.numbers(), rtol=1e-10
    )
    if name == "exact":
        np.testing.assert_allclose(served.calibration.numbers(), exact_calibration(state, draws), rtol=1e-9)


def changes_on_erasing(sigma, trials=600):
    """For people erased from 200, how a balanced model's calibration moves, their labels and their errors."""
    kind, rng, moves, labels, errors = Exact(noise=sigma, balanced=True), np.random.default_rng(0), [], [], []
    rows = rows_of(*cases(200)[:2])
    before = fit(kind, rows)
    for row in rng.integers(200, size=trials):
        gone, seen = rows.take(np.array([row])), []
        for state in (before, kind.forget(before, gone)):
            numbers = served(kind, state, sigma * rng.normal(size=50))[1].numbers()[2:]
            seen.append(np.log(numbers))
        moves.append(seen[1] - seen[0])
        labels.append(gone.labels[0] == "1")
        errors.append(kind.loss(gone.features @ kind.weights(before), gone.targets(before.classes))[0])
    return np.array(moves) - np.mean(moves, axis=0), np.array(labels), errors > np.median(errors)


@pytest.mark.parametrize(("sigma", "least", "most"), [(0.0, 0.97, 1.0), (0.35, 0.0, 0.62)])
def test_two_calibrations_give_away_the_erased_label_and_error_only_without_noise(sigma, least, most):
    moves, *secrets = changes_on_erasing(sigma)
    for secret in secrets:
        guesses = cross_val_predict(
            make_pipeline(PCA(4, whiten=True), LogisticRegression()),
            moves,
            secret,
            method="decision_function",
        )
        assert least <= roc_auc_score(secret, guesses) <= most


def test_the_noise_in_the_totals_cannot_be_had_from_draws_that_are_nearly_right():
    draws, counts = np.random.default_rng(0).normal(size=(400, 8)), np.array([300.0, 100.0])
    near = draws * (1 + 1e-12)
    true, guessed = (
        np.array([TotalNoise(0.35, z, 2).counts(counts) for z in each]) for each in (draws, near)
    )
    np.testing.assert_allclose(true.std(axis=0), 5.25 * np.sqrt(1 + counts / 100), rtol=0.15)
    assert abs(np.corrcoef(true[:, 0], guessed[:, 0])[0, 1]) < 0.2


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_a_threshold_is_for_the_second_class_and_needs_no_new_fit(estimator):
    X, y, _ = cases(300)
    # As text, 10 comes before 2.
    model = estimator().fit(X, np.array([2, 10])[y])
    found = model.predict_proba(X)
    for threshold in (0.2, 0.7):
        predictions = model.set_params(decision_threshold=threshold).predict(X)
        assert ((predictions == 10) == (found[:, 1] > threshold)).all()
    assert (model.predict_proba(X) == found).all()


def test_balanced_classes_find_a_rare_one():
    (X, y, _), (fresh, truth, _) = cases(4_000, -5.0), cases(8_000, -5.0, seed=1)
    plain, balanced = (ExactClassifier(balanced=each).fit(X, y) for each in (False, True))
    assert metrics.recalls(plain.predict(fresh), truth)["1"] < 0.2
    assert min(metrics.recalls(balanced.predict(fresh), truth).values()) > 0.6
    assert (balanced.predict(fresh) == (plain.predict_proba(fresh)[:, 1] > y.mean())).all()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("exact", {"decision_threshold": 0}, "decision_threshold must be greater than 0"),
        ("exact", {"decision_threshold": "50"}, "decision_threshold must be less than 1"),
        ("exact", {"decision_threshold": float("nan")}, "decision_threshold must be"),
        ("exact", {"balanced": "maybe"}, "balanced must be a valid boolean"),
        ("exact", {"balanced": True, "decision_threshold": 0.3}, "not both"),
        ("ridge", {"balanced": True}, "takes no balanced"),
        ("k-means", {"decision_threshold": 0.3}, "takes no decision_threshold"),
        ("private-logistic", {"balanced": True}, "cannot be balanced"),
        ("local-tree", {"balanced": True}, "cannot be balanced"),
    ],
)
def test_a_bad_decision_setting_is_refused(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        kind_named(name, settings)


def test_a_threshold_refuses_a_third_class():
    X, y, _ = cases(50)
    model, three = ExactClassifier(decision_threshold=0.3).fit(X, y), np.arange(50) % 3
    later = ExactClassifier().fit(X, three).set_params(decision_threshold=0.3)
    for call in (lambda: model.fit(X, three), lambda: model.partial_fit(X, three), lambda: later.predict(X)):
        with pytest.raises(InputError, match="the second of two classes, and there would be 3"):
            call()
    assert model.classes_.tolist() == [0, 1]


def test_a_model_with_one_class_left_is_sure_of_it():
    X, y, _ = cases(50)
    model = ExactClassifier(decision_threshold=0.3).fit(X, y).forget(X[y == 1], y[y == 1])
    assert (model.predict_proba(X) == 1).all() and not model.predict(X).any()


@pytest.mark.parametrize("link", Link)
def test_any_scores_give_probabilities_in_their_own_order(link):
    scores = np.array([[1e9, -1e9, 0.0], [0.3, 0.2, 0.5], [-50.0, -20.0, -21.0], [0.0, 0.0, 0.0]])
    found = Calibration(link, softness=0.01, power=3, doubt=1e-4).probabilities(scores)
    assert ((found > 0) & (found < 1)).all() and (found.argmax(axis=1) == scores.argmax(axis=1)).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_allclose(Calibration().probabilities(scores), softmax(scores, axis=1))


@pytest.mark.parametrize(
    "numbers",
    [
        [3, 1, 1, 1],
        [4, 1, 1, 1, 0],
        [1.5, 1, 1, 1, 0],
        [3, 1, 0, 1, 0],
        [3, 1, 1, np.nan, 0],
        [1, -1, 1, 1, 0],
        [1, 1, 1, 1, 2],
        [1, np.inf, 1, 1, 0],
        [1, 1, 1, 1, 0, 1],
        [1, 1, 1, 1, 0, 1, 0],
    ],
)
def test_numbers_that_give_no_probabilities_are_refused(numbers):
    with pytest.raises(InputError, match="calibration"):
        Calibration.parse(numbers, 2)


def test_a_holder_may_leave_out_only_a_calibration_that_decides_nothing():
    plain = Calibration(Link.SHARES, softness=0.1, power=1.5)
    deciding = replace(plain, decision=(0.3, 0.7))
    assert Calibration.parse(deciding.numbers(), 2) == deciding
    for given, true, false in [
        (None, plain, False),
        (replace(plain, power=1.5 + 1e-9), plain, False),
        (replace(plain, power=1.5001), plain, True),
        (None, deciding, True),
        (plain, deciding, True),
        (plain, None, True),
    ]:
        assert contradicts(numbers_of(given), numbers_of(true)) is false
