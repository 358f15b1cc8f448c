"""The network kind as the services use it, against torch's own derivatives and real retraining."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.datasets import load_digits
from torch import nn

from expunge.errors import InputError, Reason
from expunge.models.kind import Rows
from expunge.models.training import add_up, fit, train
from expunge.networks.curvature import apply_power
from expunge.networks.factors import kronecker_factors
from expunge.networks.function import Function
from expunge.networks.kind import Network
from expunge.networks.layers import as_given, build

DIGITS = load_digits(n_class=3)
FEATURES = np.hstack([DIGITS.data / 16, np.ones((len(DIGITS.data), 1))])
CURVATURES = pytest.mark.parametrize("up_to", [1024, 0], ids=["full", "kronecker"])


def rows(which):
    return Rows(FEATURES[which], DIGITS.target[which].astype(str))


def cnn():
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3, 2), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten()]
    module = nn.Sequential(*layers, nn.Linear(18, 3))
    module(torch.rand(20, 1, 8, 8))
    return module


def assert_same(a, b, tolerance=1e-9):
    assert a.keys() == b.keys()
    for name in a.keys() - {"displacement"}:
        np.testing.assert_allclose(a[name], b[name], atol=tolerance, err_msg=name)


def test_importing_the_kind_does_not_import_torch():
    code = "import sys, expunge.networks.kind; sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((1, 8, 8), lambda: [cnn(), nn.LogSoftmax(dim=1)]),
        (
            (2, 8, 8),
            lambda: [
                nn.Conv2d(2, 4, 3, padding="same", groups=2, bias=False),
                nn.GroupNorm(2, 4),
                nn.LeakyReLU(0.3),
                nn.MaxPool2d(2, padding=1),
                nn.AvgPool2d(2, 1),
                nn.AdaptiveAvgPool2d(2),
                nn.Flatten(),
                nn.LayerNorm(16),
                nn.Linear(16, 3),
            ],
        ),
        ((2, 9), lambda: [nn.Conv1d(2, 3, 2, dilation=2), nn.ELU(0.5), nn.GELU(), nn.SiLU(), nn.Flatten()]),
        ((5,), lambda: [nn.Linear(5, 4), nn.BatchNorm1d(4, affine=False), nn.Sigmoid(), nn.Softplus(2)]),
    ],
)
def test_a_described_network_scores_as_the_module_does(shape, layers):
    module, inputs = nn.Sequential(*layers()), torch.rand(5, *shape, dtype=torch.float64)
    given = as_given(module, shape)
    expected = module.double().eval()(inputs).detach()
    np.testing.assert_allclose(build(given).scores(given["theta"], inputs.numpy()), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (nn.PReLU(), "cannot run a PReLU"),
        (nn.GELU("tanh"), "cannot follow"),
        (nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"), "cannot follow"),
        (nn.BatchNorm2d(1, track_running_stats=False), "rest of the batch"),
        (nn.Linear(3, 3), "cannot score"),
    ],
)
def test_what_a_service_would_compute_differently_is_refused(layer, cause):
    with pytest.raises(InputError, match=cause):
        as_given(nn.Sequential(layer, nn.Flatten(), nn.Linear(64, 3)), (1, 8, 8))


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("architecture", (0, 0), 99, "does not describe"),
        ("architecture", (0, 2), np.nan, "does not describe"),
        ("architecture", (0, 2), 1e9, "weights"),
        ("architecture", (0, 7), 1e6, "activations"),
        ("input_shape", 0, 2, "does not describe"),
        ("theta", 0, np.inf, "finite weights"),
    ],
)
def test_a_damaged_or_huge_description_is_refused(name, place, value, cause):
    given = as_given(cnn(), (1, 8, 8))
    given[name][place] = value
    with pytest.raises(InputError, match=cause):
        fit(Network(), rows(slice(9)), given)


def test_a_network_must_fit_the_records_and_the_limit():
    with pytest.raises(InputError, match="2 classes"):
        fit(Network(), rows(slice(2)), as_given(cnn(), (1, 8, 8)))
    with pytest.raises(InputError, match="too large"):
        fit(Network(), rows(slice(9)), as_given(nn.Sequential(nn.Linear(64, 5000), nn.Linear(5000, 3)), [64]))
    assert Network().classes_of(["10", "2", "1"]) == ("1", "2", "10")


def test_the_hessian_is_the_slope_of_the_gradient():
    function = Function(
        nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3)), (1, 8, 8)
    )
    theta, data = function.own_theta(), (FEATURES[:9, :-1], np.eye(3)[DIGITS.target[:9]])
    move = np.random.default_rng(0).standard_normal(len(theta)) * 1e-6
    above, below = (function.loss_and_gradient(theta + sign * move, *data)[1] for sign in (1, -1))
    np.testing.assert_allclose(function.hessian(theta, *data) @ move, (above - below) / 2, atol=1e-13)


@pytest.mark.parametrize("layer", [nn.Linear(64, 3), nn.Conv2d(1, 3, 8), nn.Conv2d(1, 3, 8, bias=False)])
def test_kronecker_factors_are_exact_for_copies_of_one_record(layer):
    shape = (64,) if isinstance(layer, nn.Linear) else (1, 8, 8)
    function = Function(nn.Sequential(layer, nn.Flatten()), shape)
    theta, inputs = function.own_theta(), FEATURES[[0, 0], :-1]
    factors = kronecker_factors(function, theta, inputs) | {"counts": np.array([2.0])}
    hessian = function.hessian(theta, inputs, np.eye(3)[[0, 0]]) + 0.5 * np.eye(len(theta))
    np.testing.assert_allclose(apply_power(factors, 0.5, -1, hessian), np.eye(len(theta)), atol=1e-10)


def test_convolution_factors_and_the_diagonal_match_their_definitions():
    module = cnn().double().eval()
    function, images = Function(module, (1, 8, 8)), torch.tensor(FEATURES[:4, :-1]).reshape(4, 1, 8, 8)
    factors = kronecker_factors(function, function.own_theta(), images.numpy())
    patches = nn.functional.unfold(images, 3, stride=2).transpose(1, 2).reshape(-1, 9)
    np.testing.assert_allclose(factors["inputs_0"][:9, :9], patches.T @ patches / 9)
    outputs, diagonal = 0, 0
    for image in images[:, None]:
        p = module(image).softmax(dim=1)[0].detach()
        curvature = torch.diag(p) - torch.outer(p, p)
        jacobian = torch.autograd.functional.jacobian(module[1:], module[0](image)).reshape(3, 2, 9)
        outputs += torch.einsum("ait,ab,bjt->ij", jacobian, curvature, jacobian)
        slopes = torch.stack(
            [
                torch.cat(torch.autograd.grad(s, module[1].parameters(), retain_graph=True))
                for s in module(image)[0]
            ]
        )
        diagonal += (slopes.T @ curvature @ slopes).diagonal()
    np.testing.assert_allclose(factors["outputs_0"], outputs)
    np.testing.assert_allclose(factors["diagonal"], diagonal)


@CURVATURES
def test_uneven_sites_give_the_state_that_the_seal_rebuilds(up_to):
    kind, classes = Network(full_hessian_up_to=up_to, hidden=3, rounds=25), ("0", "1", "2")
    sites = [rows(slice(1)), rows(slice(0)), rows(slice(1, 100))]
    state = train(kind, 65, classes, {}, lambda sent: add_up(kind.summarise(s, classes, sent) for s in sites))
    assert_same(state.arrays, fit(kind, rows(slice(100)), kind.attested(state)).arrays)
    assert_same(state.arrays, fit(kind, rows(slice(100))).arrays, 1e-5)
    assert set(kind.frozen(state)) == {"architecture", "input_shape"}
    assert kind.drift(state) < 1e-6 < np.abs(state.arrays["displacement"]).max()
    scores = kind.scores(kind.frozen(state), kind.weights(state), FEATURES[100:])
    assert (scores.argmax(axis=1) == DIGITS.target[100:]).mean() > 0.9


@CURVATURES
def test_an_erasure_is_as_expected_and_takes_the_subjects_curvature_out(up_to):
    kind, given = Network(full_hessian_up_to=up_to), as_given(cnn(), (1, 8, 8))
    state = fit(kind, rows(slice(60)), given)
    kept = copy.deepcopy(state.arrays)
    after = kind.forget(state, rows(slice(3)))
    expected = kind.expect(state, [rows(slice(1)), rows(slice(1, 3))], np.zeros((3, 3)))
    assert_same(state.arrays, kept, 0)
    assert_same(after.arrays, expected.state.arrays)
    assert np.abs(expected.updates).max() > 1e-3
    moved = kind.weights(state) @ expected.carry + expected.updates.sum(axis=0)
    np.testing.assert_allclose(kind.weights(after), moved, atol=1e-12)
    assert_same(after.arrays | {"theta": given["theta"]}, fit(kind, rows(slice(3, 60)), given).arrays)


@pytest.mark.parametrize(("up_to", "most_left"), [(1024, 0.1), (0, 0.7)])
def test_a_step_moves_toward_real_retraining(up_to, most_left):
    kind, everyone = Network(full_hessian_up_to=up_to, hidden=3, rounds=200), rows(slice(150))
    state = fit(kind, everyone)
    function, start = kind.function(state.arrays), state.arrays["theta"]

    def risk(theta):
        loss, gradient = function.loss_and_gradient(
            theta, FEATURES[1:150, :-1], np.eye(3)[DIGITS.target[1:150]]
        )
        return loss + 0.5 * theta @ theta, gradient + theta

    retrained = minimize(risk, start, jac=True, method="L-BFGS-B", options={"gtol": 1e-7, "ftol": 0}).x
    erased = kind.forget(state, rows(slice(1))).arrays["theta"]
    assert np.linalg.norm(erased - retrained) < most_left * np.linalg.norm(start - retrained)


def test_drift_or_the_last_of_a_class_retires_the_network():
    kind = Network(full_hessian_up_to=0, hidden=4, rounds=40)
    state = fit(kind, rows(slice(300)))
    assert not kind.must_retire(kind.forget(state, rows(slice(1))))
    assert kind.must_retire(kind.forget(state, rows(slice(250))))
    gone = kind.expect(state, [rows(np.flatnonzero(DIGITS.target[:300] == 1))], np.zeros(0))
    assert kind.must_retire(gone.state) and not gone.carry.any()
    assert not any(a.any() for name, a in gone.state.arrays.items() if name not in kind.frozen(state))
    with pytest.raises(InputError) as refusal:
        kind.forget(state, rows(slice(400)))
    assert refusal.value.reason is Reason.RECORDS_MISMATCH


def test_the_steps_that_move_their_own_scores_furthest_end_furthest_from_retraining_and_are_refused():
    rng = np.random.default_rng(0)
    features = np.hstack([rng.random((60, 20)) < 0.5, np.ones((60, 1))])
    labels = np.where(features[:, 0] + features[:, 1] + rng.normal(0, 0.5, 60) > 1, "yes", "no")
    kind = Network(hidden=3, rounds=50, drift_budget=100)
    state, gaps = fit(kind, Rows(features, labels)), {True: [], False: []}

    def chances(of, place):
        return softmax(kind.scores(kind.frozen(of), kind.weights(of), features[[place]]))

    for place in range(8):
        own, others = (Rows(features[k], labels[k]) for k in ([place], np.arange(60) != place))
        after = kind.forget(state, own)
        stepped = replace(kind, move_budget=np.inf).forget(state, own)
        gaps[kind.must_retire(after)].append(
            np.abs(chances(stepped, place) - chances(fit(kind, others), place)).max()
        )
        if kind.must_retire(after):
            assert not any(
                array.any() for name, array in after.arrays.items() if name not in kind.frozen(state)
            )
    assert np.mean(gaps[True]) > 2 * np.mean(gaps[False])
