"""Any torch module as a fixed encoder."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from expunge.arrays import UNIT, Encoded, Floats
from expunge.errors import InputError


class FrozenModule:
    """A float64, evaluation-mode copy of a module, whose outputs from `low` to `high` become features.

    Each input goes through as a batch of one: a text as `[text]`, anything else as a tensor. So
    neither padding nor batch statistics can make one record's features depend on another's.
    """

    def __init__(self, module: torch.nn.Module, *, low: float = -1.0, high: float = 1.0) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"an encoder must be a torch.nn.Module, not {type(module).__name__}")
        if not 0 < high - low < math.inf:
            raise InputError("low must be below high")
        self._module = copy.deepcopy(module).cpu().double().eval().requires_grad_(False)
        self._low, self._high = low, high

    def encode(self, inputs: Iterable[Any]) -> Encoded:
        """A row of features for each input. Outputs beyond the bounds are clipped."""
        rows: list[Encoded] = []
        with torch.no_grad():
            for item in inputs:
                row = self._features(item)
                if not rows and not np.array_equal(row, self._features(item)):
                    raise InputError("the encoder gives different outputs for one input, even in eval mode")
                if rows and len(row) != len(rows[0]):
                    raise InputError("the encoder's outputs differ in size; pool them to one vector")
                rows.append(row)
        if not rows:
            raise InputError("there is nothing to encode")
        return np.stack(rows)

    def _features(self, item: Any) -> Encoded:
        output = self._module([str(item)] if isinstance(item, str) else _batch_of_one(item))
        if not isinstance(output, torch.Tensor):
            raise InputError(f"the encoder must return one tensor, not {type(output).__name__}")
        values: Floats = output.double().reshape(-1).numpy()
        if not np.isfinite(values).all():
            raise InputError("the encoder gave an output that is not finite")
        along = (values.clip(self._low, self._high) - self._low) / (self._high - self._low)
        return np.asarray(np.rint(along * UNIT), dtype=np.int16)


def _batch_of_one(item: Any) -> torch.Tensor:
    """A copy, since a module may work in place. 32- and 64-bit integers stay so, for embedding layers."""
    tensor = item.detach().cpu().clone() if isinstance(item, torch.Tensor) else torch.tensor(np.array(item))
    return (tensor if tensor.dtype in (torch.int32, torch.int64) else tensor.double())[None]
