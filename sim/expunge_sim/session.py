"""A session with a simulation, on which a scenario's events act, and whose results include the report."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.console import Console

from expunge.errors import InputError
from expunge_operator.report.page import Page
from expunge_operator.report.reading import Overview
from expunge_operator.report.writing import ReportedResults
from expunge_operator.results import Json
from expunge_operator.session import Session
from expunge_sim.client import Client
from expunge_sim.report import live
from expunge_sim.report.facts import gather
from expunge_sim.report.page import render
from expunge_sim.report.pictures import drop_stale_pictures

_SHOWN = {"name", "cheat", "cheat_after"}


class RunResults(ReportedResults):
    def note_setting(self) -> None:
        """What the report must know of the run before anything has happened."""
        scenario = self._folder.scenario
        setting = {
            "time": time.time(),
            "parties": [
                {"role": role} | plan.model_dump(include=_SHOWN) for role, plan in scenario.parties()
            ],
        }
        self._folder.write_note("setting", setting)

    def live_view(self) -> str | None:
        return live.address(self._folder.path)

    def report(self, overview: Overview) -> Page:
        if not self._folder.read_note("setting", {}):
            self.note_setting()
        return render(gather(self._folder, overview))

    def _write_report(self, result: Json) -> None:
        drop_stale_pictures(self._folder.path, len(result["requests"]))
        super()._write_report(result)

    def _inspect(self) -> None:
        path, damage = self._folder.path, self._folder.damage
        if live.pid(path) and not live.address(path):
            damage[live.home_of(path) / live.ADDRESS] = "is damaged; `expunge start` serves a new view"
        super()._inspect()


class RunSession(Session):
    """`drawn` has the subjects whom an event has named or drawn, so that no later draw takes them."""

    client: Client
    results: RunResults

    def __init__(self, client: Client, out: Console, events: Sequence[Any] = ()) -> None:
        super().__init__(client, out)
        self.results, self.events = RunResults(client), events
        self.after_each_event: list[Callable[[Any, int], None]] = []
        """Each is called with an event that has been played, and its place."""
        self.rng = np.random.default_rng([client.folder.scenario.seed, 1])
        self.drawn: set[str] = set(client.folder.scenario.named_subjects())

    @classmethod
    def open(cls, path: Path, out: Console) -> Self:
        return cls(Client(path), out)

    def draw(self, count: int) -> list[str]:
        """Trained-on subjects at random, whom no other event names."""
        pool = [subject for subject in self.client.people.members if subject not in self.drawn]
        if count > len(pool):
            raise InputError(f"an event draws {count:,} subjects, and only {len(pool):,} are left")
        chosen = [pool[place] for place in self.rng.permutation(len(pool))[:count]]
        self.drawn.update(chosen)
        return chosen
