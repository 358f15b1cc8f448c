"""Differencing and picking out, on the releases of real erasures.

Those who are erased consent again and rejoin, so the model keeps its size, and the few who move it most can
be tried many times, each with new noise.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from expunge import attacks
from expunge.attacks.separation import mean_share
from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import RequestState
from expunge_sim.attacks.context import AttackContext
from expunge_sim.attacks.history import History
from expunge_sim.attacks.plan import AVERAGED
from expunge_sim.bench.exposure.figures import Rate
from expunge_sim.client import Client
from expunge_sim.session import RunSession

MOST_EXCESS, MOST_OF_ANYONE, MOST_OF_MOVERS = 0.05, 0.02, 0.10
# Attacks on exact weights are slow, and their result is not in doubt.
UNDEFENDED_TRIALS = 30
ANYONE, MOVERS = "random subjects", "the 1% who move it most"
ATTACKERS = {
    "likelihood": "by likelihood",
    "direction": "by direction",
    "informed": "knowing the weights too",
}


def erase(client: Client, subject: str) -> None:
    """Raises `ExpungeError` unless the subject ends up erased."""
    if (request := client.erase(subject)).state != RequestState.ERASED:
        raise ExpungeError(Reason.AUDIT_FAILED, f"a request ended as {request.state}: {request.reason}")


class Trials:
    """Erases people from one model, and attacks the releases. Afterwards everyone is in it again."""

    def __init__(self, session: RunSession, context: AttackContext) -> None:
        self._client, self._rng, self._context = session.client, session.rng, context
        self._history = History(context)
        kind, members = self._history.kind, self._history.members
        first = attacks.Observed.of(kind, context.stored_before, kind.weights(context.stored_before))
        order = np.argsort(-attacks.Identification(kind, members, first).sizes)
        self._everyone: list[str] = np.asarray(members.subjects)[order].tolist()
        self._movers = self._everyone[: math.ceil(len(order) / 100)]

    def two_releases(self, count: int) -> Iterator[Rate]:
        """The attacks that have one release on each side of an erasure."""
        for whom, pool, most in (
            (ANYONE, self._everyone, MOST_OF_ANYONE),
            (MOVERS, self._movers, MOST_OF_MOVERS),
        ):
            # Someone who is out of the model is no candidate, so only a few of the pool are out at once.
            numbers = self._rounds(pool, count, min(AVERAGED, math.ceil(len(pool) / 20)), 0)
            yield from self._differencing(whom, numbers)
            yield from self._picking(f"Picked out, of {whom}", numbers, 1, most)

    def averaging(self, count: int) -> Iterator[Rate]:
        """The attack that has `AVERAGED` releases on each side."""
        self._rounds(self._everyone, AVERAGED, AVERAGED, 0)
        for whom, pool in (ANYONE, self._everyone), (MOVERS, self._movers):
            numbers = self._rounds(pool, count, min(AVERAGED, math.ceil(len(pool) / 5)), AVERAGED - 1)
            yield from self._picking(f"Picked out by averaging, of {whom}", numbers, AVERAGED, None)

    def _rounds(self, pool: Sequence[str], count: int, together: int, own: int) -> list[int]:
        """Erase so many of the pool `together`, then the attacker's `own`, and have all rejoin.

        Returns the numbers of the `count` releases that the pool's erasures made.
        """
        numbers: list[int] = []
        while left := count - len(numbers):
            chosen = self._rng.choice(pool, min(together, left), replace=False).tolist()
            others = np.setdiff1d(self._everyone[len(self._movers) :], chosen)
            leaving = [*chosen, *self._rng.choice(others, own, replace=False).tolist()]
            made = []
            for subject in leaving:
                erase(self._client, subject)
                made.append(self._history.note([subject]))
            numbers += made[: len(chosen)]
            self._client.consent(leaving)
            self._client.change_model(self._context.name, "join")
            self._client.settle()
            if self._client.model(self._context.name).subjects != len(self._everyone):
                raise ExpungeError(
                    Reason.WRONG_STATE, "those who consented again have not rejoined the model"
                )
            self._history.note(leaving, joining=True)
        return numbers

    def _differencing(self, whom: str, numbers: list[int]) -> Iterator[Rate]:
        bare, attack = (self._history.differencing(noisy=noisy) for noisy in (False, True))
        commonest = attack.guessing.commonest(self._context.strangers, len(self._context.classes))
        blind, undefended, customer, knowing = [], list[attacks.Recovered](), [], []
        for erasure in self._history.erasures(1, numbers):
            blind.append(erasure.scored(attack.guessing, commonest).share)
            customer.append(erasure.recovered(attack, noisy=True).share)
            knowing.append(erasure.recovered(attack, noisy=True, knows_h=True).share)
            if whom == ANYONE and len(undefended) < UNDEFENDED_TRIALS:
                undefended.append(erasure.recovered(bare, noisy=False))
        name, most = f"Differencing, of {whom}", MOST_EXCESS if whom == ANYONE else None
        if undefended:
            shares = [each.share for each in undefended]
            yield Rate.of(f"{name}: recovered without noise", mean_share(shares), len(shares))
            yield Rate.of_hits(f"{name}: whole without noise", [each.whole for each in undefended])
        yield Rate.of(f"{name}: guessing the commonest", mean_share(blind), len(blind))
        for who, shares in ("a customer's gain on that", customer), ("the gain, knowing H", knowing):
            yield Rate.of(f"{name}: {who}", attacks.excess(shares, blind), len(shares), most)

    def _picking(self, name: str, numbers: list[int], span: int, most: float | None) -> Iterator[Rate]:
        bare, served, stayed, blind = list[bool](), [], [], []
        for erasure in self._history.erasures(span, numbers):
            served.append(erasure.named())
            stayed.append(erasure.named_had_they_stayed()["likelihood"])
            blind.append(erasure.moves_most())
            if len(bare) < UNDEFENDED_TRIALS:
                bare.append(erasure.named_without_noise()["likelihood"])
        yield Rate.of_hits(f"{name}: without noise", bare)
        for attacker, how in ATTACKERS.items():
            hits = [named[attacker] for named in served]
            yield Rate.of_hits(f"{name}: {how}", hits, None if attacker == "informed" else most)
        yield Rate.of_hits(f"{name}: by likelihood, had they stayed", stayed)
        yield Rate.of_hits(f"{name}: blindly, as the biggest mover", blind)
