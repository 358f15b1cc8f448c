"""The built-in poisoning scenario, through the services, with other poisoners and other held-out subjects."""

import math
from collections.abc import Iterator

import numpy as np

from expunge_operator import actions
from expunge_operator.purging import PurgeOutcome, TrustedExamples, purge
from expunge_sim import harness
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.events.operations import PurgeEvent
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.scenario import Scenario, resolve


def poison_figures(sources: Sources) -> Iterator[Figure]:
    seeds = range(1 if sources.quick else 10)
    outcomes = [_purged(resolve("poisoning", {}, seed=seed)) for seed in seeds]
    for name, values in (
        ("without the poisoners", [outcome.unpoisoned for outcome in outcomes]),
        ("poisoned", [outcome.before for outcome in outcomes]),
        ("purged", [outcome.after for outcome in outcomes]),
    ):
        yield Figure(f"{name}: accuracy, mean of {len(seeds)}", float(np.array(values, dtype=float).mean()))
    shares = [math.nan if outcome.recovered is None else outcome.recovered for outcome in outcomes]
    yield Figure("share of the loss won back, worst", float(np.min(shares)), least=0.9)


def _purged(scenario: Scenario) -> PurgeOutcome:
    event = next(event for event in scenario.events if isinstance(event, PurgeEvent))
    with harness.temporary(scenario, None, ThreadFleet) as session:
        actions.set_up(session)
        return purge(session, event.model, event.count, TrustedExamples.of(session.client))
