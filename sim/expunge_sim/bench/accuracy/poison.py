"""The built-in poisoning scenario, through the services, with other poisoners and other held-out subjects."""

import math
from collections.abc import Iterator

import numpy as np

from expunge.models.capabilities import Rankable, require
from expunge.models.cohort import SubjectRecords
from expunge.models.kind import Rows
from expunge.models.ranking import OwnRecords, blurred
from expunge.protocol import wire
from expunge_operator import actions
from expunge_operator.client import FolderClient
from expunge_operator.inputs.examples import Examples
from expunge_operator.purging import PurgeOutcome, TrustedExamples, purge
from expunge_sim import harness
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.events.operations import PurgeEvent
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.scenario import Scenario, resolve

SITES = 3


def poison_figures(sources: Sources) -> Iterator[Figure]:
    seeds = range(1 if sources.quick else 10)
    outcomes, at_sites = zip(*(_purged(resolve("poisoning", {}, seed=seed)) for seed in seeds), strict=True)
    for name, values in (
        ("without the poisoners", [outcome.unpoisoned for outcome in outcomes]),
        ("poisoned", [outcome.before for outcome in outcomes]),
        ("purged", [outcome.after for outcome in outcomes]),
    ):
        yield Figure(f"{name}: accuracy, mean of {len(seeds)}", float(np.array(values, dtype=float).mean()))
    shares = [math.nan if outcome.recovered is None else outcome.recovered for outcome in outcomes]
    yield Figure("share of the loss won back, worst", float(np.min(shares)), least=0.9)
    yield Figure(f"poisoners found by {SITES} custodians, mean", float(np.mean(at_sites)))
    yield Figure(f"poisoners found by {SITES} custodians, worst", float(np.min(at_sites)))


def _purged(scenario: Scenario) -> tuple[PurgeOutcome, float]:
    event = next(event for event in scenario.events if isinstance(event, PurgeEvent))
    with harness.temporary(scenario, None, ThreadFleet) as session:
        actions.set_up(session)
        trusted = TrustedExamples.of(session.client)
        found = _found_at_sites(session.client, event, trusted.ranking)
        return purge(session, event.model, event.count, trusted), found


def _found_at_sites(client: FolderClient, event: PurgeEvent, examples: Examples) -> float:
    """The share of the poisoners who would be named if the subjects were dealt out among custodians."""
    people, spec = client.population, client.model(event.model).spec
    kind, layout = require(wire.unpack_kind(spec), Rankable), wire.unpack_layout(spec.layout)
    queries = layout.synthesise(4 * layout.design_width, np.random.default_rng(0))
    classes, scores = client.predict(event.model, queries, check=False)
    weights = np.linalg.lstsq(layout.design(queries), scores)[0].astype(np.float64)
    rows = Rows(layout.design(examples.encoded), examples.spelled(classes))
    gradient, labels, harms = (
        kind.loss_gradient(classes, weights, rows),
        np.array(people.table.labels),
        dict[str, float](),
    )
    for own in (people.members[site::SITES] for site in range(SITES)):
        spans = [people.rows[subject] for subject in own]
        places = np.concatenate(spans)
        records = SubjectRecords(people.encoded[places], labels[places], np.array(list(map(len, spans))))
        harms |= dict(
            zip(
                own,
                blurred(OwnRecords(kind, layout, classes, [records]).harm(weights, gradient)),
                strict=True,
            )
        )
    named = sorted(harms, key=harms.__getitem__)[-event.count :]
    return len(set(named) & set(people.poisoners)) / len(people.poisoners)
