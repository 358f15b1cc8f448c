"""A caller's own torch module, adopted in the library."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import nn

from expunge.errors import ExpungeError, InputError
from expunge.networks.adopted import AdoptedNetwork

DIGITS = load_digits(n_class=3)
X, Y = torch.tensor(DIGITS.images[:200, None] / 16).float(), torch.tensor(DIGITS.target[:200])


class Residual(nn.Module):
    """Not a stack: it has a skip connection, a layer used twice and one never used."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(0.2))
        self.block, self.head, self.unused = nn.Linear(8, 8), nn.Linear(8, 3), nn.Linear(2, 2)

    def forward(self, images):
        hidden = self.stem(images)
        return self.head(hidden + self.block(self.block(hidden).tanh()))


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    module = Residual()
    optimiser = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9, weight_decay=0.02)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(X), Y).backward()
        optimiser.step()
    return module


@pytest.mark.parametrize("up_to", [1024, 0])
def test_dropout_and_batch_norm_give_one_q1_and_the_module_is_unchanged(module, up_to):
    kept, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first, second = (AdoptedNetwork(module, X, Y, l2=4, full_hessian_up_to=up_to) for _ in range(2))
    step, before = first.q1(X[:1], Y[:1]), first.state.arrays["theta"]
    assert step.any()
    np.testing.assert_array_equal(step, second.q1(X[:1], Y[:1]))
    np.testing.assert_array_equal(first.forget(X[:1], Y[:1]).state.arrays["theta"], before + step)
    assert module.training and torch.equal(seed, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), kept, rtol=0, atol=0)
    assert all(p.grad is None and not p.any() for p in first.kind.own.module.parameters())


def test_safetensors_weights_go_in_and_come_out(module, tmp_path):
    save_file(module.state_dict(), tmp_path / "model.safetensors")
    weights = load_file(tmp_path / "model.safetensors")
    adopted = AdoptedNetwork(Residual(), X, Y, weights=weights, full_hessian_up_to=0)
    np.testing.assert_allclose(adopted.scores(X), copy.deepcopy(module).eval()(X).detach(), atol=1e-5)
    save_file(adopted.forget(X[:1], Y[:1]).module().state_dict(), tmp_path / "after.safetensors")
    reloaded = Residual().double().eval()
    reloaded.load_state_dict(load_file(tmp_path / "after.safetensors"))
    np.testing.assert_allclose(adopted.scores(X), reloaded(X.double()).detach(), atol=1e-12)
    with pytest.raises(InputError, match="do not fit"):
        AdoptedNetwork(nn.Linear(8, 3), X, Y, weights=weights)


def test_q2_is_the_change_in_loss_and_the_ranking_agrees(module):
    adopted, tests = AdoptedNetwork(module, X, Y, l2=4), (X[100:120], Y[100:120])

    def losses():
        return -np.log(adopted.predict_proba(tests[0])[np.arange(20), tests[1]])

    q2 = np.array([adopted.q2(X[[i]], Y[[i]], *tests) for i in range(4)])
    np.testing.assert_allclose(adopted.influences(X[:4], Y[:4], *tests), q2.sum(axis=1), rtol=0.3, atol=1e-4)
    before = losses()
    adopted.forget(X[:1], Y[:1])
    assert np.linalg.norm(losses() - before - q2[0]) < 0.05 * np.linalg.norm(q2[0])


def test_bad_records_change_nothing_and_a_spent_network_stops(module):
    adopted = AdoptedNetwork(module, X, Y, full_hessian_up_to=0)
    state = adopted.state
    for records in [(X[:1], [7]), (X[:1], [0, 1]), (X[:1] * np.nan, [0]), (X[:1, 0], [0]), (X[:0], [])]:
        with pytest.raises(InputError):
            adopted.forget(*records)
    assert adopted.state is state and adopted.drift == 0
    assert adopted.forget(X[:170], Y[:170]).retired
    with pytest.raises(ExpungeError, match="retired"):
        adopted.predict(X)


def test_a_final_softmax_or_a_missing_class_is_refused(module):
    with pytest.raises(InputError, match="softmax"):
        AdoptedNetwork(nn.Sequential(module, nn.Softmax(dim=1)), X, Y)
    with pytest.raises(InputError, match="class 2"):
        AdoptedNetwork(module, X[:2], Y[:2])
