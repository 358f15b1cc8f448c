"""Opacus's gradient for each row, added up and clipped for each subject."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from opacus import GradSampleModule
from torch import nn

from expunge.arrays import Floats
from expunge.models.kind import Rows
from expunge.privacy.bounds import owners

# How many entries of per-row gradients are held at once. More is slower: they fall out of the cache.
_ENTRIES = 1 << 21
# Lengths are measured in float32, and this covers their rounding.
_MARGIN = 1 + 1e-4


BatchLoss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
softmax_loss: BatchLoss = partial(nn.functional.cross_entropy, reduction="sum")
rest_loss: BatchLoss = partial(nn.functional.binary_cross_entropy_with_logits, reduction="sum")


def clipped_sum(
    network: nn.Module, loss: BatchLoss, theta: Floats, rows: Rows, classes: Sequence[str], clip: float
) -> Floats:
    """Σ over subjects of their gradient at θ, each cut to length `clip`. Overwrites `network`'s weights."""
    nn.utils.vector_to_parameters(torch.tensor(theta, dtype=torch.float32), network.parameters())
    sampler = GradSampleModule(network, loss_reduction="sum")
    features = torch.tensor(rows.features, dtype=torch.float32)
    targets = torch.tensor(rows.targets(classes), dtype=torch.float32)
    (numbers, count), size = owners(rows), max(1, min(_ENTRIES // theta.size, 2048))
    total = np.zeros(theta.size)
    for first in range(0, count, size):
        gradients = torch.zeros(min(size, count - first), theta.size, dtype=torch.float32)
        theirs = np.flatnonzero((first <= numbers) & (numbers < first + size))
        for part in torch.split(torch.tensor(theirs), size):
            slots = torch.tensor(numbers[part.numpy()] - first)
            gradients.index_add_(0, slots, _row_gradients(sampler, loss, features[part], targets[part]))
        # One subject's overflow must not show in the total.
        gradients.nan_to_num_(0.0, 0.0, 0.0)
        lengths = gradients.square().sum(dim=1).sqrt() * _MARGIN
        total += ((clip / lengths).clamp(max=1) @ gradients).numpy()
    return total


def _row_gradients(
    sampler: GradSampleModule, loss: BatchLoss, features: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    sampler.zero_grad(set_to_none=True)
    # torch remarks on Opacus's hook on the first layer, whose input needs no gradient.
    # The filter stays, since `catch_warnings` would undo it while another thread relies on it.
    warnings.filterwarnings("ignore", "Full backward hook")
    torch.autograd.backward(loss(sampler(features), targets))
    return torch.cat([p.grad_sample.flatten(1) for p in sampler.parameters()], dim=1).detach()
