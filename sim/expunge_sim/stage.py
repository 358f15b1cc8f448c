"""What a scenario's events play on: the client, a narrator, and the list of unmet expectations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

from expunge.errors import InputError
from expunge.runtime.clock import Clock
from expunge.runtime.journal import Journal
from expunge.runtime.party import CLOCK, JOURNAL

if TYPE_CHECKING:
    from expunge_sim.client import Client
    from expunge_sim.results import Results


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """A console on which users' text stays text."""
    return Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def listed(subjects: Sequence[str]) -> str:
    if len(subjects) > 4:
        return f"{len(subjects):,} subjects"
    return f"subject{'s' * (len(subjects) > 1)} {', '.join(subjects)}"


class Stage:
    def __init__(self, client: "Client", results: "Results", out: Console) -> None:
        self.client, self.results, self.out = client, results, out
        self.unmet: list[str] = []
        self.rng = np.random.default_rng([client.folder.scenario.seed, 1])
        self.drawn: set[str] = set(client.folder.scenario.named_subjects())
        harness = client.folder.harness
        self.journal = Journal(harness / JOURNAL, Clock(None if client.folder.deployed else harness / CLOCK))

    def say(self, text: str) -> None:
        self.out.print(printable(text), soft_wrap=True)
        self.journal.record("told", text=text.strip())

    def expect(self, what: str, expected: object, found: object) -> None:
        if expected is not None and expected != found:
            self.unmet.append(f"{what}: expected {expected}, found {found}")

    def draw(self, count: int) -> list[str]:
        """Trained-on subjects at random, whom no other event names."""
        pool = [subject for subject in self.client.population.members if subject not in self.drawn]
        if count > len(pool):
            raise InputError(f"an event draws {count:,} subjects, and only {len(pool):,} are left")
        chosen = [pool[place] for place in self.rng.permutation(len(pool))[:count]]
        self.drawn.update(chosen)
        return chosen

    @contextmanager
    def working(self, text: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Show progress on a terminal. Elsewhere, long work is announced by a line."""
        counted = [BarColumn(), MofNCompleteColumn()] if total else []
        columns = [
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            *counted,
            TimeElapsedColumn(),
        ]
        if not self.out.is_terminal and (total or 0) >= 1_000:
            self.out.print(f"{printable(text)} ...", soft_wrap=True)
        with Progress(
            *columns, console=self.out, transient=True, disable=not self.out.is_terminal
        ) as progress:
            task = progress.add_task(printable(text), total=total)
            yield lambda done: progress.advance(task, done)
