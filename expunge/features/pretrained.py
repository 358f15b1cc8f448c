"""A column whose features come from a pretrained torch module."""

import functools
import hashlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from expunge import limits
from expunge.arrays import Encoded
from expunge.errors import InputError
from expunge.features.columns import Column
from expunge.features.images import WHITE, pixels_of
from expunge.features.layout import Block, Shape

if TYPE_CHECKING:
    from expunge.features.frozen import FrozenModule


class ModuleColumn(Column):
    """Text, or with `height` and `width` a grey image, put through a frozen module.

    Encoding imports and calls `factory`, so a schema with such a column is as trusted as code.
    Reading or describing the schema imports nothing.
    """

    type: Literal["module"] = "module"
    factory: str = Field(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*$")
    """`package.module:function`, which takes no arguments and returns the module."""
    weights: str
    """The path of a safetensors file with the module's whole state."""
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Of that file. Other weights would give other features, and then no record could be erased."""
    size: int = Field(ge=1, le=limits.FEATURES)
    low: FiniteFloat = -1.0
    high: FiniteFloat = 1.0
    height: int | None = Field(default=None, ge=1)
    width: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.low < self.high:
            raise ValueError(f"column {self.name!r}: low must be below high")
        if (self.height is None) != (self.width is None):
            raise ValueError(f"column {self.name!r}: an image needs both height and width")
        return self

    @property
    def block(self) -> Block:
        return Block(Shape.DENSE, self.size)

    def encode(self, cells: Sequence[str]) -> Encoded:
        if not cells:
            return np.zeros((0, self.size), dtype=np.int16)
        encoder = _load(self.factory, self.weights, self.sha256, self.low, self.high)
        if self.height and self.width:
            images = pixels_of(self.name, cells, self.height, self.width)
            encoded = encoder.encode(image[None] / WHITE for image in images)
        else:
            encoded = encoder.encode(cells)
        if encoded.shape[1] != self.size:
            raise InputError(f"{self.factory} gives {encoded.shape[1]} features, but size is {self.size}")
        return encoded

    def describe(self) -> str:
        source = f"a grey image of {self.height} × {self.width}" if self.height else "text"
        return f"{source}, as {self.size:,} features from {self.factory}"


@functools.lru_cache(maxsize=4)
def _load(factory: str, weights: str, sha256: str, low: float, high: float) -> "FrozenModule":
    try:
        import safetensors.torch
        import torch

        from expunge.features.frozen import FrozenModule
    except ImportError:
        raise InputError("a module column needs torch; install expunge[torch]") from None
    try:
        with Path(weights).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"the weights {weights} cannot be read ({error.strerror})") from None
    if digest != sha256:
        raise InputError(f"{weights} is not the file that the schema names: its sha256 is {digest}")
    try:
        build = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError) as error:
        raise InputError(f"the factory {factory} cannot be imported ({error}); check PYTHONPATH") from None
    module = build() if callable(build) else None
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the factory {factory} must be a function that returns a torch.nn.Module")
    try:
        safetensors.torch.load_model(module.double(), weights)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{weights} does not fit the module from {factory}: {error}") from None
    return FrozenModule(module, low=low, high=high)
