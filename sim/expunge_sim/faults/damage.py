"""Choosing one file of a run's folder from a seed, and damaging it."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

import numpy as np

from expunge.errors import InputError

T = TypeVar("T")

# Each is as likely as the next, however many files it matches.
PATTERNS = (
    "parties/*/blobs/*",
    "parties/*/keys/*",
    "parties/*/store.sqlite*",
    "parties/*/*",
    "parties/*/identity/*",
    "subjects/*",
    "certificates/*",
    "harness/*",
    "harness/*/*",
    "*",
)


class DamageType(StrEnum):
    CUT = "cut short"
    ZEROED = "zeroed at its end"
    FLIPPED = "changed in one byte"


def pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    """One of the choices. It takes one number from `rng` whatever they are, so later draws are the same."""
    return choices[int(rng.random() * len(choices))]


def choose_file(rng: np.random.Generator, folder: Path, patterns: Sequence[str]) -> Path:
    """A file that is not empty. Those whose names are random are told apart by their age."""

    def place(path: Path) -> tuple[Path, int, str]:
        named_at_random = path.parent.name in ("blobs", "keys", "certificates")
        return path.parent, path.stat().st_mtime_ns * named_at_random, path.name

    found = ([p for p in folder.glob(pattern) if p.is_file() and p.stat().st_size] for pattern in patterns)
    if not (groups := [group for group in found if group]):
        raise InputError(f"no file in {folder} matches {', '.join(patterns)}")
    return pick(rng, sorted(pick(rng, groups), key=place))


def damage(rng: np.random.Generator, path: Path) -> DamageType:
    """Damage a file in a way that its reader can notice."""
    types = list(DamageType)
    if path.suffix == ".toml":
        # Settings without their last lines are other settings.
        types.remove(DamageType.CUT)
    elif path.suffix == ".sqlite":
        # SQLite keeps no checksum of its pages.
        types.remove(DamageType.FLIPPED)
    chosen, content = pick(rng, types), path.read_bytes()
    place = int(rng.random() * len(content))
    ends = {
        DamageType.CUT: b"",
        DamageType.ZEROED: bytes(len(content) - place),
        DamageType.FLIPPED: bytes([content[place] ^ 0xFF]) + content[place + 1 :],
    }
    path.write_bytes(content[:place] + ends[chosen])
    return chosen
