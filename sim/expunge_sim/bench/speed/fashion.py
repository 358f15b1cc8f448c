"""Erasing from a wide model, beside a refit and an influence library."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from expunge.arrays import GRID, Floats
from expunge.data.tables import read_table
from expunge_operator import actions
from expunge_sim.bench.peers import run_peer
from expunge_sim.bench.peers.workloads import erase_each, simulation
from expunge_sim.bench.speed.floor import Floor
from expunge_sim.bench.speed.measurement import Measurement, by_turns, timed
from expunge_sim.bench.speed.memory import largest_service, peak_in, peak_of
from expunge_sim.report.run_log import RunLog

FILTERS = 100


def fashion_figures(folder: Path, peer: Path | None, turns: int) -> Iterator[Measurement]:
    """Timings on Fashion-MNIST with 1,600 random convolutional features. `peer` is a Python with dattri."""
    table = read_table(folder / "train-images-idx3-ubyte.gz", label="label")
    with simulation(table, {"filters": FILTERS}) as session:
        client, labels = session.client, np.array(table.labels)
        actions.set_up(session)
        training = sum(c["seconds"] for c in RunLog(client.folder.path).of("call") if c["method"] == "Train")
        features, floor = np.multiply(client.population.encoded, GRID, dtype=np.float64), Floor(client.folder)
        sides = (
            lambda: statistics.median(erase_each(client, session.draw(9))),
            lambda: _refit(features, labels),
        )
        erasure, refit = by_turns(sides, turns)
        least, memory = floor.of_erasure(9 * turns), largest_service(client, "Largest service, Fashion-MNIST")
    yield from _library(features, labels, refit, peer)
    name = "Request to certificate, Fashion-MNIST"
    yield Measurement(name, erasure, "s", "scikit-learn refit", refit, 30, floor=least)
    yield Measurement(name, erasure, "s", "federated retrain", training)
    yield Measurement("Federated training, three sites", training, "s", "scikit-learn refit", refit, 0.5)
    yield memory
    yield Measurement("This process, with the data and the refit", peak_of("self"), "MB")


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
        yield Measurement("dattri's process, with the data", peak_in(answer["status"]), "MB")
