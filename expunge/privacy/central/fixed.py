"""The exact part of a model that was learnt wholly with noise: fixed weights and a count of each class."""

from collections.abc import Sequence
from dataclasses import dataclass

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.kind import Rows, State
from expunge.models.summation import AddsUp
from expunge.privacy.kind import CentrallyPrivate


@dataclass(frozen=True, kw_only=True)
class Fixed(AddsUp):
    """State: `weights` (frozen) and `counts`.

    The counts are exact, so that an erasure has something to audit. No score depends on them.
    """

    name = "fixed"
    public = ("weights",)
    per_class = frozenset({"weights", "counts"})

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if given["weights"].shape != (width, len(classes)):
            raise InputError(f"the given weights must have {width} rows and {len(classes)} columns")
        return {"weights": given["weights"]}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        return {"counts": rows.targets(classes).sum(axis=0)}

    def weights(self, state: State) -> Floats:
        return state.arrays["weights"]


@dataclass(frozen=True, kw_only=True)
class WhollyPrivate(CentrallyPrivate):
    """A kind whose weights all come from its noisy phase, so that an erasure moves no score."""

    learnt = ("weights",)

    @property
    def exact(self) -> Fixed:
        return Fixed(declared=self.declared)
