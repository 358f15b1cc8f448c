"""Free text as hashed word counts, which needs no vocabulary and so keeps nobody's words."""

import re
import zlib
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from expunge import limits
from expunge.arrays import UNIT, Encoded
from expunge.features.cells import fold
from expunge.features.columns import Column
from expunge.features.layout import Block, Shape

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"\d+|[^\W\d_{_UNSPACED}]+|\S")


class TextColumn(Column):
    """Feature j is min(n, cap) / cap, for the n tokens whose CRC-32 is j modulo `buckets`."""

    type: Literal["text"] = "text"
    buckets: int = Field(default=2048, ge=1, le=limits.FEATURES)
    cap: Literal[1, 2, 4, 8, 16] = 1

    @property
    def block(self) -> Block:
        return Block(Shape.DENSE, self.buckets)

    def encode(self, cells: Sequence[str]) -> Encoded:
        encoded = np.zeros((len(cells), self.buckets), dtype=np.int16)
        for row, cell in zip(encoded, cells, strict=True):
            hashes = np.array([zlib.crc32(t.encode(errors="replace")) for t in tokens(cell)], dtype=np.int64)
            counts = np.bincount(hashes % self.buckets, minlength=self.buckets)
            row[:] = np.minimum(counts, self.cap) * (UNIT // self.cap)
        return encoded

    def describe(self) -> str:
        return f"free text, with its words hashed into {self.buckets:,} buckets"


def tokens(text: str) -> list[str]:
    """Words without their case, and single symbols. A number of over two digits keeps only its length."""
    return ["0" * len(t) if len(t) > 2 and t.isdecimal() else t for t in _TOKEN.findall(fold(text))]


def count_words(text: str) -> int:
    """Roughly how many words a text has, taking two Chinese or Japanese characters as one."""
    return len(text.split()) + len(re.findall(f"[{_UNSPACED}]", text)) // 2
