"""How a site tells the rounds of a real training from a lead's probes.

A lead that may choose any broadcast can read records out of the answers. So a site follows the training with
a `RoundChecks`, which knows only the controller's terms, the broadcasts and the site's own answers. Where a
step depends on every site's answer, each site works out its *evidence*: sums whose total, which the sites add
up for themselves, shows whether the step is real.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.models.kind import LEAD_ONLY, OFFSET, Kind, State

# Two parties' results for the same step may differ by this share of their size.
ROUNDING = 1e-9
FINISHED = "the training has had its last round"
NO_STEP = "a site has declined a round that no step led to"


class Objection(Exception):
    """A broadcast that no honest lead sends. The message says why, and quotes nothing."""


@dataclass(frozen=True)
class Terms:
    """What the controller tells the sites of one training."""

    width: int
    classes: tuple[str, ...]
    given: Arrays
    rows: int = 0
    """The number of records at all the sites together."""


class RoundChecks:
    """One site's view of one training. This base holds the lead to the start and to the number of rounds.

    For each round after the first the site calls `follow`, then `confirm` if the class `has_evidence`.
    It calls `declines` once it has its own answer. The first two raise `Objection`.
    """

    has_evidence: ClassVar[bool] = False

    def __init__(self, kind: Kind, terms: Terms) -> None:
        self.kind, self.terms = kind, terms
        self.most_rounds = kind.max_rounds

    def begin(self, broadcast: Arrays) -> None:
        """Raises `Objection` unless this is the first broadcast. An array that is drawn at random is free."""
        start = self._start()
        if not alike(public(start), broadcast):
            again = self._start()
            drawn = {
                n: broadcast[n] for n in broadcast.keys() & start if not np.array_equal(start[n], again[n])
            }
            if not (same_shapes(public(start), broadcast) and alike(public(start) | drawn, broadcast)):
                raise Objection("its first broadcast is not the start that the controller ordered")

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        """This site's evidence on the step from `last`, given its `own` answer, or None if it declined."""
        return {}

    def confirm(self, last: Arrays, broadcast: Arrays, evidence: Arrays) -> None:
        """Judge the step by the total of every site's evidence."""

    def declines(self, broadcast: Arrays, own: Arrays) -> bool:
        """Whether the site's own answer already shows that the lead must step back, and so is not needed."""
        return False

    def _start(self) -> Arrays:
        given = {name: array for name, array in self.terms.given.items() if not name.startswith(OFFSET)}
        return self.kind.start(self.terms.width, self.terms.classes, given)


class OneRound(RoundChecks):
    """For a kind that is trained in one round."""

    def __init__(self, kind: Kind, terms: Terms) -> None:
        super().__init__(kind, terms)
        self.most_rounds = 1


class Replay(RoundChecks):
    """For a kind whose steps are not random. The evidence is the whole answer, so sites can replay."""

    has_evidence = True
    _hidden: Arrays

    def begin(self, broadcast: Arrays) -> None:
        super().begin(broadcast)
        self._keep_hidden(self._start())

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        return own or {}

    def confirm(self, last: Arrays, broadcast: Arrays, evidence: Arrays) -> None:
        for outcome in self._outcomes(last, evidence):
            if not isinstance(outcome, State) and alike(public(outcome), broadcast):
                return self._keep_hidden(outcome)
        raise Objection("its broadcast is not the step that follows from the sites' answers")

    def _outcomes(self, last: Arrays, total: Arrays) -> Iterator[State | Arrays]:
        """A step may turn on a comparison within rounding, which another machine decides otherwise."""
        for scale in (1.0, 1 - 1e-12, 1 + 1e-12):
            scaled = {name: np.asarray(array * scale) for name, array in total.items()}
            yield self.kind.advance(self.terms.classes, last | self._hidden, scaled)

    def _keep_hidden(self, broadcast: Arrays) -> None:
        self._hidden = {name: array for name, array in broadcast.items() if name.startswith(LEAD_ONLY)}


class ChecksRounds(Kind):
    """The kind says itself how a site checks its rounds."""

    @abstractmethod
    def round_checks(self, terms: Terms) -> RoundChecks:
        """New checks, for one training."""


class StepsBack(ChecksRounds):
    """A site may decline a broadcast that overshoots, and the lead then goes on without a total."""

    @abstractmethod
    def step_back(self, broadcast: Arrays) -> Arrays:
        """What `advance` would have returned. Raises `InputError` if there is no step to take back."""


def public(broadcast: Arrays) -> Arrays:
    """The arrays that the sites are sent."""
    return {name: array for name, array in broadcast.items() if not name.startswith(LEAD_ONLY)}


def same_shapes(first: Arrays, second: Arrays) -> bool:
    """Whether they have the same names, and under each the same shape."""
    return {n: np.shape(a) for n, a in first.items()} == {n: np.shape(a) for n, a in second.items()}


def same(first: Arrays, second: Arrays) -> bool:
    """Whether they are the same arrays exactly."""
    return first.keys() == second.keys() and all(np.array_equal(a, second[n]) for n, a in first.items())


def alike(first: Arrays, second: Arrays) -> bool:
    """Whether they are the same arrays, up to `ROUNDING`."""
    return same_shapes(first, second) and all(close(array, second[name]) for name, array in first.items())


def close(expected: Floats, found: Floats) -> bool:
    """Whether an array is as expected, up to `ROUNDING`."""
    return bool(np.abs(expected - found).max(initial=0) <= ROUNDING * np.abs(expected).max(initial=1))
