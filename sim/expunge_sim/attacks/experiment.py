"""An attack that is run before an erasure and again after it."""

from abc import ABC, abstractmethod
from dataclasses import asdict

from expunge.attacks import Estimate
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.plan import Variant


class Experiment(ABC):
    """Its findings are kept and shown, so they hold rates and never a record, a score or a guess."""

    def __init__(self, context: AttackContext) -> None:
        self.context = context
        self.found: dict[Variant, Json] = {}

    @abstractmethod
    def begin(self) -> None:
        """Called before anyone is erased."""

    @abstractmethod
    def erased(self, subject: str) -> None:
        """Called after each erasure, when they are made one at a time."""

    @abstractmethod
    def conclude(self) -> None:
        """Complete `found`."""


class FourModels(Experiment):
    """The same attack on the model before and after, on one retrained, and on one trained with noise."""

    def begin(self) -> None:
        self.found[Variant.BEFORE] = self.measure(self.context.before())

    def erased(self, subject: str) -> None:
        """Only the end matters."""

    def conclude(self) -> None:
        self.found |= {variant: self.measure(target) for variant, target in self.context.afterwards()}

    @abstractmethod
    def measure(self, target: Target) -> Json:
        """At least what `score` gives."""


def score(figure: Estimate, chance: float, *, works: bool | None = None) -> Json:
    """Unless told otherwise, an attack works when its whole interval lies above chance."""
    return {
        "figure": asdict(figure),
        "chance": chance,
        "works": figure.low > chance if works is None else works,
    }
