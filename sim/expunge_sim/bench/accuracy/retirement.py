"""How far one influence step leaves a network from real retraining, by how far it moved the subject's scores.

    python benchmarks/network_retirement.py [FILE LABEL]

It trains the default `network` on the breast cancer data, or on 1,000 subjects of a file, less a fifth that
are held out. For each of 150 subjects, drawn at random, it takes the step and also trains again without
them. Steps past the drift budget are left out, since they retire the network anyway.
"""

import math
import sys
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from expunge.models.head import Head
from expunge.models.training import fit
from expunge.networks.kind import Network
from expunge_operator.inputs.models import populate
from expunge_sim.scenario import Scenario

SUBJECTS = 150
EDGES = (0, 0.25, 0.5, 1, 2, math.inf)


def measure(data: dict[str, object]) -> list[tuple[float, float]]:
    """For each subject: the step's change in their log-odds, and the largest gap in probability left."""
    population = populate(Scenario.parse({"data": data}, "the benchmark"))
    kind, members = Network(move_budget=math.inf), population.members
    trained, found = fit(kind, population.records_of(members)), []
    for place in np.random.default_rng(0).permutation(len(members))[:SUBJECTS]:
        subject = members[place]
        stepped = kind.forget(trained, population.records_of([subject]))
        if kind.spent(stepped):
            continue
        retrained = fit(kind, population.records_of(other for other in members if other != subject))
        own = population.encoded[population.rows[subject]]
        before, after, truth = (Head.of(kind, state).scores(own) for state in (trained, stepped, retrained))
        gap = np.abs(softmax(after, axis=1) - softmax(truth, axis=1)).max()
        found.append((float(np.ptp(after - before, axis=1).max()), float(gap)))
    return found


def main() -> None:
    """Print a row for each range of moves."""
    data: dict[str, object] = {"bundled": "breast-cancer"}
    if sys.argv[1:]:
        data = {"path": sys.argv[1], "label": sys.argv[2], "limit": 1_000}
    moves, gaps = np.array(measure(data)).T
    print(f"{len(moves)} of {SUBJECTS} are within the drift budget")
    for low, high in pairwise(EDGES):
        if (chosen := gaps[(low <= moves) & (moves < high)]).size:
            figures = f"median gap {np.median(chosen):.3f}, largest {chosen.max():.3f}"
            print(f"moved {low:g} to {high:g}: {chosen.size} subjects, {figures}")


if __name__ == "__main__":
    main()
