"""A stack of common layers as a table of numbers, so that a service can build it and run no user's code.

`architecture` has a row a layer: the layer's code, then its settings, padded with zeros.
`input_shape` is the shape of one record as the first layer takes it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.networks.function import Function
from expunge.networks.own_function import TABLES, checked_function

MOST_LAYERS = 128
MOST_WEIGHTS = 2_000_000
# The numbers that all the layers together put out for one record.
MOST_ACTIVATIONS = 250_000
ROW = 16


class ChannelScale(nn.Module):
    """A trained batch norm. Its running statistics are folded into weights, which an erasure moves."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.weight = nn.Parameter(torch.ones(channels, dtype=torch.float64))
        self.bias = nn.Parameter(torch.zeros(channels, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.movedim(1, -1) * self.weight + self.bias).movedim(-1, 1)


_CONVOLUTION = "in_channels out_channels kernel_size:{0} stride:{0} padding:{0} dilation:{0} groups bias?"
_POOL = "kernel_size:2 stride:2 padding:2 ceil_mode?"
# Codes are stored: never reuse one. A setting is a whole number, n of them (:n), a flag (?) or a real (.).
LAYERS: dict[int, tuple[type[nn.Module], str]] = {
    1: (nn.Linear, "in_features out_features bias?"),
    2: (nn.Conv1d, _CONVOLUTION.format(1)),
    3: (nn.Conv2d, _CONVOLUTION.format(2)),
    4: (nn.MaxPool2d, f"{_POOL} dilation:2"),
    5: (nn.AvgPool2d, f"{_POOL} count_include_pad?"),
    6: (nn.AdaptiveAvgPool2d, "output_size:2"),
    7: (nn.Flatten, "start_dim end_dim"),
    8: (ChannelScale, "channels"),
    9: (nn.LayerNorm, "normalized_shape:1 eps. elementwise_affine? bias?"),
    10: (nn.GroupNorm, "num_groups num_channels eps. affine?"),
    11: (nn.ReLU, ""),
    12: (nn.LeakyReLU, "negative_slope."),
    13: (nn.ELU, "alpha."),
    14: (nn.GELU, ""),
    15: (nn.SiLU, ""),
    16: (nn.Tanh, ""),
    17: (nn.Sigmoid, ""),
    18: (nn.Softplus, "beta. threshold."),
    19: (nn.LogSoftmax, "dim"),
}
_CODES = {layer: code for code, (layer, _) in LAYERS.items()}
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout)


def as_given(module: nn.Module, input_shape: Sequence[int]) -> Arrays:
    """A trained `nn.Sequential` as the `given` of the network kind. The module is left as it was."""
    if any(isinstance(layer, TABLES) for layer in module.modules()):
        raise InputError("a service cannot run an embedding, since its records are features and not ids")
    if names := [name for name, parameter in module.named_parameters() if not parameter.requires_grad]:
        raise InputError(
            f"a service moves every weight, and {names[0]} is frozen: call requires_grad_() on it if it was "
            "trained on these records, and otherwise use AdoptedNetwork, which leaves it as it is"
        )
    probes = np.random.default_rng(0).random((8, *input_shape))
    original = checked_function(module, probes)
    expected = original.scores(original.own_theta(), probes)
    stack = nn.Sequential(*_flattened(original.module)).requires_grad_()
    frozen = describe(stack, input_shape)
    theta, rebuilt = Function(stack, input_shape).own_theta(), build(frozen)
    if rebuilt.size != len(theta) or not np.allclose(rebuilt.scores(theta, probes), expected, 1e-9, 1e-9):
        raise InputError(
            "the network shares weights, or has a hook or a setting that a service cannot follow"
        )
    return frozen | {"theta": theta}


def describe(stack: nn.Sequential, input_shape: Sequence[int]) -> Arrays:
    """The `architecture` and `input_shape` arrays of a stack of layers."""
    table = np.zeros((len(stack), ROW))
    for row, layer in zip(table, stack, strict=True):
        try:
            numbers = [_CODES[type(layer)], *_settings(layer)]
        except (TypeError, ValueError):
            raise InputError(f"a service cannot follow the settings of the layer {layer}") from None
        row[: len(numbers)] = numbers
    return {"architecture": table, "input_shape": np.array(input_shape, dtype=np.float64)}


def perceptron(inputs: int, hidden: int, classes: int) -> Arrays:
    """The description of a network with one hidden layer of tanh units."""
    with torch.device("meta"):
        stack = nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, classes))
    return describe(stack, [inputs])


def build(frozen: Arrays) -> Function:
    """The described network. Its own weights mean nothing: every call is given θ."""
    try:
        if len(frozen["architecture"]) > MOST_LAYERS:
            raise InputError(f"a network may have {MOST_LAYERS} layers", Reason.TOO_LARGE)
        shape = [int(side) for side in frozen["input_shape"]]
        # The meta device allocates nothing, so sizes are checked before they cost anything.
        with torch.device("meta"):
            stack = nn.Sequential(*map(_layer, frozen["architecture"]))
        if sum(p.numel() for p in stack.parameters()) > MOST_WEIGHTS:
            raise InputError(f"a network may have {MOST_WEIGHTS:,} weights", Reason.TOO_LARGE)
        values, activations = torch.empty(0, *shape, dtype=torch.float64), 0
        for layer in stack.double().to_empty(device="cpu"):
            values = layer(values)
            if (activations := activations + math.prod(values.shape[1:])) > MOST_ACTIVATIONS:
                raise InputError(f"a network may have {MOST_ACTIVATIONS:,} activations", Reason.TOO_LARGE)
        return Function(stack, shape)
    except InputError:
        raise
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"the architecture does not describe a network: {error}") from None


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _flattened(child)
    elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
        yield _folded(module)
    elif type(module) in _CODES:
        yield module
    elif type(module) not in _IDLE:
        known = ", ".join(layer.__name__ for layer in _CODES if layer is not ChannelScale)
        raise InputError(
            f"a service cannot run a {type(module).__name__}: "
            f"it takes an nn.Sequential of {known}, batch norm and dropout"
        )


def _folded(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> ChannelScale:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = (norm.weight if norm.affine else 1.0) / (norm.running_var + norm.eps).sqrt()
    folded = ChannelScale(norm.num_features)
    folded.load_state_dict(
        {"weight": scale, "bias": (norm.bias if norm.affine else 0.0) - norm.running_mean * scale}
    )
    return folded


def _settings(layer: nn.Module) -> Iterator[float]:
    for setting in LAYERS[_CODES[type(layer)]][1].split():
        name, _, count = setting.rstrip("?.").partition(":")
        value = getattr(layer, name)
        if name == "bias":
            value = value is not None
        elif name == "padding" and isinstance(layer, nn.Conv1d | nn.Conv2d) and isinstance(value, str):
            reach = np.multiply(layer.dilation, np.subtract(layer.kernel_size, 1))
            value = reach // 2 * (value == "same")
        yield from map(float, np.broadcast_to(value, int(count or 1)))


def _layer(row: Floats) -> nn.Module:
    numbers = iter(row.tolist())
    layer, settings = LAYERS[next(numbers)]
    arguments: dict[str, Any] = {}
    for setting in settings.split():
        name, _, count = setting.rstrip("?.").partition(":")
        values = [
            {"?": bool, ".": float}.get(setting[-1], int)(next(numbers)) for _ in range(int(count or 1))
        ]
        arguments[name] = tuple(values) if count else values[0]
    return layer(**arguments)
