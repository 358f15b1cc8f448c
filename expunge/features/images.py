"""Grey images as pixels, or as the responses of seeded random filters."""

import base64
import hashlib
import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, model_validator

from expunge import limits
from expunge.arrays import UNIT, Encoded, Floats
from expunge.errors import InputError
from expunge.features.cells import CellError
from expunge.features.columns import Column
from expunge.features.layout import Block, Shape
from expunge.features.values import Value

Pixels = NDArray[np.uint8]

KERNEL = 5
WHITE = 255
# How many numbers are worked on at once, which is few enough to stay in the processor's cache.
_CHUNK = 1 << 17


class ImageColumn(Column):
    """A cell is the base64 of `height × width` grey bytes, row by row.

    Each square of `shrink × shrink` pixels is first averaged. Without `filters`, those are the
    features. With them, each 5 × 5 filter gives `pool × pool` features: the square root of its mean
    positive response in each part of the image. Every sum is of whole numbers and exact in float64,
    so no batch, thread count or BLAS library changes the result.
    """

    type: Literal["image"] = "image"
    height: int = Field(ge=1)
    width: int = Field(ge=1)
    shrink: int = Field(default=1, ge=1)
    filters: int | None = Field(default=None, ge=1)
    pool: int = Field(default=4, ge=1)
    seed: int = 0

    @model_validator(mode="after")
    def _large_enough(self) -> Self:
        least = 1 if self.filters is None else KERNEL + self.pool - 1
        if min(self.shrunk) < least:
            raise ValueError(f"column {self.name!r}: after shrinking, each side needs {least} or more pixels")
        return self

    @property
    def shrunk(self) -> tuple[int, int]:
        """The height and width after shrinking. Rows and columns left over at the edge are dropped."""
        return self.height // self.shrink, self.width // self.shrink

    @property
    def block(self) -> Block:
        size = math.prod(self.shrunk) if self.filters is None else self.filters * self.pool**2
        return Block(Shape.DENSE, size)

    def encode(self, cells: Sequence[str]) -> Encoded:
        return self.encode_pixels(pixels_of(self.name, cells, self.height, self.width))

    def encode_pixels(self, images: Pixels) -> Encoded:
        """The features of an array of shape (images, height, width)."""
        if images.dtype != np.uint8 or images.shape[1:] != (self.height, self.width):
            raise InputError(f"the images must be {self.height} high, {self.width} wide, and of type uint8")
        encoded = np.empty((len(images), self.block.size), dtype=np.int16)
        bank = None if self.filters is None else filter_bank(self.filters, self.seed)
        batch = max(1, _CHUNK // (math.prod(self.shrunk) * (self.filters or 1)))
        for start in range(0, len(images), batch):
            sums = self._sum_squares(images[start : start + batch])
            strength = sums if bank is None else _responses(sums, bank, self.pool)
            share = np.minimum(strength.reshape(len(sums), -1) / (WHITE * self.shrink**2), 1)
            encoded[start : start + batch] = np.rint((share if bank is None else np.sqrt(share)) * UNIT)
        return encoded

    def decode(self, features: Encoded) -> Value:
        """The pixels in base64, as a cell has them, unless only filters' responses are held."""
        if self.filters is not None:
            return super().decode(features)
        shrunk = "shrunk to {} × {}".format(*self.shrunk) * (self.shrink > 1)
        return Value(cell_of(self.picture(features / UNIT)), shrunk)

    def picture(self, features: Floats) -> Pixels:
        """Pixel features, from 0 for black to 1 for white, as an image of the `shrunk` size."""
        if self.filters is not None or features.shape != (self.block.size,):
            raise InputError("a picture takes one feature a pixel, from an image column without filters")
        return np.asarray(np.rint(features.clip(0, 1) * WHITE), dtype=np.uint8).reshape(self.shrunk)

    def describe(self) -> str:
        shrunk = " shrunk to {} × {},".format(*self.shrunk) if self.shrink > 1 else ""
        form = "pixels" if self.filters is None else "random convolutional features"
        return f"a grey image of {self.height} × {self.width},{shrunk} as {self.block.size:,} {form}"

    def _sum_squares(self, images: Pixels) -> Floats:
        (height, width), side = self.shrunk, self.shrink
        squares = images[:, : height * side, : width * side].reshape(-1, height, side, width, side)
        return np.asarray(squares.sum(axis=(2, 4), dtype=np.float64))


def fitted_image(name: str, height: int, width: int, filters: int | None = None) -> ImageColumn:
    """A column for images of this size, shrunk as little as the limit on features allows."""
    shrink = 1
    while (height // shrink) * (width // shrink) > limits.FEATURES and shrink < min(height, width):
        shrink += 1
    if filters is not None and (filters < 1 or min(height, width) // shrink < KERNEL + 3):
        raise InputError(f"filters must be 1 or more, on images of at least {KERNEL + 3} pixels a side")
    return ImageColumn(name=name, height=height, width=width, shrink=shrink, filters=filters)


def cell_of(image: Pixels) -> str:
    """The cell that holds one image."""
    return base64.b64encode(image.tobytes()).decode()


def pixels_of(column: str, cells: Sequence[str], height: int, width: int) -> Pixels:
    """The images in these cells."""
    data = bytearray()
    for index, cell in enumerate(cells):
        try:
            image = base64.b64decode(cell, validate=True)
        except ValueError:
            raise CellError(index, column, "an image must be its grey pixels in base64") from None
        if len(image) != height * width:
            raise CellError(index, column, f"the image has {len(image):,} pixels, not {height} × {width}")
        data += image
    return np.frombuffer(data, dtype=np.uint8).reshape(len(cells), height, width)


def filter_bank(count: int, seed: int) -> Floats:
    """Whole-number filters with a mean near 0, one a column. SHAKE's stream never changes; NumPy's can."""
    stream = hashlib.shake_256(f"expunge filters {seed}".encode()).digest(count * KERNEL**2)
    weights = (np.frombuffer(stream, dtype=np.uint8) % 32).reshape(count, -1).T.astype(np.float64)
    return np.ascontiguousarray(weights - np.rint(weights.mean(axis=0)))


def _responses(images: Floats, bank: Floats, pool: int) -> Floats:
    """Each filter's mean positive response in each part of each image, over the filter's length."""
    patches = sliding_window_view(images, (KERNEL, KERNEL), axis=(1, 2))
    count, height, width = patches.shape[:3]
    responses = (patches.reshape(-1, KERNEL**2) @ bank).reshape(count, height, -1)
    np.maximum(responses, 0, out=responses)
    down, across = _parts(height, pool), _parts(width, pool)
    sums = across @ (down @ responses).reshape(count, pool, width, -1)
    areas = np.outer(down.sum(axis=1), across.sum(axis=1))[:, :, None]
    return np.asarray(sums / (areas * np.sqrt(np.square(bank).sum(axis=0))))


def _parts(length: int, pool: int) -> Floats:
    """The matrix of 0s and 1s that sums `pool` nearly equal runs."""
    edges = np.arange(pool + 1) * length // pool
    return np.repeat(np.eye(pool), np.diff(edges), axis=1)
