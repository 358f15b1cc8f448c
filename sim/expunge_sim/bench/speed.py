"""How fast forgetting is, beside its peers in the same run."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from expunge.arrays import GRID, Floats
from expunge.client.subject import submission
from expunge.data.tables import Table, read_table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.v1 import Submission
from expunge.vocabulary import RequestState
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.bench.peers import run_peer
from expunge_sim.client import Client
from expunge_sim.fleets.processes import Fleet
from expunge_sim.report.run_log import RunLog
from expunge_sim.scenario import Scenario
from expunge_sim.session import RunSession

FILTERS = 100


@dataclass(frozen=True)
class Measurement:
    """Ours beside a peer's. The ratio is how many times larger the peer's is."""

    name: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    least_ratio: float | None = None
    most: float | None = None
    least: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        if self.least is not None:
            return self.ours >= self.least
        if self.most is not None:
            return self.ours <= self.most
        return None if self.least_ratio is None else (self.ratio or 0) >= self.least_ratio


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def fashion_figures(folder: Path, peer: Path | None) -> Iterator[Measurement]:
    """Timings on Fashion-MNIST with 1,600 random convolutional features. `peer` is a Python with dattri."""
    table = read_table(folder / "train-images-idx3-ubyte.gz", label="label")
    with simulation(table, {"filters": FILTERS}) as session:
        client, labels = session.client, np.array(table.labels)
        actions.set_up(session)
        erasure = statistics.median(_erase_one(client, subject) for subject in session.draw(21))
        calls, memory = RunLog(client.folder.path).of("call"), peak_memory(client)
        training = sum(call["seconds"] for call in calls if call["method"] == "Train")
        features = np.multiply(client.population.encoded, GRID, dtype=np.float64)
    refit = statistics.median(_refit(features, labels) for _ in range(3))
    yield from _library(features, labels, refit, peer)
    yield Measurement("Request to logged certificate, median", erasure, "s", "scikit-learn refit", refit, 10)
    yield Measurement("Request to logged certificate, median", erasure, "s", "federated retrain", training)
    yield Measurement("Federated training, three sites", training, "s", "scikit-learn refit", refit, 0.5)
    yield Measurement("Largest service, Fashion-MNIST", memory, "MB", most=2_000)
    yield Measurement("This process, with the data and the refit", _megabytes(_status("self")), "MB")


def _refit(features: Floats, labels: Any) -> float:
    from sklearn.linear_model import RidgeClassifier

    return timed(lambda: RidgeClassifier(alpha=1.0, solver="cholesky").fit(features, labels))


def _library(features: Floats, labels: Any, refit: float, peer: Path | None) -> Iterator[Measurement]:
    from expunge.models import ExactClassifier

    model = ExactClassifier().fit(features, labels)
    rows = (slice(row, row + 1) for row in range(200))
    forget = statistics.median(timed(partial(model.forget, features[row], labels[row])) for row in rows)
    yield Measurement("Library forget, median", forget, "s", "scikit-learn refit", refit, 1_000)
    if peer:
        numbers = np.unique(labels, return_inverse=True)[1]
        answer = run_peer(peer, "dattri_q1.py", features=features, labels=numbers)
        for name, seconds in answer["seconds"].items():
            yield Measurement("Library forget, median", forget, "s", name, seconds, 10)
        yield Measurement("dattri's process, with the data", _megabytes(answer["status"]), "MB")


class Adult:
    """Timings through the services on the Adult table, read from `adult.csv` in a folder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "adult.csv"

    @cached_property
    def table(self) -> Table:
        return read_table(self._path, label="outcome")

    def concurrency(self) -> Iterator[Measurement]:
        with simulation(self.table) as session:
            client = session.client
            actions.set_up(session)
            alone = statistics.fmean(_erase_one(client, subject) for subject in session.draw(100))
            made = [_submission(client, subject) for subject in session.draw(1_000)]
            with ThreadPoolExecutor(8) as pool:
                together = timed(lambda: list(pool.map(client.submit, made))) + timed(client.settle)
            if {request.state for request in client.requests()} != {RequestState.ERASED}:
                raise ExpungeError(Reason.AUDIT_FAILED, "not every request was erased")
        yield Measurement("A request among 1,000 at once", together / len(made), "s", "one by one", alone, 5)

    def scale(self, sizes: tuple[int, int]) -> Iterator[Measurement]:
        """A machine's speed drifts in so long a run, so the small size is run before and after."""
        before, large, after = (self._at(size) for size in (*sizes, sizes[0]))
        small = np.mean([before, after], axis=0).tolist()
        peer, growth = f"{sizes[0]:,} subjects", sizes[1] / sizes[0]
        yield Measurement(f"Erasure at {sizes[1]:,}, median", large[0], "s", peer, small[0], 1 / 1.2)
        for name, place in (("Enrolment", 1), ("Training and sealing", 2)):
            yield Measurement(
                f"{name} at {sizes[1]:,}", large[place], "s", f"{peer} × {growth:g}", small[place] * growth, 1
            )
        yield Measurement(f"Largest service at {sizes[1]:,}", large[3], "MB", most=2_000)

    def processors(self, count: int) -> Iterator[Measurement]:
        began = time.perf_counter()
        with simulation(self.table, processors=[{"name": f"site-{n}"} for n in range(count)]) as session:
            actions.set_up(session)
            _erase_one(session.client, session.draw(1)[0])
        yield Measurement(f"A whole run with {count} processors", time.perf_counter() - began, "s")

    def _at(self, size: int) -> tuple[float, float, float, float]:
        """With Adult resampled to this size: erasure, enrolment and training seconds, and peak megabytes."""
        rows = np.random.default_rng(0).integers(len(self.table.records), size=size).tolist()
        table = replace(self.table.taken(rows), subjects=[str(number) for number in range(size)])
        with simulation(table, schema=self.table.draft().schema) as session:
            client, scenario = session.client, session.client.folder.scenario
            enrolment = timed(lambda: actions.enrol(session))
            for grant in scenario.all_grants():
                client.grant(grant)
            training = timed(lambda: client.create_model(scenario.models[0])) + timed(client.settle)
            client.delete_records()
            leaving = session.draw(min(200, size // 10))
            erasure = statistics.median(_erase_one(client, subject) for subject in leaving)
            return erasure, enrolment, training, peak_memory(client)


def simulation(
    table: Table, data: dict[str, Any] | None = None, **plan: Any
) -> AbstractContextManager[RunSession]:
    """A simulation of this table in real processes, with nobody held out."""
    plan |= {"data": {"path": table.name, "holdout": 0, **(data or {})}, "recheck_seconds": 86_400}
    return harness.temporary(Scenario.parse(plan, "the benchmark"), table, Fleet)


def _submission(client: Client, subject: str) -> Submission:
    if (kit := client.folder.kit(subject)) is None:
        raise InputError(f"subject {subject} has no kit")
    return submission(client.folder.directory, kit.signer, kit.pseudonym, client.kits.opening(kit))


def _erase_one(client: Client, subject: str) -> float:
    """Seconds from sending a request to having its logged certificate."""
    made, began = _submission(client, subject), time.perf_counter()
    request = client.request(client.submit(made).request_id, wait=True)
    if not request.certificate:
        raise ExpungeError(Reason.AUDIT_FAILED, f"a request ended as {request.state}: {request.reason}")
    return time.perf_counter() - began


def peak_memory(client: Client) -> float:
    """The most megabytes that any service has had resident."""
    return max(_megabytes(_status(client.fleet.pid(name))) for name in client.fleet.names)


def _status(process: object) -> str:
    return Path(f"/proc/{process}/status").read_text()


def _megabytes(status: str) -> float:
    """The most that a process has had resident, as Linux reports it."""
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
