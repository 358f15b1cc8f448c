"""The same workloads on this code and on an earlier commit, by turns."""

import csv
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from expunge.data.tables import read_table
from expunge_sim.bench.speed.commits import Commit
from expunge_sim.bench.speed.floor import Floor
from expunge_sim.bench.speed.measurement import Measurement, by_turns, timed
from expunge_sim.folder import RunFolder

# A short workload is cheap to repeat, and the more often the sides alternate, the less drift matters.
MORE_TURNS = 3


class Comparison:
    """Without an `earlier` commit it times this code alone. `adult` is the path of adult.csv."""

    def __init__(self, adult: Path, earlier: Commit | None, turns: int) -> None:
        self._adult, self._earlier, self._turns = adult, earlier, turns
        self._commits = [Commit(), earlier] if earlier else [Commit()]

    def concurrency(self, alone: int = 10, together: int = 1_000) -> Iterator[Measurement]:
        """Requests on Adult: in each turn so many one by one, or so many at once."""
        with ExitStack() as running:
            sides = [running.enter_context(commit.workloads()) for commit in self._commits]
            folders = [side("start", str(self._adult), self._schema) for side in sides]
            for side in sides:
                side("set_up")
                side("one_by_one", 1)
            ours, turns = RunFolder.open(Path(folders[0])), MORE_TURNS * self._turns
            floor = Floor(ours)
            one = by_turns([partial(side, "one_by_one", alone) for side in sides], turns)
            yield self._figure("One request, Adult", one, 2, floor.of_erasure(turns * alone))
            floor = Floor(ours)
            many = by_turns([partial(side, "at_once", together) for side in sides], self._turns)
            yield self._figure(f"{together:,} requests at once", many, 2, floor.of_erasure(self._turns))
        yield Measurement(f"A request among {together:,}", many[0] / together, "s", "one by one", one[0])

    def commands(self) -> Iterator[Measurement]:
        """The demo, and the start of `--help` and of `verify` on one of the demo's certificates."""
        with TemporaryDirectory() as folder:
            runs = [(commit, list[Path]()) for commit in self._commits]
            for commit in self._commits:
                commit.command("--help")

            def demo(commit: Commit, made: list[Path]) -> float:
                made.append(Path(folder, str(sum(len(each) for _, each in runs))))
                return timed(lambda: commit.command("demo", "--out", made[-1]))

            yield self._figure(
                "expunge demo", by_turns([partial(demo, *run) for run in runs], self._turns), 2
            )
            yield self._start("--help", [partial(commit.command, "--help") for commit in self._commits])
            yield self._start("verify", [partial(_verify, commit, made[-1]) for commit, made in runs])

    def enrolment(self, count: int = 100_000) -> Iterator[Measurement]:
        """Adult is resampled to so many subjects. Each turn starts new parties, which is not timed."""
        floors = list[float]()

        def enrol(commit: Commit) -> float:
            with commit.workloads() as side:
                folder = Path(side("start", str(path), self._schema))
                floor = None if commit is self._earlier else Floor(RunFolder.open(folder))
                seconds = float(side("enrol"))
                if floor:
                    floors.append(floor.of_enrolment())
            return seconds

        with TemporaryDirectory() as folder:
            self._resample(path := Path(folder, self._adult.name), count)
            seconds = by_turns([partial(enrol, commit) for commit in self._commits], self._turns)
        yield self._figure(f"Enrolling {count:,}", seconds, 2, min(floors))

    @cached_property
    def _schema(self) -> Any:
        """The earlier commit's own draft, which both can read."""
        with self._commits[-1].workloads() as side:
            return side("draft", str(self._adult))

    def _resample(self, path: Path, count: int) -> None:
        table = read_table(self._adult, label="outcome")
        rows = np.random.default_rng(0).integers(len(table.records), size=count).tolist()
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, [*table.records[0], "outcome"])
            writer.writeheader()
            writer.writerows({**table.records[row], "outcome": table.labels[row]} for row in rows)

    def _start(self, name: str, commands: Sequence[Callable[[], object]]) -> Measurement:
        bare: Callable[[], object] = partial(subprocess.run, [sys.executable, "-c", ""], check=True)
        *seconds, floor = by_turns(
            [partial(timed, each) for each in (*commands, bare)], MORE_TURNS * self._turns
        )
        return self._figure(f"expunge {name}", seconds, 4, floor)

    def _figure(
        self, name: str, seconds: Sequence[float], times: int, floor: float | None = None
    ) -> Measurement:
        """`times` is how many times as fast as the earlier commit this code is to be."""
        if self._earlier is None:
            return Measurement(name, seconds[0], "s", floor=floor)
        return Measurement(name, seconds[0], "s", self._earlier.name, seconds[1], times, floor=floor)


def _verify(commit: Commit, run: Path) -> None:
    first = min((run / "certificates").glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
    commit.command("verify", first, "--trust", run / "auditor.pub", "--log", run / "log.txt")
