"""An attack that is run before an erasure and again after it."""

from dataclasses import asdict
from typing import ClassVar

from expunge.attacks import Estimate
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.plan import AttackName, Variant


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


class FourModels(Experiment):
    """The same attack on the model before and after, on one retrained, and on one trained with noise."""

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self.found[Variant.BEFORE] = self.measure(context.before)

    def conclude(self) -> None:
        if served := self.context.served():
            self.found[Variant.AFTER] = self.measure(served)
        self.found[Variant.RETRAINED] = self.measure(self.context.retrained)
        self.found[Variant.PRIVATE] = self.measure(self.context.private)

    def measure(self, target: Target) -> Json:
        """Attack one model. Returns at least what `score` gives."""
        raise NotImplementedError


def score(figure: Estimate, chance: float, *, works: bool | None = None) -> Json:
    """Unless told otherwise, an attack works when its whole interval lies above chance."""
    works = figure.low > chance if works is None else works
    return {"figure": asdict(figure), "chance": chance, "works": works}
