"""The layers and number types that a caller's module may have, against retraining by torch itself."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

from expunge.errors import InputError
from expunge.models.kind import Rows
from expunge.networks import AdoptedNetwork, as_given
from expunge.networks.own_function import OwnFunction
from expunge.privacy.central import clipping
from expunge.privacy.central.backbone_networks import Backbone

RNG = np.random.default_rng(0)
Y = torch.arange(120) % 2
X = torch.tensor(RNG.normal(size=(120, 2, 2))) + 0.5 * Y[:, None, None]
IDS = torch.tensor(RNG.integers(0, 4, (120, 2))) + Y[:, None]


class Net(nn.Module):
    """Layers by name, and a function of the module and the batch."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, batch):
        return self.run(self, batch)


def recurrent(cell, units=1):
    layers = {"cell": cell(2, units, batch_first=True), "head": nn.Linear(units, 2)}
    return Net(lambda net, x: net.head(net.cell(x)[0][:, -1]), **layers)


def embedding(**settings):
    return nn.Sequential(nn.Embedding(5, 2, **settings), nn.Flatten(), nn.Linear(4, 2))


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))


def frozen(module, layer):
    module.get_submodule(layer).requires_grad_(False)
    return module


def trained(module, inputs, labels):
    weights = [p for p in module.parameters() if p.requires_grad]
    optimiser = torch.optim.LBFGS(
        weights, max_iter=500, history_size=10, tolerance_change=1e-12, line_search_fn="strong_wolfe"
    )

    def risk():
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(module(inputs), labels, reduction="sum")
        (loss := loss + sum(p.square().sum() for p in weights) / 2).backward()
        return loss

    optimiser.step(risk)
    return module


@contextmanager
def default_type(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "inputs", "up_to", "most_left"),
    [
        pytest.param(lambda: recurrent(nn.LSTM), X, 0, 0.2, id="lstm"),
        pytest.param(lambda: recurrent(nn.GRU), X, 0, 0.2, id="gru"),
        pytest.param(embedding, IDS, 1024, 0.2, id="embedding"),
        pytest.param(lambda: frozen(embedding(), "0"), IDS, 1024, 0.05, id="frozen-embedding"),
        pytest.param(lambda: frozen(perceptron(), "1"), X, 1024, 0.05, id="frozen"),
        pytest.param(lambda: frozen(perceptron(), "1"), X, 0, 0.5, id="frozen-kronecker"),
    ],
)
def test_an_erasure_ends_near_retraining_and_moves_no_frozen_weight(make, inputs, up_to, most_left):
    module = trained(make().double(), inputs, Y)
    kept, before = copy.deepcopy(module.state_dict()), module(inputs).detach()
    retrained = trained(copy.deepcopy(module), inputs[1:], Y[1:])(inputs).detach()
    adopted = AdoptedNetwork(module, inputs, Y, full_hessian_up_to=up_to).forget(inputs[:1], Y[:1])
    after = adopted.module()
    np.testing.assert_allclose(after(inputs).detach(), adopted.scores(inputs), atol=1e-12)
    assert (after(inputs) - retrained).norm() < most_left * (before - retrained).norm()
    for old, new in zip(module.parameters(), after.parameters(), strict=True):
        assert new.requires_grad == old.requires_grad and (old.requires_grad or new.equal(old))
    torch.testing.assert_close(module.state_dict(), kept, rtol=0, atol=0)


def attention():
    encoder = nn.TransformerEncoderLayer(2, 1, 2, activation="gelu", batch_first=True)
    return Net(lambda net, x: net.head(net.encoder(x).mean(1)), encoder=encoder, head=nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        pytest.param(attention, X, id="attention"),
        pytest.param(lambda: recurrent(nn.RNN, 2), X, id="rnn"),
        pytest.param(lambda: embedding(padding_idx=0), IDS, id="padding"),
    ],
)
def test_the_curvature_is_torchs_own_hessian(make, inputs):
    module = make().double().eval()
    network = AdoptedNetwork(module, inputs[:8], Y[:8])
    own, theta = network.kind.own, network.state.arrays["theta"]
    direction = np.random.default_rng(0).normal(size=len(theta))

    def gradient(at):
        module.load_state_dict(own.unflatten(torch.tensor(at)))
        loss = nn.functional.cross_entropy(module(inputs[:8]), Y[:8], reduction="sum")
        names, weights = zip(*module.named_parameters(), strict=True)
        return dict(zip(names, torch.autograd.grad(loss, weights), strict=True))

    # A padding row is never trained, so it has no curvature.
    direction *= network.state.arrays["hessian"].any(axis=0)
    assert np.count_nonzero(direction) >= len(theta) - 2
    above, below = (gradient(theta + side * direction) for side in (1e-6, -1e-6))
    for name, found in own.unflatten(torch.tensor(network.state.arrays["hessian"] @ direction)).items():
        np.testing.assert_allclose(found, (above[name] - below[name]) / 2e-6, atol=1e-4, rtol=1e-4)


def test_a_large_embedding_gets_the_diagonal_and_may_be_sparse():
    dense, sparse = embedding(), embedding(sparse=True)
    sparse.load_state_dict(dense.state_dict())
    full = AdoptedNetwork(frozen(copy.deepcopy(dense), "2"), IDS[:8], Y[:8]).state.arrays["hessian"]
    for module in (dense, sparse):
        network = AdoptedNetwork(module, IDS[:8], Y[:8], full_hessian_up_to=0)
        np.testing.assert_allclose(network.state.arrays["diagonal"], full.diagonal())
    assert network.module()[0].sparse
    for ids, cause in [(IDS[:1] + 5, "out of range"), (IDS[:1] + 0.5, "whole numbers")]:
        with pytest.raises(InputError, match=cause):
            network.forget(ids, Y[:1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.uint8])
@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_every_number_type_gives_the_step_of_float64(dtype, default):
    module = perceptron().to(dtype if dtype.is_floating_point else torch.float32)
    inputs, labels = X[:8].abs().to(dtype), Y[:8].to(dtype)
    wide = inputs.double()
    expected = AdoptedNetwork(copy.deepcopy(module).double(), wide, Y[:8]).q1(wide[:1], Y[:1])
    with default_type(default):
        np.testing.assert_allclose(
            AdoptedNetwork(module, inputs, labels).q1(inputs[:1], labels[:1]), expected
        )


def test_a_private_network_is_clipped_alike_under_a_float64_default():
    rows = Rows(np.hstack([X.flatten(1), np.ones((120, 1))]), Y.numpy().astype(str))
    theta, sums = Backbone(5, 0, 1, 2).initial(), []
    for dtype in (torch.float32, torch.float64):
        with default_type(dtype):
            sums.append(
                clipping.clipped_sum(Backbone(5, 0, 1, 2), clipping.softmax_loss, theta, rows, ("0", "1"), 1)
            )
    np.testing.assert_array_equal(*sums)


def test_a_module_may_make_float32_tensors_and_keeps_neither_records_nor_old_weights():
    def run(net, x):
        net.last = x
        return net.head(net.cell(x.float() @ net.mixing, torch.zeros(1, len(x), 1))[0][:, -1])

    module = Net(run, cell=nn.GRU(2, 1, batch_first=True), head=nn.Linear(1, 2), mixing=torch.eye(2))
    network = AdoptedNetwork(module, X[:8], Y[:8])
    assert not hasattr(module, "last") and not hasattr(network.module(), "last")
    assert not any(weight.any() for weight in network.kind.own.module.cell._flat_weights)
    np.testing.assert_allclose(network.scores(X), module(X).detach(), atol=1e-6)


@pytest.mark.parametrize("up_to", [1024, 0])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_step_is_the_same_where_the_caller_has_turned_gradients_off(mode, up_to):
    module = perceptron()
    expected = AdoptedNetwork(module, X, Y, full_hessian_up_to=up_to).q1(X[:1], Y[:1])
    with mode():
        found = AdoptedNetwork(module, X, Y, full_hessian_up_to=up_to).q1(X[:1], Y[:1])
    np.testing.assert_array_equal(found, expected)


def test_a_diagonal_would_leave_a_recurrent_network_further_from_retraining(monkeypatch):
    module = trained(recurrent(nn.LSTM).double(), X, Y)
    retrained = trained(copy.deepcopy(module), X[1:], Y[1:])(X).detach().numpy()
    monkeypatch.setattr(OwnFunction, "unfactored", [])
    network = AdoptedNetwork(module, X, Y, full_hessian_up_to=0, drift_budget=99, move_budget=99)
    before = np.linalg.norm(network.scores(X) - retrained)
    assert np.linalg.norm(network.forget(X[:1], Y[:1]).scores(X) - retrained) > before


def through_a_lambda():
    module = perceptron()
    return Net(lambda net, x: module(x), inner=module)


def packing():
    def run(net, x):
        return net.cell(nn.utils.rnn.pack_padded_sequence(x, [2] * len(x), batch_first=True))[1][0]

    return Net(run, cell=nn.GRU(2, 2))


def sequence_first():
    return Net(lambda net, x: net.cell(x)[0][:, -1], cell=nn.GRU(2, 2))


@pytest.mark.parametrize(
    ("make", "inputs", "cause"),
    [
        (lambda: perceptron().requires_grad_(False), X, "requires_grad_"),
        (lambda: recurrent(nn.LSTM, 32), X, "cell.weight_ih_l0.*train it again"),
        (lambda: embedding(max_norm=1), IDS, "max_norm"),
        (lambda: embedding(scale_grad_by_freq=True), IDS, "scale_grad_by_freq"),
        (embedding, IDS.double(), "cannot score"),
        (lambda: nn.Sequential(nn.EmbeddingBag(5, 2)), IDS, "differentiated"),
        (lambda: nn.Linear(2, 2, dtype=torch.complex64), IDS, "complex"),
        (lambda: nn.LazyLinear(2), IDS, "cannot score"),
        (lambda: nn.LSTM(2, 2), X, "cannot score"),
        (through_a_lambda, X, "not among its parameters"),
        (packing, X, "packed sequence"),
        (sequence_first, X, "rest of the batch"),
        (lambda: len, X, "not a torch module"),
    ],
)
def test_what_cannot_be_erased_from_is_refused(make, inputs, cause):
    with pytest.raises(InputError, match=cause):
        AdoptedNetwork(make(), inputs, Y)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: frozen(perceptron(), "1"), "1.weight is frozen"),
        (embedding, "cannot run an embedding"),
        (lambda: recurrent(nn.LSTM), "cannot run a Net"),
    ],
)
def test_a_service_is_not_given_what_it_would_move_wrongly_or_cannot_run(make, cause):
    with pytest.raises(InputError, match=cause):
        as_given(make(), (2, 2))
