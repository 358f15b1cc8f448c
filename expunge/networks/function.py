"""A torch module as a function of one float64 vector θ, with the derivatives of its summed cross-entropy."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call, grad, grad_and_value, jacrev

from expunge.arrays import Floats

BATCH = 256
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)

Calls = dict[str, list[tuple[Tensor, Tensor]]]


class Function:
    """Works on a copy of the module, in evaluation mode, on CUDA when there is a device.

    θ holds each of `layers` as the matrix [weight | bias], row by row, and then the `loose`
    parameters, which are all that belong to no plain linear or convolutional layer. A frozen parameter,
    one that requires no gradient, is no part of θ. The module is first run on `probes`, or on zeros.
    """

    maps_over_records = True
    """Whether `torch.vmap` can run the module on many records, each alone."""

    def __init__(self, module: nn.Module, input_shape: Sequence[int], probes: Floats | None = None) -> None:
        # cuDNN's recurrent layers have no derivative in evaluation mode.
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
        self.device = torch.device("cuda" if torch.cuda.is_available() and not recurrent else "cpu")
        self.module = copy.deepcopy(module).to(self.device, torch.float64).eval()
        self.module.zero_grad()
        self.input_shape = tuple(input_shape)
        self.shapes = {name: p.shape for name, p in self.module.named_parameters() if p.requires_grad}
        self.size = sum(shape.numel() for shape in self.shapes.values())
        self.layers = dict(_plain_layers(self.module))
        self.module.requires_grad_(False)
        with self.recording() as calls:
            batch = self.tensor(np.zeros((2, *input_shape)) if probes is None else probes)
            self.output_shape = tuple(self.call({}, batch).shape[1:])
        # A layer whose weights are read by another one shows no inputs of its own.
        self.layers = {name: layer for name, layer in self.layers.items() if calls[name]}
        self.members = {
            name: [full for full, _ in layer.named_parameters(name)] for name, layer in self.layers.items()
        }
        placed = {full for names in self.members.values() for full in names}
        self.loose = [name for name in self.shapes if name not in placed]

    def tensor(self, array: Floats) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float64, device=self.device)

    def matrix_shape(self, layer: str) -> tuple[int, int]:
        shapes = [self.shapes[name] for name in self.members[layer]]
        return shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes)

    @cached_property
    def input_layers(self) -> list[int]:
        """The positions among `layers` of the linear ones that are applied to the record itself, and once."""
        rng = np.random.default_rng(0)
        record, theta = (self.tensor(rng.random(n)) for n in ((1, math.prod(self.input_shape)), self.size))
        with self.recording() as calls:
            self.call(self.unflatten(theta), record)
        return [
            place
            for place, (name, layer) in enumerate(self.layers.items())
            if isinstance(layer, nn.Linear) and len(calls[name]) == 1 and calls[name][0][0].equal(record)
        ]

    @cached_property
    def multiplied(self) -> NDArray[np.intp]:
        """For each weight of `input_layers`, the feature that it multiplies. Any other has the constant's."""
        features, start = np.full(self.size, math.prod(self.input_shape)), 0
        for place, layer in enumerate(self.layers):
            rows, columns = self.matrix_shape(layer)
            if place in self.input_layers:
                features[start : start + rows * columns] = np.tile(np.arange(columns), rows)
            start += rows * columns
        return features

    def own_theta(self) -> Floats:
        """The weights that the module came with."""
        named = dict(self.module.named_parameters())
        matrices = [
            torch.hstack([named[name].reshape(len(named[name]), -1) for name in names])
            for names in self.members.values()
        ]
        return as_array(torch.cat([p.reshape(-1) for p in matrices + [named[name] for name in self.loose]]))

    def unflatten(self, theta: Tensor) -> dict[str, Tensor]:
        matrices = [self.matrix_shape(layer) for layer in self.layers]
        pieces = torch.split(
            theta, [*map(math.prod, matrices), *(self.shapes[name].numel() for name in self.loose)]
        )
        named = dict(zip(self.loose, pieces[len(matrices) :], strict=True))
        for names, shape, piece in zip(self.members.values(), matrices, pieces, strict=False):
            widths = [math.prod(self.shapes[name][1:]) for name in names]
            named.update(zip(names, torch.split(piece.reshape(shape), widths, dim=1), strict=True))
        return {name: piece.reshape(self.shapes[name]) for name, piece in named.items()}

    def call(self, named: dict[str, Tensor], inputs: Tensor) -> Tensor:
        scores: Tensor = functional_call(self.module, named, (inputs.reshape(-1, *self.input_shape).clone(),))
        return scores

    def batches(self, array: Floats) -> Iterator[Tensor]:
        return (self.tensor(array[start : start + BATCH]) for start in range(0, len(array), BATCH))

    @contextmanager
    def recording(self) -> Iterator[Calls]:
        """Collect the input and output of each call to one of `layers`."""
        calls: Calls = {name: [] for name in self.layers}

        def recorder(name: str) -> Callable[..., Tensor]:
            def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
                calls[name].append((inputs[0].detach(), output))
                return output.clone()  # The next layer may work in place.

            return record

        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                hooks.enter_context(layer.register_forward_hook(recorder(name), prepend=True))
            yield calls

    def scores(self, theta: Floats, inputs: Floats) -> Floats:
        named = self.unflatten(self.tensor(theta))
        parts = [as_array(self.call(named, batch)) for batch in self.batches(inputs)]
        return np.vstack([np.zeros((0, *self.output_shape)), *parts])

    def loss_and_gradient(self, theta: Floats, inputs: Floats, targets: Floats) -> tuple[float, Floats]:
        at, loss, gradient = self.tensor(theta), 0.0, np.zeros(self.size)
        for batch in zip(self.batches(inputs), self.batches(targets), strict=True):
            slope, value = grad_and_value(self._loss)(at, *batch)
            loss, gradient = loss + float(value), gradient + as_array(slope)
        return loss, gradient

    def hessian(self, theta: Floats, inputs: Floats, targets: Floats) -> Floats:
        at, total = self.tensor(theta), np.zeros((self.size, self.size))
        for batch in zip(self.batches(inputs), self.batches(targets), strict=True):
            total += as_array(jacrev(grad(self._loss), chunk_size=16)(at, *batch))
        return (total + total.T) / 2

    def slopes(self, theta: Floats, direction: Floats, inputs: Floats, targets: Floats) -> Floats:
        """Each record's gradient along one direction."""
        at, along, parts = self.tensor(theta), self.tensor(direction), []

        def slope(shares: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
            gradient: Tensor = grad(self._loss)(at, inputs, targets * shares[:, None])
            return gradient @ along

        for batch in zip(self.batches(inputs), self.batches(targets), strict=True):
            parts.append(as_array(grad(slope)(at.new_ones(len(batch[0])), *batch)))
        return np.concatenate(parts)

    def _loss(self, theta: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        return -(self.call(self.unflatten(theta), inputs).log_softmax(dim=1) * targets).sum()


def as_array(tensor: Tensor) -> Floats:
    return np.asarray(tensor.detach().cpu().numpy(), dtype=np.float64)


def _plain_layers(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The layers that are one matrix product, are not frozen, and share their weights with no other."""
    owners = Counter(id(p) for layer in module.modules() for p in layer.parameters(recurse=False))
    for name, layer in module.named_modules():
        own = dict(layer.named_parameters())
        if (
            type(layer) in (nn.Linear, *CONVOLUTIONS)
            and getattr(layer, "groups", 1) == 1
            and list(own) in (["weight"], ["weight", "bias"])
            and all(owners[id(p)] == 1 and p.requires_grad for p in own.values())
        ):
            yield name, layer
