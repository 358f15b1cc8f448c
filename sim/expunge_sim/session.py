"""What a scenario's events act on: a session with a simulation, and its random draws."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.console import Console

from expunge.errors import InputError
from expunge_operator.session import Session
from expunge_sim.client import Client
from expunge_sim.results import RunResults


class RunSession(Session):
    """`drawn` has the subjects whom an event has named or drawn, so that no later draw takes them."""

    client: Client
    results: RunResults

    def __init__(self, client: Client, out: Console, events: Sequence[Any] = ()) -> None:
        super().__init__(client, out)
        self.results, self.events = RunResults(client), events
        self.rng = np.random.default_rng([client.folder.scenario.seed, 1])
        self.drawn: set[str] = set(client.folder.scenario.named_subjects())

    @classmethod
    def open(cls, path: Path, out: Console) -> Self:
        return cls(Client(path), out)

    def draw(self, count: int) -> list[str]:
        """Trained-on subjects at random, whom no other event names."""
        pool = [subject for subject in self.client.population.members if subject not in self.drawn]
        if count > len(pool):
            raise InputError(f"an event draws {count:,} subjects, and only {len(pool):,} are left")
        chosen = [pool[place] for place in self.rng.permutation(len(pool))[:count]]
        self.drawn.update(chosen)
        return chosen
