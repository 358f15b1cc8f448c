"""How far one influence step leaves a network from real retraining, by how far it moved the subject's scores.

The move is the step's change in the subject's log-odds, and the gap is the largest difference in probability
from a network retrained without them. A step past the drift budget retires the network, and is left out.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from expunge.models.capabilities import layout_for
from expunge.models.predictor import Predictor
from expunge.models.training import fit
from expunge.networks.kind import Network
from expunge_operator.inputs.models import populate
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.scenario import Scenario


def retirement_figures(sources: Sources) -> Iterator[Figure]:
    adult = {"path": sources.data / "adult.csv", "label": "outcome", "limit": 1_000}
    count = 2 if sources.quick else 150
    for name, data in (("Adult", adult), ("breast cancer", {"bundled": "breast-cancer"})):
        moves, gaps = np.reshape(list(_steps(Scenario.parse({"data": data}, name), count)), (-1, 2)).T
        yield Figure(f"{name}: erasures within the drift budget, of {count}", len(moves))
        for low, high in pairwise((0, 0.25, 0.5, 1, 2, math.inf)):
            if (chosen := gaps[(low <= moves) & (moves < high)]).size:
                found = {"erasures": chosen.size, "median gap": np.median(chosen), "largest": chosen.max()}
                yield from (Figure(f"{name}, moved {low:g} to {high:g}: {k}", v) for k, v in found.items())


def _steps(scenario: Scenario, count: int) -> Iterator[tuple[float, float]]:
    population, kind = populate(scenario), Network(move_budget=math.inf)
    layout = layout_for(kind, population.schema.layout)
    trained = fit(kind, population.records_of(population.members, layout))
    for subject in np.random.default_rng(0).permutation(population.members)[:count].tolist():
        if not kind.must_retire(stepped := kind.forget(trained, population.records_of([subject], layout))):
            retrained = fit(
                kind, population.records_of((s for s in population.members if s != subject), layout)
            )
            own = population.encoded[population.rows[subject]]
            before, after, truth = (
                Predictor.of(kind, layout, s).scores(own) for s in (trained, stepped, retrained)
            )
            gap = np.abs(softmax(after, axis=1) - softmax(truth, axis=1)).max()
            yield float(np.ptp(after - before, axis=1).max()), float(gap)
