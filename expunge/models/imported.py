"""What every kind shares that is named by an import path, and a stand-in for those who must not import it."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, ClassVar, NoReturn

import numpy as np

from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError, Reason
from expunge.models.capabilities import Regresses, Retrains
from expunge.models.kind import Rows, State, squared_loss
from expunge.models.seeds import SEED
from expunge.models.settings import PYTHON_ONLY, Setting

LONGEST_OPTION = 1_000
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True, kw_only=True)
class Imported(Retrains):
    """A model whose code is the user's or a library's. Its `name` is its import path.

    `expunge.models.catalogue` makes a subclass for each path, which has the `name` and the `target`.
    """

    target: ClassVar[Any]
    """What the path names."""

    options: tuple[tuple[str, Any], ...] = field(default=(), metadata=PYTHON_ONLY)
    """The settings that are not this class's fields, and so are meant for the `target`."""

    def check_options(self, known: Collection[str]) -> None:
        """Raises `InputError`, which names the first option that is not among these."""
        for name in (name for name, _ in self.options if name not in known):
            close = get_close_matches(name, known)
            advice = f"did you mean {' or '.join(close)}?" if close else f"it has {', '.join(known)[:600]}"
            raise InputError(f"{self.name} has no setting {name[:80]!r}; {advice}")

    def frozen(self, state: State) -> Arrays:
        return {SEED: state.arrays[SEED]}


class ImportedRegression(Imported, Regresses):
    """Its one score column is the prediction."""

    metric = "R²"

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        return ("value",)

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        return self._numbers(rows.labels)[:, None]

    def predictions(self, classes: Sequence[str], scores: Floats) -> list[str]:
        return [f"{value:.6g}" for value in scores[:, 0]]

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        spread = (truth := self._numbers(labels)).var()
        return float(1 - np.square(scores[:, 0] - truth).mean() / spread) if spread else 0.0

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return squared_loss(scores, targets)

    def _numbers(self, labels: Labels) -> Floats:
        with suppress(ValueError):
            if np.isfinite(numbers := labels.astype(np.float64)).all():
                return numbers
        raise InputError(f"{self.name} is a regression, so its labels must be numbers")


class Described(Imported):
    """All that is known of an imported kind without its code: enough to read and to judge its answers."""

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(f"{self.name} is not imported here", Reason.NOT_ALLOWED)

    summarise = advance = weights = scores = _refuse  # type: ignore[assignment]


class DescribedRegression(Described, ImportedRegression):
    """The same for a regression."""


def described(path: str, *, regresses: bool) -> Described:
    """The stand-in for the kind at this import path."""
    made: Described = type(path, (DescribedRegression if regresses else Described,), {"name": path})()
    return made


def parse_option(name: str, value: object) -> object:
    """A setting as the imported code should get it.

    Text is read as a Python literal if it is one, and as true, false or none in any case. Every number
    travels as a double, so a whole one is taken for an integer: "1.0", as text, is the float.
    """
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    if len(value) > LONGEST_OPTION:
        raise InputError(f"the setting {name[:80]} is longer than {LONGEST_OPTION:,} characters")
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    return value


def unambiguous(settings: Mapping[str, Setting]) -> dict[str, Setting]:
    """With whole floats as text. To scikit-learn, `max_features = 1.0` is every feature, and 1 is one."""
    return {name: repr(v) if isinstance(v, float) and v.is_integer() else v for name, v in settings.items()}
