"""How times and memory grow with the number of subjects, and a run with many processors."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from expunge.data.tables import Table
from expunge_operator import actions
from expunge_sim.bench.peers.workloads import erase_each, simulation
from expunge_sim.bench.speed.floor import Floor
from expunge_sim.bench.speed.measurement import Measurement, by_turns, timed
from expunge_sim.bench.speed.memory import largest_service
from expunge_sim.client import Client
from expunge_sim.session import RunSession

MOST_GROWTH = 1.2


def scale_figures(table: Table, small: int, large: int, turns: int = 20) -> Iterator[Measurement]:
    """With the table resampled to each size. Both run at once, so that their requests can alternate."""
    schema, peer, count = table.draft().schema, f"{small:,} subjects", min(10, small // turns // 2)
    with simulation(_resampled(table, small), schema=schema) as lesser:
        before = _set_up(lesser)
        with simulation(_resampled(table, large), schema=schema) as greater:
            after, sessions, floor = _set_up(greater), (greater, lesser), Floor(greater.client.folder)
            leaving = [(each.client, iter(each.draw(turns * count))) for each in sessions]
            ours, theirs = by_turns([partial(_median_erasure, *each, count) for each in leaving], turns)
            least = floor.of_erasure(turns * count)
            yield Measurement(
                f"One request at {large:,}", ours, "s", peer, theirs, 1 / MOST_GROWTH, floor=least
            )
            ours, theirs = by_turns([partial(timed, each.client.register) for each in sessions], turns)
            yield Measurement(f"The register at {large:,}", ours, "s", peer, theirs)
            memory = largest_service(greater.client, f"Largest service at {large:,}")
    for name, seconds in after.items():
        yield Measurement(f"{name} at {large:,}", seconds, "s", peer, before[name])
    yield memory


def whole_run(table: Table, processors: int) -> Iterator[Measurement]:
    """From starting so many processors to a certified erasure."""
    began = time.perf_counter()
    with simulation(table, processors=[{"name": f"site-{n}"} for n in range(processors)]) as session:
        actions.set_up(session)
        next(erase_each(session.client, session.draw(1)))
    yield Measurement(f"A whole run with {processors} processors", time.perf_counter() - began, "s")


def _resampled(table: Table, size: int) -> Table:
    rows = np.random.default_rng(0).integers(len(table.records), size=size).tolist()
    return replace(table.taken(rows), subjects=[str(number) for number in range(size)])


def _set_up(session: RunSession) -> dict[str, float]:
    """The seconds of each part, by its name."""
    client, scenario = session.client, session.client.folder.scenario
    enrolment = timed(lambda: actions.enrol(session))
    for grant in scenario.all_grants():
        client.grant(grant)
    training = timed(lambda: client.create_model(scenario.models[0])) + timed(client.settle)
    client.delete_records()
    return {"Enrolment": enrolment, "Training and sealing": training}


def _median_erasure(client: Client, leaving: Iterator[str], count: int) -> float:
    return statistics.median(erase_each(client, islice(leaving, count)))
