"""Kinds whose sites each train on their own records, so that the model depends on who is at which site."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from expunge.arrays import Arrays
from expunge.errors import InputError, Reason
from expunge.models.capabilities import Retrains
from expunge.models.kind import Kind, Rows


@dataclass(frozen=True)
class Place:
    """Which of a training's sites has some records."""

    site: str
    number: int
    """Its position among the `sites`, from 0."""
    sites: int

    @classmethod
    def of(cls, site: str, sites: Sequence[str]) -> "Place":
        return cls(site, list(sites).index(site), len(sites))


ALONE = Place("the site", 0, 1)


class LocalTraining(ABC):
    """One site's part in one training. It may remember earlier rounds."""

    @abstractmethod
    def answer(self, broadcast: Arrays) -> Arrays:
        """The site's answer to the next round."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the records, and of all that was learnt from them. Any thread may call this."""


class TrainsLocally(Retrains):
    """The sites' answers add up, but not to those of their pooled records.

    So whoever repeats the training keeps the sites apart. Training magnifies any rounding, so the answers
    are added exactly, masked or not.
    """

    @property
    def shows_each_site(self) -> str:
        """Why the total would show each site's own answer, which no mask could hide. Empty if it does not."""
        return ""

    @abstractmethod
    def local_training(self, rows: Rows, classes: Sequence[str], place: Place) -> LocalTraining:
        """Begin a training on all of one site's records. Their order must not matter."""

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        with closing(self.local_training(rows, classes, ALONE)) as training:
            return training.answer(broadcast)


def check_maskable(kind: Kind) -> None:
    """Raises `InputError` for a kind whose masked total would hide nothing."""
    if isinstance(kind, TrainsLocally) and kind.shows_each_site:
        raise InputError(
            f"{kind.shows_each_site}, and masks let only their sum be read. Choose one that averages, or set "
            "masked = false on the model, which lets the lead and the auditor read each site's answer",
            Reason.NOT_ALLOWED,
        )
