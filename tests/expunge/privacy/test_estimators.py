import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss

from expunge.errors import InputError
from expunge.models.summation.newton import NewtonStep
from expunge.models.training import fit
from expunge.privacy import estimators as private
from expunge.privacy.central.objective import PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.starts import PrivateNewton
from expunge.privacy.local.kind import LocalTree
from expunge.privacy.noise import Seeded, drawing_from
from expunge_sim.bench.accuracy.kinds import majority, prepared
from real_data import require

CENTRES = [[20, -4], [80, -2]]
X, y = make_blobs(2_000, centers=np.divide(CENTRES, [25, 1]), cluster_std=0.2, random_state=0)
X, y = X * [25, 1], y * 8 + 2
BOUNDS = ([0, -5], [100, -1])
PUBLIC = {"classes": [10, 2, 7], "bounds": BOUNDS, "epsilon": 8}
WHOLLY = [
    private.PrivateLogisticClassifier(**PUBLIC),
    private.PrivateMomentsClassifier(**PUBLIC),
    private.PrivateSGDClassifier(**PUBLIC, rate=1, steps=30),
    private.PateClassifier(**PUBLIC, public=X[:50]),
]


@pytest.mark.parametrize("model", WHOLLY, ids=lambda model: model.kind.name)
def test_a_wholly_private_estimator_holds_only_noisy_weights(model):
    model = clone(model).set_params(random_state=0).fit(X, y)
    assert model.score(X, y) > 0.97
    weights = model.state_.arrays["weights"].copy()
    model.forget(X[y == 2], y[y == 2])
    # Nobody has class 7, and nobody is left in class 2. The model shows neither fact.
    assert model.classes_.tolist() == [2, 7, 10]
    assert list(model.state_.arrays) == ["weights"]
    assert (model.state_.arrays["weights"] == weights).all()


def test_noise_repeats_only_with_a_seed():
    def probabilities(seed):
        return clone(WHOLLY[0]).set_params(random_state=seed).fit(X, y).predict_proba(X[:3]).tolist()

    assert probabilities(1) == probabilities(1)
    assert probabilities(None) != probabilities(None)


def test_only_secure_noise_has_an_epsilon():
    model = clone(WHOLLY[0])
    assert model.fit(X, y).privacy_ == (8, 0)
    with drawing_from(Seeded(0)):
        assert model.fit(X, y).privacy_ is None
    assert model.set_params(random_state=0).fit(X, y).privacy_ is None
    bagged = BaggingClassifier(clone(WHOLLY[0]).set_params(classes=[0, 1]), n_estimators=2).fit(X, y)
    assert [each.privacy_ for each in bagged.estimators_] == [None, None]


def test_a_public_class_stays_when_its_last_member_is_forgotten():
    labels = np.where(np.arange(len(y)) == 0, 7, y)
    model = private.PrivateNewtonClassifier(**PUBLIC, rate=1, steps=2).fit(X, labels)
    assert model.forget(X[:1], labels[:1]).classes_.tolist() == [2, 7, 10]
    assert model.predict_proba(X[:1]).shape == (1, 3)


def test_repeating_a_subjects_rows_gives_them_no_more_weight():
    model = clone(WHOLLY[0]).set_params(random_state=0)
    once = model.fit(X, y).decision_function(X)
    thrice = model.fit(np.tile(X, (3, 1)), np.tile(y, 3), subjects=[f"s{i}" for i in range(2_000)] * 3)
    np.testing.assert_allclose(thrice.decision_function(X), once, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "subjects", "cause"),
    [
        ({"bounds": (1, 1)}, None, "bounds"),
        ({"bounds": ([0, 0, 0], 1)}, None, "bounds"),
        ({"bounds": None}, None, "bounds"),
        ({"classes": None}, None, "classes"),
        ({"classes": [2, 3]}, None, "not a class"),
        ({}, [1, 2], "subjects"),
    ],
)
def test_bad_input_is_named(settings, subjects, cause):
    with pytest.raises(InputError, match=cause):
        clone(WHOLLY[0]).set_params(**settings).fit(X, y, subjects)


def test_private_centres_find_the_clusters_and_the_step_forgets():
    model = private.PrivateOneStepKMeans(bounds=BOUNDS, clusters=2, random_state=0).fit(X)
    model.forget(X[100:])
    means = [X[:100][y[:100] == label].mean(axis=0) for label in (2, 10)]
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), means, rtol=1e-3)


def test_a_private_start_gives_better_log_odds_than_none():
    settings = {
        "classes": [2, 10],
        "bounds": BOUNDS,
        "rate": 1,
        "steps": 30,
        "learning_rate": 0.5,
        "random_state": 0,
    }
    started, blind = (private.PrivateNewtonClassifier(**settings, epsilon=e).fit(X, y) for e in (3, 1e-3))
    # With no start, the probabilities are those of least squares, so its scores are compared instead.
    assert log_loss(y, started.predict_proba(X)) < 0.6 * log_loss(y, expit(blind.decision_function(X) / 2))


def test_a_convolutional_backbone_reads_digits_and_its_head_forgets():
    images, digits = load_digits(return_X_y=True)
    model = private.PrivateBackboneClassifier(
        classes=range(10), bounds=(0, 16), height=8, rate=1, steps=2, random_state=0
    ).fit(images[:300], digits[:300])
    assert model.score(images[300:600], digits[300:600]) > 0.8
    nines = digits[:300] == 9
    assert 9 not in model.forget(images[:300][nines], digits[:300][nines]).predict(images[300:600])


@pytest.mark.usefixtures("seeded")
def test_accuracy_on_adult():
    data = require("data/adult.csv").parent

    def accuracy(kind):
        split, given = prepared(data, kind)
        return split.quality(kind, fit(kind, split.rows(kind), given))

    assert accuracy(PrivateLogistic(epsilon=1)) >= 0.82
    assert accuracy(Pate(epsilon=3)) > majority(data)
    assert accuracy(LocalTree(epsilon=4)) > majority(data)
    assert accuracy(PrivateNewton(epsilon=1)) > accuracy(NewtonStep()) - 0.005
