"""What a scenario can ask of an attack."""

from enum import StrEnum, auto
from typing import Self

from pydantic import Field, model_validator

from expunge.runtime.config import Name, Settings

# The averaging attacker has so many releases on each side of an erasure.
AVERAGED = 25


class AttackName(StrEnum):
    MEMBERSHIP = auto()
    ATTRIBUTE = auto()
    INVERSION = auto()
    VERSIONS = auto()
    LEFTOVER = auto()
    DIFFERENCING = auto()
    IDENTIFICATION = auto()
    AVERAGING = auto()
    STORED = auto()

    @property
    def rebuilds(self) -> bool:
        """Whether it rebuilds a record from the gradient of the model's risk."""
        return self in (AttackName.VERSIONS, AttackName.LEFTOVER)

    @property
    def compares_releases(self) -> bool:
        """Whether it compares consecutive releases, and allows for their noise."""
        return self in (AttackName.DIFFERENCING, AttackName.IDENTIFICATION, AttackName.AVERAGING)

    @property
    def one_at_a_time(self) -> bool:
        """Whether it is aimed at single erasures."""
        return self.rebuilds or self.compares_releases


class Variant(StrEnum):
    """The models that are compared. The first two are served; the harness trains the rest."""

    BEFORE = auto()
    AFTER = auto()
    RETRAINED = auto()
    PRIVATE = auto()
    PAPERS_Q1 = "papers-q1"
    ALONE = auto()
    """Erased as a service does it, from a model that has had no other erasure."""
    UNDEFENDED = auto()
    """The same erasures, without the defence that the attack tests."""


class ExpectedOutcome(Settings):
    """What is expected on one variant: of one attack and model, or of all."""

    on: Variant
    works: bool
    attack: AttackName | None = None
    model: Name | None = None


class AttackPlan(Settings):
    """The keys of a scenario's `attack` event that say what to attack, and what to expect."""

    attacks: tuple[AttackName, ...] = Field(min_length=1)
    model: Name | tuple[Name, ...] = ()
    """Every trained model that is serving, if unset."""
    column: str | None = None
    """The column that `attribute` guesses."""
    epsilon: float = Field(default=1.0, gt=0, le=1e7)
    """Of the private model that is trained for comparison."""
    show_erased: bool = False
    """Keep the pictures from before the erasure, which show the people who were erased."""
    outcomes: tuple[ExpectedOutcome, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (AttackName.ATTRIBUTE in self.attacks) != (self.column is not None):
            raise ValueError("the attribute attack and a column to guess go together")
        return self

    def targets(self, name: str) -> bool:
        return not self.model or name in ((self.model,) if isinstance(self.model, str) else self.model)
