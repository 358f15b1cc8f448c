"""The releases that a customer saves as people leave and join a model, and the attacks' trials on them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from expunge import attacks
from expunge.arrays import Floats
from expunge.attacks import Observed, Recovered, Sample
from expunge.attacks.extraction import visible
from expunge.attacks.target import Positions
from expunge.models.capabilities import changed
from expunge.models.kind import State
from expunge.models.summation import triangles
from expunge.models.summation.exact import Exact
from expunge_sim.attacks.context import AttackContext
from expunge_sim.attacks.validation import with_plain_sums


@dataclass(frozen=True)
class _Change:
    """The members' rows that left or joined, and the weights that were served afterwards."""

    rows: Positions
    joining: bool
    served: Floats


@dataclass(frozen=True)
class Erasure:
    """One person's erasure, with the releases on each side of it."""

    kind: Exact
    erased: Sample
    members: Sample
    """With the model's own features."""
    row: int
    """Which of them was erased."""
    suspected: NDArray[np.bool_]
    """Which members might have been the one: all who were in the model, but for the attacker's own."""
    before: list[Observed]
    after: list[Observed]
    """Each is beside the true model."""
    supposed: list[Observed]
    """The same releases, each beside the model with the person still in it."""

    def recovered(self, attack: attacks.Differencing, *, noisy: bool, knows_h: bool = False) -> Recovered:
        """What differencing gets, from the served weights or from the exact ones."""
        old, new = (each.served if noisy else each.exact for each in (self.before[-1], self.after[0]))
        hessian = self.after[0].factor @ self.after[0].factor.T if knows_h else None
        return self.scored(attack.guessing, attack.beliefs(old, new, hessian))

    def scored(self, guessing: attacks.Guessing, beliefs: attacks.Beliefs) -> Recovered:
        """How much of the erased record these beliefs get right."""
        return guessing.recovered(beliefs, self.erased.features[0], int(self.erased.labels[0]))

    def named(self) -> dict[str, bool]:
        """Whether each attacker of `Picks` names the person, from the served releases."""
        return self._named(self.before, [each.served for each in self.after], self.kind.noise)

    def named_without_noise(self) -> dict[str, bool]:
        """The same, had the exact weights been served."""
        before = [replace(each, served=each.exact) for each in self.before]
        return self._named(before, [each.exact for each in self.after], 0.0)

    def named_had_they_stayed(self) -> dict[str, bool]:
        """The same, from releases with the same draws and the person still in. Any hit is luck or a prior."""
        pairs = zip(self.supposed, self.after, strict=True)
        served = [own.exact + triangles.colour(own.factor, true.draws()) for own, true in pairs]
        return self._named(self.before, served, self.kind.noise)

    def moves_most(self) -> bool:
        """Whether the blind guess is right, which is the candidate who moves the model most."""
        return self._is_them(int(self._attack.sizes.argmax()))

    @cached_property
    def _attack(self) -> attacks.Identification:
        return attacks.Identification(self.kind, self.members[self.suspected], self.before[-1])

    def _named(self, before: list[Observed], served: list[Floats], noise: float) -> dict[str, bool]:
        after = [replace(each, served=weights) for each, weights in zip(self.supposed, served, strict=True)]
        picks = self._attack.pick(before, after, noise)
        return {attacker: self._is_them(place) for attacker, place in vars(picks).items()}

    def _is_them(self, candidate: int) -> bool:
        """To name someone with the same record and label is as good as naming them."""
        named, erased = (
            self.members[np.flatnonzero(self.suspected)[[candidate]]],
            self.members[self.row : self.row + 1],
        )
        return np.array_equal(named.features, erased.features) and np.array_equal(named.labels, erased.labels)


class History:
    """Made before the first change to a model of one record a subject. It ends if a class leaves."""

    def __init__(self, context: AttackContext) -> None:
        self._context, self.kind = context, with_plain_sums(context.kind)
        self._changes = [_Change(np.zeros(0, np.intp), False, self._served())]
        self._ended = False
        self.members = context.members.expanded(context.layout)
        """With the model's own features."""

    def note(self, subjects: Sequence[str], *, joining: bool = False) -> int:
        """Save the release that these subjects' leaving or joining has just made. Returns its number."""
        served = self._context.served()
        self._ended |= served is None or served.classes != self._context.classes
        if not self._ended:
            rows = np.flatnonzero(np.isin(np.asarray(self._context.members.subjects), subjects))
            self._changes.append(_Change(rows, joining, self._served()))
        return len(self._changes) - 1

    def differencing(self, *, noisy: bool) -> attacks.Differencing:
        """The customer's attack, on the model as it is served or without its noise."""
        context, kind = self._context, self.kind if noisy else replace(self.kind, noise=0.0)
        own = np.append(np.square(self.members.features).sum(axis=0), len(self.members))
        penalty = np.square(kind.factor(context.stored_before)).sum(axis=1) - own
        return attacks.Differencing(kind, context.layout, context.strangers, len(context.members), penalty)

    def erasures(self, span: int = 1, numbers: Collection[int] | None = None) -> Iterator[Erasure]:
        """Those that made these releases, or all, with `span` releases on each side.

        Everyone else who leaves within the span is the attacker's own. An erasure is left out if it lacks
        so many releases, or if someone joins before the last of them.
        """
        members, changes, later = self._context.members, self._changes, enumerate(self._states())
        present, states, seen = np.ones(len(members), np.bool_), dict[int, State](), dict[int, Observed]()
        for number, change in enumerate(changes[: len(changes) - span + 1]):
            ahead, window = changes[number : number + span], range(number - span, number + span)
            wanted = number >= span and (numbers is None or number in numbers)
            if wanted and len(change.rows) == 1 and not any(each.joining for each in ahead):
                while window[-1] not in states:
                    place, state = next(later)
                    states = {p: kept for p, kept in (states | {place: state}).items() if p in window}
                seen = {p: seen.get(p) or self._observed(states[p], changes[p]) for p in window}
                erased, suspected = members[change.rows], present.copy()
                for each in ahead[1:]:
                    suspected[each.rows] = False
                before, after = ([seen[p] for p in side] for side in (window[:span], window[span:]))
                supposed = [replace(before[-1], served=after[0].served)]
                for place in window[span + 1 :]:
                    with_them = self.kind.join(states[place], self._context.rows(erased))
                    supposed.append(Observed.of(self.kind, with_them, seen[place].served))
                yield Erasure(
                    self.kind, erased, self.members, int(change.rows[0]), suspected, before, after, supposed
                )
            present[change.rows] = change.joining

    def _states(self) -> Iterator[State]:
        yield (state := self._context.stored_before)
        for change in self._changes[1:]:
            rows = self._context.rows(self._context.members[change.rows])
            yield (state := changed(self.kind, state, rows, joining=change.joining))

    def _observed(self, state: State, change: _Change) -> Observed:
        """What no query shows of the weights is taken to be exact."""
        known = Observed.of(self.kind, state, change.served)
        hidden = known.exact - visible(known.exact, self._context.layout)
        return replace(known, served=change.served + hidden)

    def _served(self) -> Floats:
        return attacks.weights_of(self._context.before.model, self._context.layout)
