"""A caller's own torch module as a `Function`, and the checks that it can be one.

Its `forward` is any code: it may take token ids, make float32 tensors, or keep what it was last called with.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from expunge.errors import ExpungeError, InputError
from expunge.networks.float64 import InFloat64
from expunge.networks.function import CONVOLUTIONS, Function

TABLES = (nn.Embedding, nn.EmbeddingBag)
# Layers whose weights, although they have several sides, are served by a diagonal of the curvature.
DIAGONAL = (*TABLES, *CONVOLUTIONS, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.LayerNorm)


class OwnFunction(Function):
    """`probes` are a few records that the module takes. With `takes_ids`, it is given records as int64."""

    maps_over_records = False

    def __init__(self, module: nn.Module, probes: NDArray[Any], *, takes_ids: bool) -> None:
        self.takes_ids = takes_ids
        super().__init__(module, probes.shape[1:], probes)

    @cached_property
    def input_layers(self) -> list[int]:
        """No layer multiplies an id."""
        return [] if self.takes_ids else super().input_layers

    @property
    def unfactored(self) -> list[str]:
        """The matrices that have no Kronecker factors, such as those of recurrent and attention layers.

        With a diagonal in their place, a step overshoots, and ends further from retraining than it began.
        """
        return [
            name
            for name in self.loose
            if sum(side > 1 for side in self.shapes[name]) > 1
            and not isinstance(self.module.get_submodule(name.rpartition(".")[0]), DIAGONAL)
        ]

    def call(self, named: dict[str, Tensor], inputs: Tensor) -> Tensor:
        # Each call has layers of its own, because a layer may keep its inputs, or the weights that it ran
        # with, as the recurrent ones do.
        tensors = {id(t): t for t in chain(self.module.parameters(), self.module.buffers())}
        module = copy.deepcopy(self.module, tensors)
        for layer in module.modules():
            if isinstance(layer, TABLES):
                layer.sparse = False
            elif isinstance(layer, nn.RNNBase):
                layer.register_forward_pre_hook(_refuse_packed)
        batch = inputs.reshape(-1, *self.input_shape).to(
            torch.int64 if self.takes_ids else torch.float64, copy=True
        )
        # The fused kernels of attention have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), InFloat64():
            scores: Tensor = functional_call(module, named, (batch,))
        return scores


def checked_function(module: nn.Module, probes: NDArray[Any]) -> OwnFunction:
    """Refuse a module that does not give each of these records class scores of its own, the same every time.

    Records of an integer type are given to it as floats, or as they are if it takes no floats.
    """
    _refuse_unsupported(module)
    with refusing(f"the module cannot score records of shape {probes.shape[1:]}"):
        try:
            function = OwnFunction(module, probes, takes_ids=False)
        except (IndexError, RuntimeError):
            if probes.dtype.kind == "f":
                raise
            function = OwnFunction(module, probes, takes_ids=True)
        if len(function.output_shape) != 1 or function.output_shape[0] < 2:
            raise ValueError("it must put out a score for each of two or more classes")
        theta = function.own_theta()
        together = function.scores(theta, probes)
        apart = np.vstack([function.scores(theta, probe[None]) for probe in probes])
    if together.shape != apart.shape or not np.allclose(together, apart, 1e-9, 1e-9):
        raise InputError("the module's scores are random, not finite, or depend on the rest of the batch")
    if together.min() >= 0 and np.allclose(together.sum(axis=1), 1, 0, 1e-9):
        raise InputError("the module puts out probabilities; leave out its last softmax")
    return function


@contextmanager
def refusing(cause: str) -> Iterator[None]:
    """Run a caller's module with derivatives allowed. Whatever its code raises becomes an `InputError`."""
    try:
        with torch.inference_mode(False):
            yield
    except ExpungeError:
        raise
    except Exception as error:
        raise InputError(f"{cause}: {' '.join(str(error).split())}") from error


def _refuse_unsupported(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"a {type(module).__name__} is not a torch module")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(
            "the module has no weights that are not frozen: call requires_grad_() on those that were trained"
        )
    if any(tensor.is_complex() for tensor in chain(module.parameters(), module.buffers())):
        raise InputError("a module with complex weights cannot be adopted")
    for layer in module.modules():
        if isinstance(layer, TABLES) and (layer.max_norm or layer.scale_grad_by_freq):
            raise InputError(
                "an embedding with max_norm or scale_grad_by_freq is not trained to a minimum of the loss, "
                "so it cannot be adopted"
            )


def _refuse_packed(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    if any(isinstance(value, nn.utils.rnn.PackedSequence) for value in inputs):
        raise InputError(
            "torch.func cannot differentiate a packed sequence: give the recurrent layer the padded batch, "
            "and take its output at each record's last position"
        )
