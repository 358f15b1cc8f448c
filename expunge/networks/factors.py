"""Kronecker factors of a network's Gauss-Newton matrix, as sums over records.

For a layer with inputs a (and a 1 for the bias) at T positions, `inputs_i` is Σ aaᵀ / T and `outputs_i`
is Σ ggᵀ, where g is a column of the square root of the loss's Hessian in the scores, carried back to
the layer's output. Over N records the layer's block is about outputs ⊗ inputs / N. Every column is
used and none is sampled, so a record's share can be computed again and subtracted. Parameters
outside these layers get the matrix's `diagonal`.
"""

from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from expunge.arrays import Arrays, Floats
from expunge.networks.function import Function, as_array


def kronecker_factors(function: Function, theta: Floats, inputs: Floats) -> Arrays:
    """The arrays `inputs_i`, `outputs_i` and `diagonal`, summed over these records."""
    sums = {"diagonal": np.zeros(sum(function.shapes[name].numel() for name in function.loose))}
    for i, layer in enumerate(function.layers):
        rows, columns = function.matrix_shape(layer)
        sums |= {f"inputs_{i}": np.zeros((columns, columns)), f"outputs_{i}": np.zeros((rows, rows))}
    for batch in function.batches(inputs):
        with torch.enable_grad():
            _add_layers(sums, function, function.tensor(theta).requires_grad_(), batch)
        if function.loose:
            sums["diagonal"] += as_array(_diagonal(function, function.tensor(theta), batch))
    return sums


def _add_layers(sums: Arrays, function: Function, theta: Tensor, batch: Tensor) -> None:
    with function.recording() as calls:
        scores = function.call(function.unflatten(theta), batch)
    outputs = []
    for i, (name, layer) in enumerate(function.layers.items()):
        patches = torch.cat([_patches(layer, seen) for seen, _ in calls[name]])
        sums[f"inputs_{i}"] += as_array(patches.T @ patches) * (len(batch) / len(patches))
        outputs += [(i, layer, output) for _, output in calls[name] if output.requires_grad]
    for column in _root_columns(scores.detach()) if outputs else ():
        pulls = torch.autograd.grad(
            scores, [output for *_, output in outputs], column, retain_graph=True, materialize_grads=True
        )
        for (i, layer, _), pull in zip(outputs, pulls, strict=True):
            rows = _by_position(layer, pull)
            sums[f"outputs_{i}"] += as_array(rows.T @ rows)


def _root_columns(scores: Tensor) -> Tensor:
    """√p_c (e_c − p) for each class c and row: their outer products add up to diag(p) − ppᵀ."""
    p = scores.softmax(dim=1)
    return p.T.sqrt()[:, :, None] * (torch.eye(p.shape[1]).to(p)[:, None, :] - p)


def _patches(layer: nn.Module, inputs: Tensor) -> Tensor:
    """What the layer's matrix is multiplied by, with a row a position."""
    own = dict(layer.named_parameters())
    if not isinstance(layer, nn.Linear):
        # An identity kernel cuts the patches with the layer's own stride, dilation and padding.
        identity = torch.eye(own["weight"][0].numel()).to(inputs)
        kernel = {"weight": identity.reshape(-1, *own["weight"].shape[1:]), "bias": identity[0] * 0}
        inputs = functional_call(layer, {name: kernel[name] for name in own}, (inputs,))
    rows = _by_position(layer, inputs)
    return nn.functional.pad(rows, (0, 1), value=1.0) if "bias" in own else rows


def _by_position(layer: nn.Module, values: Tensor) -> Tensor:
    return (values if isinstance(layer, nn.Linear) else values.movedim(1, -1)).flatten(end_dim=-2)


def _diagonal(function: Function, theta: Tensor, batch: Tensor) -> Tensor:
    named = function.unflatten(theta)

    def squares(row: Tensor) -> Tensor:
        loose = {name: named[name] for name in function.loose}
        scores, pull, *_ = vjp(lambda moved: function.call(named | moved, row), loose)
        (slopes,) = vmap(pull)(_root_columns(scores))
        return torch.cat([slopes[name].square().sum(dim=0).reshape(-1) for name in function.loose])

    if not function.maps_over_records:
        return reduce(torch.add, map(squares, batch))
    total: Tensor = vmap(squares, chunk_size=16)(batch).sum(dim=0)
    return total
