"""A site's draft, which is all that it shows of its file. Every decision and count in it has noise."""

import codecs
from enum import StrEnum, auto
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from expunge import limits
from expunge.errors import InputError, first_problem
from expunge.features.cells import fold
from expunge.features.dates import Order
from expunge.features.names import column_key

Count = Annotated[int, Field(ge=0, le=8 * limits.ROWS)]
Text = Annotated[str, Field(min_length=1)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Holds(StrEnum):
    """What a column holds at one site."""

    CATEGORIES = auto()
    NUMBERS = auto()
    TEXT = auto()
    IMAGES = auto()
    IDS = auto()
    PERSONAL = auto()
    """Names, addresses or the like."""
    DATES = auto()
    """They are shown as numbers of years."""
    LITTLE = auto()
    """Too few subjects have a value to say more."""
    SKIPPED = auto()


class SharedValue(_Frozen):
    """A value that ten or more subjects have, where "" is a missing one."""

    value: Annotated[str, AfterValidator(fold)]
    at_least: Count
    """How many have it: 10, 20, 40, 80 and so on."""
    repeated: bool | None = None
    """Whether the columns and values before it give it for all but a few. None if the site cannot tell."""


class Scale(_Frozen):
    """Round bounds and a round median of numbers that vary."""

    low: FiniteFloat
    median: FiniteFloat
    high: FiniteFloat

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not (self.low <= self.median <= self.high and self.low < self.high):
            raise ValueError("low, median and high must rise")
        return self


class Range(_Frozen):
    """Ten or more subjects have a number from `low` up to, but not, `high`. None is no limit."""

    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    at_least: Count
    """How many do: 10, 20, 40, 80 and so on."""


class ColumnDraft(_Frozen):
    """What a site shows of one column."""

    name: Text
    holds: Holds
    count: Count = 0
    """About how many subjects have a number, or how many texts there are."""
    values: tuple[SharedValue, ...] = ()
    others: bool = False
    """Of categories: whether ten or more subjects have one that is not listed."""
    leading: bool = False
    """Of codes that are each too rare to list: `values` has their first characters."""
    scale: Scale | None = None
    ranges: tuple[Range, ...] = ()
    """Of the numbers that are not among `values`."""
    repeated: bool | None = None
    """Of numbers: whether the columns before it give it for all but a few. None if the site cannot tell."""
    order: Order | None = None
    """Of dates: how the site writes them, if it is as in 01/02/2024."""
    size: tuple[Annotated[int, Field(ge=1, le=limits.FILE_BYTES)], ...] | None = Field(
        default=None, min_length=2, max_length=2
    )
    """Of images: the height and the width."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if (self.size is None) == (self.holds is Holds.IMAGES):
            raise ValueError("images have a size, and nothing else has")
        if len({shared.value for shared in self.values}) < len(self.values):
            raise ValueError("a value is listed twice")
        return self


class CrossTrial(_Frozen):
    """So many crosses of these columns are each new for ten or more of a site's subjects."""

    columns: tuple[Text, ...] = Field(min_length=2, max_length=limits.COLUMNS)
    crosses: int = Field(ge=0, le=limits.FEATURES)

    @property
    def keys(self) -> set[str]:
        """The columns, however a site spells their names."""
        return set(map(column_key, self.columns))


class SiteDraft(_Frozen):
    """One site's labels and columns, the latter in the order of its file."""

    format: Literal["expunge site draft 1"]
    site: str = Field(min_length=1, max_length=limits.NAME_CHARACTERS)
    apart: bool
    """Whether all of it was drafted from people who will not be trained on."""
    subjects: Count = 0
    """About how many were counted."""
    labels: tuple[Text, ...]
    """Those that ten or more subjects have."""
    quantity: bool = False
    """Whether the label is a quantity, and no class."""
    columns: tuple[ColumnDraft, ...] = Field(max_length=2 * limits.COLUMNS)
    trials: tuple[CrossTrial, ...] = Field(default=(), max_length=2 * limits.COLUMNS)
    """One for each time that columns were drafted, if there were two to cross."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({column_key(column.name) for column in self.columns}) < len(self.columns):
            raise ValueError("two columns' names differ only in case, or in _, - and space")
        return self

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        """Read a draft's JSON. Raises `InputError`, which names the `source`."""
        try:
            return cls.model_validate_json(data.removeprefix(codecs.BOM_UTF8), strict=True)
        except ValidationError as error:
            raise InputError(f"{source} is not a site's draft ({first_problem(error)})") from None

    def text(self) -> str:
        """As JSON that a person can check before it leaves the site."""
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"
