"""Local estimates, the private backbone, private centres, and the empirical audit of every mechanism."""

import time
from collections.abc import Iterator

import numpy as np

from expunge.arrays import GRID
from expunge.data.tables import read_table
from expunge.models.kind import Kind
from expunge.models.summation.clusters import KMeans
from expunge.models.training import fit
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.starts import PrivateKMeans
from expunge.privacy.frequencies import LABEL, Survey
from expunge.privacy.noise import Noise
from expunge.privacy.reports import Columns, randomise
from expunge_sim.bench.accuracy.datasets import MNIST, Split, adult, fashion
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.bench.accuracy.mechanisms import CUT, EPSILON, MECHANISMS, Weakened, lower_bound

SURVEYED, LOCAL_EPSILON = 2_000, 4.0


def frequency_figures(sources: Sources) -> Iterator[Figure]:
    """How many subjects have the first column's commonest value and the first class, in fresh samples."""
    split, rng = adult(sources.data, private=True), np.random.default_rng()
    runs = 40 if sources.quick else 200
    table, classes = Columns.of(split.layout), sorted(set(split.y.tolist()))
    chances = table.membership(split.encoded)[:, table.span(0)] * GRID * (split.y == classes[0])[:, None]
    value, truth = int(chances.mean(axis=0).argmax()), chances.mean(axis=0).max()
    estimates, subjects = [], np.arange(SURVEYED)
    for _ in range(runs):
        drawn = rng.integers(len(split.y), size=SURVEYED)
        encoded, labels = split.encoded[drawn], split.y[drawn]
        reports = randomise(split.layout, encoded, labels, classes, LOCAL_EPSILON, subjects=subjects)
        survey = Survey(split.layout, *reports, classes, LOCAL_EPSILON)
        estimates.append(survey.frequency({0: value, LABEL: 0}))
    found = np.array([estimate.frequency for estimate in estimates])
    yield Figure("bias in standard errors", abs(found.mean() - truth) / found.std() * runs**0.5, most=4)
    ratio, leeway = found.var(ddof=1) / np.mean([e.variance for e in estimates]), 4 * (2 / runs) ** 0.5
    yield Figure("variance over the theory's", ratio, least=1 - leeway, most=1 + leeway)


def backbone_figures(sources: Sources) -> Iterator[Figure]:
    split, kind = fashion(sources), PrivateBackbone(height=28, steps=30 if sources.quick else 300)
    rows, began, clock = split.rows(kind), time.process_time(), time.monotonic()
    state = fit(kind, rows)
    cpu, wall = (time.process_time() - began) / 60, (time.monotonic() - clock) / 60
    yield Figure("ε = 3: accuracy", split.quality(kind, state), least=None if sources.quick else 0.85)
    yield Figure("minutes to train", wall, most=20)
    yield Figure("CPU minutes to train", cpu)
    width = rows.features.shape[1]
    untrained = fit(kind, rows, kind.keep(kind.initial(width, len(state.classes)), width))
    yield Figure("the same head on an untrained backbone: accuracy", split.quality(kind, untrained))


def cluster_figures(sources: Sources) -> Iterator[Figure]:
    images = read_table(sources.data / MNIST, label="label")
    split, runs = Split.of(images.draft().schema, images, images), 2 if sources.quick else 10

    def purity(kind: Kind) -> float:
        return split.quality(kind, fit(kind, split.rows(kind)))

    yield Figure("from random centres: purity", purity(KMeans(clusters=10)))
    private = [purity(PrivateKMeans(clusters=10, epsilon=3)) for _ in range(runs)]
    yield Figure(f"from private centres, ε = 3: purity, mean of {runs}", float(np.mean(private)))
    yield Figure("from private centres, ε = 3: purity, worst", min(private))


def epsilon_figures(sources: Sources) -> Iterator[Figure]:
    """The inputs are made up, so no data is read. Few trials may miss a weakened mechanism."""
    trials, flagged = (100, None) if sources.quick else (1_000, EPSILON)
    for name, mechanism in MECHANISMS.items():
        yield Figure(f"{name}: ε found", lower_bound(mechanism, Noise(), trials), most=EPSILON)
        weakened = lower_bound(mechanism, Weakened(1, CUT), trials)
        yield Figure(f"{name}: ε found with a tenth of the noise", weakened, least=flagged)
