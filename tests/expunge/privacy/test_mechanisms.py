import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from expunge.arrays import UNIT
from expunge.features.layout import design
from expunge.models.kind import LEAD_ONLY, Rows
from expunge.models.training import fit
from expunge.privacy.accounting import gaussian_sigma
from expunge.privacy.central import clipping
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.objective import OUTPUT_SHARE, PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.sgd import PrivateSGD
from expunge.privacy.central.starts import COUNT_WEIGHT, PrivateKMeans
from expunge.privacy.kind import unit_rows
from expunge.privacy.moments import PrivateMoments, second_moments
from expunge.privacy.noise import Seeded, drawing_from

pytestmark = pytest.mark.usefixtures("seeded")


def records(count, width=4, subjects=None):
    encoded = np.random.default_rng(0).integers(0, UNIT, (count, width), dtype=np.int16)
    return Rows(design(encoded), np.where(encoded[:, 0] > encoded[:, 1], "b", "a"), subjects)


@pytest.mark.parametrize(("height", "channels"), [(5, 2), (5, 1), (0, 1)])
def test_gradients_are_clipped_for_each_subject_as_plain_autograd_would(height, channels, monkeypatch):
    rows = records(14, 30, np.array([7, 3, 7, 9, 7, 7, 1, 3, 7, 2, 4, 5, 7, 6]))
    kind = PrivateBackbone(height=height, channels=channels)
    network, theta = kind.network(31, 2).double(), kind.initial(31, 2)
    torch.nn.utils.vector_to_parameters(torch.tensor(theta), network.parameters())
    gradients = []
    for subject in np.unique(rows.subjects):
        own = rows.take(rows.subjects == subject)
        loss = clipping.softmax_loss(
            network(torch.tensor(own.features)), torch.tensor(own.targets(("a", "b")))
        )
        gradients.append(
            torch.cat([g.ravel() for g in torch.autograd.grad(loss, network.parameters())]).numpy()
        )
    lengths = np.linalg.norm(gradients, axis=1)
    clip = np.median(lengths)
    # Three rows at a time, so that one subject spans several batches.
    monkeypatch.setattr(clipping, "_ENTRIES", 3 * theta.size)
    found = clipping.clipped_sum(kind.network(31, 2), clipping.softmax_loss, theta, rows, ("a", "b"), clip)
    np.testing.assert_allclose(found, np.minimum(1, clip / lengths) @ gradients, atol=3e-4)


def test_whole_subjects_are_sampled_independently():
    # Each subject has two records, and features that are theirs alone.
    rows, kind = Rows(np.eye(200), np.full(200, "a"), np.arange(200) // 2), PrivateSGD(rate=0.3)
    sent = kind.start(200, ("a", "b"), {})
    seen = np.array([kind.summarise(rows, ("a", "b"), sent)["gradient"][:200] != 0 for _ in range(100)])
    assert (seen[:, ::2] == seen[:, 1::2]).all()
    sizes = seen[:, ::2].sum(axis=1)
    assert sizes.mean() == pytest.approx(30, abs=1.5)
    assert sizes.var() == pytest.approx(21, rel=0.4)


def test_empty_batches_are_noised_and_counted(noised):
    kind = PrivateSGD(rate=0.01, steps=20)
    fit(kind, records(10))
    assert [sigma for _, sigma in noised] == [kind.sigma] * 20
    assert sum(not values.any() for values, _ in noised) > 10


@pytest.mark.parametrize(
    ("kind", "bounds"),
    [
        (PrivateSGD(rate=1, clip=0.5), {"gradient": 0.5}),
        (PrivateBackbone(rate=1), {"gradient": 1}),
        (PrivateLogistic(), {"gradient": 1, "hessian": 0.25}),
        (PrivateMoments(), {"gram": 1, "moments": 1}),
        (PrivateKMeans(), {"sums": np.hypot(1, COUNT_WEIGHT)}),
    ],
)
def test_a_subject_with_many_wild_records_moves_a_sum_by_its_sensitivity_at_most(kind, bounds):
    others, classes = records(20, subjects=np.arange(20)), kind.classes_of("ab")
    both = Rows.stack([others, Rows(np.full((50, 5), 1e6), np.full(50, "a"))])
    both = Rows(both.features, both.labels, np.minimum(np.arange(70), 20))
    sent = kind.start(5, classes, {})
    before, after = (kind.summarise(rows, classes, sent) for rows in (others, both))
    for name, bound in bounds.items():
        assert np.linalg.norm(after[name] - before[name]) <= bound * (1 + 1e-6)
    assert any((after[name] != before[name]).any() for name in bounds)


def test_a_subject_changes_one_teacher_only():
    kind, rows = Pate(teachers=7), records(200, subjects=np.minimum(np.arange(200), 40))
    sent, votes = kind.start(5, ("a", "b"), {"public": rows.features}), []
    for count in (40, 200):
        with drawing_from(Seeded(0)):
            votes.append(kind.summarise(rows.take(np.arange(count)), ("a", "b"), sent)["votes"])
    assert np.abs(votes[0] - votes[1]).max() == 1


def test_objective_perturbation_finds_the_minimum_of_the_tilted_risk():
    kind, rows = PrivateLogistic(), records(60, subjects=np.arange(60) // 3)
    with drawing_from(Seeded(5)):
        tilt = kind.start(5, ("a", "b"), {})[LEAD_ONLY + "tilt"][:, 0]
    with drawing_from(Seeded(5)):
        theta = kind.weights(fit(kind, rows)) @ [-1, 1]
    features = unit_rows(rows.features)
    gradient = features.T @ (expit(features @ theta) - (rows.labels == "b")) / 3
    np.testing.assert_allclose(gradient + kind.calibration(2)[0] * theta, -tilt, atol=1e-3)


@pytest.mark.parametrize("epsilon", [0.01, 1, 50])
def test_objective_perturbation_spends_its_epsilon_and_no_more(epsilon):
    """The worst ratio of θ's densities with and without one subject, from first principles."""
    penalty, scale = PrivateLogistic(epsilon=epsilon).calibration(2)
    theta = np.linspace(-40, 40, 8_001)
    p = expit(theta)
    ratio = (np.abs(penalty * theta) - np.abs(penalty * theta + p - 1)) / scale + np.log1p(
        p * (1 - p) / penalty
    )
    assert 0.85 * epsilon < np.abs(ratio).max() <= (1 - OUTPUT_SHARE) * epsilon * (1 + 1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("epsilon", "error"), [(1e7, 0.01), (1_000, 0.5)])
def test_a_huge_epsilon_gives_nearly_the_plain_model(classes, epsilon, error):
    rows = records(600)
    rows = Rows(rows.features, np.where((rows.features[:, 2] > 0.7) & (classes == 3), "c", rows.labels))
    features = unit_rows(rows.features)
    logistic = LogisticRegression(fit_intercept=False, tol=1e-10).fit(features, rows.labels).coef_.T
    ridge = Ridge(fit_intercept=False).fit(features, rows.targets(sorted(set(rows.labels)))).coef_.T
    for kind, plain in (
        (PrivateLogistic(epsilon=epsilon), logistic * [-0.5, 0.5] if classes == 2 else logistic),
        (PrivateMoments(epsilon=epsilon), ridge),
    ):
        np.testing.assert_allclose(kind.weights(fit(kind, rows)), plain, atol=error)


@pytest.mark.parametrize("bounds", [(0, 100), (-5, -1), ([0, -5], [100, -1])])
def test_the_noise_on_moments_matches_the_true_sensitivity(bounds, noised):
    low, high = (np.broadcast_to(edge, 2) for edge in bounds)
    for share in ([0, 0], [1, 1], [0, 1], [0.5, 0.5], [0.2, 0.9], [-9, 9]):
        second_moments([low + share * (high - low)], bounds=bounds, epsilon=1, delta=1e-5)
    sensitivity = max(np.linalg.norm(values) for values, _ in noised)
    assert [sigma for _, sigma in noised] == pytest.approx([sensitivity * gaussian_sigma(1, 1e-5)] * 6)


def test_moments_come_back_in_the_datas_own_units():
    values = np.random.default_rng(0).uniform([0, -5], [100, -1], (500, 2))
    found = second_moments(values, bounds=([0, -5], [100, -1]), epsilon=1e7, delta=1e-5)
    assert found.count == pytest.approx(500, rel=1e-4)
    np.testing.assert_allclose(found.first, values.sum(axis=0), rtol=1e-4)
    np.testing.assert_allclose(found.second, values.T @ values, rtol=1e-4)


@pytest.mark.parametrize(("height", "channels", "width"), [(28, 1, 784), (3, 3, 45), (1, 1, 1), (0, 1, 20)])
def test_a_record_is_lifted_alike_alone_or_in_a_batch(height, channels, width):
    kind = PrivateBackbone(height=height, channels=channels)
    features = records(150, width + 1).features[:, 1:]
    frozen = kind.keep(kind.initial(width + 1, 2), width + 1)
    lifted = kind.lift(frozen, features)
    assert lifted.shape == (150, kind.curvature_size(width + 1, 2))
    assert kind.lift(frozen, features[:0]).shape == (0, lifted.shape[1])
    assert np.isin(lifted * UNIT, np.arange(UNIT + 1)).all()
    assert all((kind.lift(frozen, features[[i]]) == lifted[i]).all() for i in range(0, 150, 5))
