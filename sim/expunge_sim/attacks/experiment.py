"""An attack that is run before an erasure and again after it."""

from dataclasses import asdict
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from expunge.attacks import Estimate
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.plan import AttackName, Variant

Outcomes = TypeVar("Outcomes")

# A model that never saw the subjects gives nothing of theirs away, however lucky an attack on it is.
BASELINE: Json = {"works": False, "baseline": True}


class Experiment:
    """One attack on one model, made before the erasure. `found` holds rates, and never a record or guess."""

    name: ClassVar[AttackName]
    unit: ClassVar[str]

    def __init__(self, context: AttackContext) -> None:
        self.context = context
        self.found: dict[Variant, Json] = {}

    def erased(self, subject: str) -> None:
        """Called after each erasure, when they are made one at a time."""

    def conclude(self) -> None:
        """Called after the last erasure, to complete `found`."""


class FourModels(Experiment, Generic[Outcomes]):
    """The same attack on the model before and after, on one retrained, and on a private one."""

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self.found[Variant.BEFORE], _ = self.measure(context.before)

    def conclude(self) -> None:
        after = None
        if served := self.context.served():
            self.found[Variant.AFTER], after = self.measure(served)
        self.found[Variant.RETRAINED], retrained = self.measure(self.context.retrained)
        self.found[Variant.PRIVATE], _ = self.measure(self.context.private)
        self.found[Variant.RETRAINED] |= BASELINE
        if after is not None:
            self.found[Variant.AFTER] |= self.compare(after, retrained)

    def measure(self, target: Target) -> tuple[Json, Outcomes]:
        """Attack one model. Returns at least what `score` gives, and what `compare` needs."""
        raise NotImplementedError

    def compare(self, after: Outcomes, retrained: Outcomes) -> Json:
        """Judge the attack on the served model against that on the retrained one, as `beyond` does."""
        raise NotImplementedError


def score(figure: Estimate, chance: float, *, works: bool | None = None) -> Json:
    """Unless told otherwise, an attack works when its whole interval lies above chance."""
    works = figure.low > chance if works is None else works
    return {"figure": asdict(figure), "chance": chance, "works": works}


def beyond(excess: Estimate, reference: ArrayLike) -> Json:
    """An attack works when it surely beats a reference on the same subjects, whose mean is then chance."""
    return {"chance": float(np.asarray(reference).mean()), "works": excess.low > 0, "excess": asdict(excess)}
