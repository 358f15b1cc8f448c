"""The law of each kind's release, against formulas and refits that share no code with it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import expit, softmax
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from expunge import models
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.capabilities import given_for
from expunge.models.catalogue import KINDS, kind_class, kind_named
from expunge.models.kind import Rows, State
from expunge.models.predictor import Release
from expunge.models.releases import NeverChanges, Noisy
from expunge.models.training import fit
from expunge.privacy.reports import randomise

LAYOUT = Layout((Block(Shape.CHOICE, 3), Block(Shape.DENSE, 3)))
EMPTY = State((), {})


def records(classes=3, count=90, layout=LAYOUT):
    rng = np.random.default_rng(classes)
    return Rows(design(layout.synthesise(count, rng)), rng.integers(classes, size=count).astype(str))


def trained(name, rows, layout=LAYOUT, given=None, **settings):
    kind = kind_named(name, settings)
    return kind, fit(kind, rows, given_for(kind, layout) | (given or {}))


def covariance(kind, state):
    """Of the weights' columns end to end, for standard draws."""
    exact = kind.weights(state)
    terms = np.array([(kind.release(state, z) - exact).T.ravel() for z in np.eye(kind.draw_count(state))])
    return terms.T @ terms


def inverse(features, weights, l2=2):
    return np.linalg.inv(features.T @ (features * np.c_[weights]) + l2 * np.eye(features.shape[1]))


def standard(kind, state, seed=0):
    return np.random.default_rng(seed).standard_normal(kind.draw_count(state))


@pytest.mark.parametrize("name", KINDS)
def test_a_built_in_kind_has_noise_unless_no_erasure_changes_it(name):
    kind = kind_class(name)
    assert issubclass(kind, Noisy) != issubclass(kind, NeverChanges)
    assert issubclass(kind, NeverChanges) == (
        name in ("private-logistic", "private-moments", "private-sgd", "pate")
    )


@pytest.mark.parametrize(("name", "columns"), [("ls-svm", 3), ("ridge", 1)])
def test_squared_loss_has_the_inverse_hessian_in_each_column(name, columns):
    rows = records()
    wanted = np.kron(np.eye(columns), inverse(rows.features, np.ones(90)))
    np.testing.assert_allclose(covariance(*trained(name, rows, l2=2)), wanted, atol=1e-10)


def test_an_ls_svm_is_served_as_the_exact_kind_is_on_its_own_scale():
    (exact, one), (svm, other) = (trained(name, records()) for name in ("exact", "ls-svm"))
    draws = standard(exact, one)
    small, large = (k.release(s, k.draw_size(s, None) * draws) for k, s in ((exact, one), (svm, other)))
    np.testing.assert_allclose(np.diff(large), 2 * np.diff(small), atol=1e-10)


def test_a_newton_step_has_each_class_s_inverse_hessian():
    rows, start = records(), np.random.default_rng(0).standard_normal((7, 3))
    p = expit(rows.features @ start)
    wanted = block_diag(*(inverse(rows.features, w) for w in (p * (1 - p)).T))
    found = covariance(*trained("newton-logistic", rows, given={"start": start}, l2=2))
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_two_logistic_classes_share_one_column_s_noise():
    kind, state = trained("logistic", rows := records(2), l2=2)
    p = softmax(rows.features @ kind.weights(state), axis=1)
    wanted = np.kron([[0.25, -0.25], [-0.25, 0.25]], inverse(rows.features, p.prod(axis=1)))
    np.testing.assert_allclose(covariance(kind, state), wanted, atol=1e-8)


def test_a_softmax_has_its_inverse_hessian_less_what_the_columns_share():
    kind, state = trained("logistic", rows := records(), l2=2)
    chances = softmax(rows.features @ kind.weights(state), axis=1)
    pairs = zip(chances, rows.features, strict=True)
    hessian = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in pairs) + 2 * np.eye(21)
    wanted = np.linalg.inv(hessian) - np.kron(np.full((3, 3), 1 / 3), np.eye(7) / 2)
    np.testing.assert_allclose(covariance(kind, state), wanted, atol=1e-8)


def test_an_svm_has_each_class_s_inverse_hessian():
    kind, state = trained("svm", rows := records(), l2=2)
    short = expit((1 - (2 * rows.targets(state.classes) - 1) * (rows.features @ kind.weights(state))) / 0.5)
    wanted = block_diag(*(inverse(rows.features, w) for w in (short * (1 - short) / 0.5).T))
    np.testing.assert_allclose(covariance(kind, state), wanted, atol=1e-8)


@pytest.mark.parametrize("name", ["logistic", "svm"])
@pytest.mark.parametrize("left", [["1", "2"], ["2"], []])
def test_a_convex_model_that_loses_classes_still_has_a_release(name, left):
    kind, state = trained(name, rows := records(), l2=30, drift_budget=100)
    state = kind.forget(state, rows.take(~np.isin(rows.labels, left)))
    release = kind.release(state, standard(kind, state))
    assert release.shape == (7, len(left)) and np.isfinite(release).all()
    assert (release != kind.weights(state)).any() == (len(left) == 2)


@pytest.mark.parametrize("full_hessian_up_to", [0, 1_024])
def test_a_network_s_noise_follows_the_records_curvature(full_hessian_up_to):
    settings = {"l2": 2, "hidden": 2, "rounds": 40, "full_hessian_up_to": full_hessian_up_to}
    kind, state = trained("network", records(), **settings)
    arrays = state.arrays
    if "hessian" not in arrays:
        blocks = (np.kron(arrays[f"outputs_{i}"], arrays[f"inputs_{i}"]) / 90 for i in range(2))
        arrays = {"hessian": block_diag(*blocks)}
    values, basis = np.linalg.eigh(arrays["hessian"])
    # The damping of negative eigenvalues has its own tests.
    values, basis = values[values > -1e-9], basis[:, values > -1e-9]
    wanted = np.diag((values + 0.1) / (values + 2) ** 2)
    np.testing.assert_allclose(basis.T @ covariance(kind, state) @ basis, wanted, atol=1e-8)


def noisy_counts(rows, variances, draws):
    """Each feature's count in each class, and each class's, with the noise that the manual gives."""
    targets = rows.targets(sorted(set(rows.labels)))
    seen, counts = rows.features[:, :-1].T @ targets, targets.sum(axis=0)
    noisy = seen + np.sqrt(variances(seen, counts) + 4) * draws[: -len(counts)].reshape(seen.shape)
    return noisy.clip(0), (counts + 2 * draws[-len(counts) :]).clip(1)


def test_naive_bayes_is_served_as_if_fitted_on_noisy_counts():
    kind, state = trained("naive-bayes", rows := records(), alpha=0.5, scale=4)
    words, draws = replace(rows, features=rows.features * 4), 3 * standard(kind, state)
    seen, counts = noisy_counts(words, lambda seen, _: seen, draws)
    refit = MultinomialNB(alpha=0.5, class_prior=counts / counts.sum()).fit(seen.T, [0, 1, 2])
    wanted = refit.predict_joint_log_proba(words.features[:, :-1])
    np.testing.assert_allclose(rows.features @ kind.release(state, draws), wanted)


def test_categorical_bayes_is_served_as_if_fitted_on_noisy_counts():
    rows = replace(records(), features=records().features.round())
    kind, state = trained("categorical-bayes", rows, given={"sizes": np.ones(6)})
    draws = 3 * standard(kind, state)
    seen, counts = noisy_counts(rows, lambda seen, counts: seen * (1 - seen / counts), draws)
    shares = (seen / counts).clip(0, 1).T
    refit = BernoulliNB(binarize=None).fit(shares, [0, 1, 2], sample_weight=counts)
    wanted = refit.predict_joint_log_proba(rows.features[:, :-1])
    np.testing.assert_allclose(rows.features @ kind.release(state, draws), wanted)


def test_gaussian_bayes_serves_means_with_their_sampling_error():
    kind, state = trained("gaussian-bayes", rows := records(count=900))
    releases = np.array([kind.release(state, 0.01 * standard(kind, state, seed)) for seed in range(1_000)])
    means, features = releases[:, 6:12, 0] / (-2 * releases[:, :6, 0]), rows.features[:, :-1]
    own = features[rows.labels == "0"]
    variance = len(own) * (own.var(axis=0) + 0.1 * features.var(axis=0).max()) + 4 + 4 * own.mean(axis=0) ** 2
    np.testing.assert_allclose(means.mean(axis=0), own.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(means.std(axis=0), 0.01 * np.sqrt(variance) / len(own), rtol=0.1)


def test_k_means_serves_the_means_of_noisy_sums():
    kind, state = trained("k-means", rows := records(), clusters=2)
    points, draws = rows.features[:, :-1], standard(kind, state)
    nearest = np.linalg.norm(points[:, None] - state.arrays["centres"], axis=2).argmin(axis=1)
    whole = points.mean(axis=0) @ (1 - points.mean(axis=0))
    sums, counts = noisy_counts(
        Rows(rows.features, nearest.astype(str)), lambda s, n: s - s * s / n + whole, draws
    )
    centres = (sums / counts.round()).clip(0, 1)
    np.testing.assert_allclose(
        kind.release(state, draws), np.vstack([centres, -(centres**2).sum(axis=0) / 2])
    )


def test_a_local_tree_is_grown_from_noisy_tallies():
    rng, kind = np.random.default_rng(0), kind_named("local-tree", {})
    encoded, labels = LAYOUT.synthesise(60, rng), rng.choice(list("ab"), 60)
    reports, labels = randomise(LAYOUT, encoded, labels, list("ab"), kind.epsilon, subjects=range(60))
    state = fit(kind, Rows(design(reports), labels), given_for(kind, LAYOUT))
    tallies, draws = state.arrays["tallies"], standard(kind, state)
    served = Release.of(kind, LAYOUT, state, draws).served
    wanted = (tallies + np.sqrt(tallies + 4) * draws.reshape(tallies.shape)).clip(0)
    np.testing.assert_allclose(served.weights, wanted)
    assert (served.scores(encoded) >= 0).all() and np.allclose(served.scores(encoded).sum(axis=1), 1)


@pytest.mark.parametrize("name", ["naive-bayes", "categorical-bayes", "gaussian-bayes", "k-means"])
@pytest.mark.parametrize("size", [1, 1_000])
def test_lone_members_empty_clusters_and_unused_features_are_served_finite(name, size):
    rows = Rows(np.c_[np.eye(3), np.zeros((3, 3)), np.ones(3)], np.array(list("abc")))
    kind, state = trained(name, rows)
    releases = np.array([kind.release(state, size * standard(kind, state, seed)) for seed in range(50)])
    assert np.isfinite(releases).all()
    if name == "k-means":
        assert releases[:, :-1].min() >= 0 and releases[:, :-1].max() <= 1
    empty = kind.forget(state, rows)
    assert kind.draw_count(empty) == 0 == kind.release(empty, np.zeros(0)).size


@pytest.mark.parametrize(
    "name", ["exact", "ls-svm", "ridge", "newton-logistic", "logistic", "svm", "network"]
)
@pytest.mark.parametrize("classes", [2, 3])
def test_no_part_of_an_erasure_s_change_is_free_of_noise(name, classes):
    rows, settings = (
        records(classes),
        {"hidden": 2, "rounds": 40, "move_budget": 99} if name == "network" else {},
    )
    kind, state = trained(name, rows, **settings)
    change = (kind.weights(kind.forget(state, rows.take(np.array([0])))) - kind.weights(state)).T.ravel()
    values, basis = np.linalg.eigh(covariance(kind, state))
    assert np.linalg.norm(change @ basis[:, values < 1e-9]) < 1e-10 * np.linalg.norm(change)


@pytest.mark.parametrize(
    ("name", "settings", "head"),
    [
        ("private-newton-logistic", {"steps": 2, "rate": 1}, "newton-logistic"),
        ("private-k-means", {}, "k-means"),
        ("private-backbone", {"steps": 2, "rate": 1}, "exact"),
    ],
)
def test_a_private_kind_s_exact_part_is_served_as_that_kind_is(name, settings, head):
    kind, state = trained(name, rows := records(), noise=0.7, **settings)
    plain, draws = kind_named(head, {"noise": 0.7}), standard(kind, state)
    assert kind.draw_size(EMPTY, None) == plain.draw_size(EMPTY, None)
    np.testing.assert_allclose(kind.release(state, draws), plain.release(state, draws))
    assert kind.draw_count(kind.forget(state, rows)) == 0


def test_ridge_noise_is_in_proportion_to_its_spread():
    assert kind_named("ridge", {"spread": 200, "noise": 0.5}).draw_size(EMPTY, None) == 100


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_ridge_without_a_spread_goes_by_its_predictions(unit):
    features = records().features
    kind, state = trained("ridge", Rows(features, (unit * (7 + features[:, 4] * 5)).astype(str)), noise=1)
    weights, shown = (
        kind.weights(state),
        State(state.classes, {n: state.arrays[n] for n in ("gram", "counts")}),
    )
    size, fitted = kind.draw_size(shown, weights), (features @ weights).std()
    assert fitted <= size < 2 * fitted and np.log2(size) % 1 == 0
    assert kind.draw_size(EMPTY, None) == 0 == kind.draw_size(shown, 0 * weights)


@pytest.mark.parametrize("name", [name for name in models.__all__ if not name.lower().startswith("adopt")])
def test_an_estimator_has_no_noise(name):
    rows = records()
    X, y = rows.features[:, :-1].round(), rows.labels.astype(int)
    one, other = (getattr(models, name)().fit(X, y) for _ in range(2))
    assert "noise" not in one.get_params()
    np.testing.assert_allclose(one.model_.weights, other.model_.weights)
    np.testing.assert_allclose(one.model_.weights, one.model_.kind.weights(one.state_), atol=1e-10)
