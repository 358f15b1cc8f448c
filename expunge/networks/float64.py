"""Running a caller's torch module in float64, whatever types its own code asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from expunge.errors import InputError

NARROW = (torch.float32, torch.float16, torch.bfloat16)
NARROWING = (Tensor.float, Tensor.half, Tensor.bfloat16)


class InFloat64(TorchFunctionMode):
    """In this thread, every operation takes and gives float64 in place of narrower floats."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__name__", "") in ("__get__", "__set__"):
            return func(*args, **(kwargs or {}))
        widened = {name: _widened(value) for name, value in (kwargs or {}).items()}
        result = (Tensor.double if func in NARROWING else func)(*map(_widened, args), **widened)
        return result.double() if isinstance(result, Tensor) and result.dtype in NARROW else result


def _widened(value: Any) -> Any:
    # No parameter of the copy requires a gradient, so one that does would never be moved.
    if isinstance(value, nn.Parameter) and value.requires_grad:
        raise InputError(
            "the module uses weights that are not among its parameters(), through a list, a hook or a lambda"
        )
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, torch.dtype) and value in NARROW:
        return torch.float64
    return value.double() if isinstance(value, Tensor) and value.dtype in NARROW else value
