"""What each kind's noise costs in accuracy, and how well it hides who was erased between two releases.

The attacker knows every record, the first release's draws and the second release, and names the subject
whose erasure makes the second most likely. Where the noise is in the sums, they are even shown those sums.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from expunge.arrays import Arrays, Floats
from expunge.data.bundled import bundled_table
from expunge.data.tables import ReadOptions, Table, read_table
from expunge.models import capabilities
from expunge.models.catalogue import kind_named
from expunge.models.kind import State
from expunge.models.predictor import Release
from expunge.models.releases import AddsNoise, Noisy, ScalesToLabels
from expunge.models.summation.noisy_sums import NoisySums
from expunge.models.training import fit
from expunge.networks.curvature import apply_function
from expunge.networks.kind import Network
from expunge.noise import Seeded, drawing_from
from expunge.privacy.draws import correlation
from expunge.privacy.reports import randomise
from expunge_sim.bench.accuracy.datasets import MNIST, Split
from expunge_sim.bench.accuracy.figures import Figure, Sources

TRIALS, RELEASES, TEST_RECORDS, QUICK_SUBJECTS = 400, 30, 4_000, 100
CORRELATION = float(correlation(np.ones(())))
# Noise this small stands for none, and leaves the attacker's likelihood defined.
NEGLIGIBLE = 1e-9

CLASSIFIERS = ("exact", "ls-svm", "newton-logistic", "logistic", "svm", "network")
COUNTING = ("naive-bayes", "categorical-bayes", "gaussian-bayes", "k-means")
# Each data set's number of subjects, and the kinds that are measured on it.
MEASURED = {
    "Adult": (2_000, (*CLASSIFIERS, *COUNTING, "local-tree")),
    "breast cancer": (400, (*CLASSIFIERS, *COUNTING)),
    "digits": (1_000, (*CLASSIFIERS, *COUNTING)),
    "SMS": (1_000, ("naive-bayes",)),
    "California": (2_000, ("ridge",)),
}


def release_figures(sources: Sources) -> Iterator[Figure]:
    for data, (subjects, kinds) in MEASURED.items():
        split = split_of(sources.data, data, QUICK_SUBJECTS if sources.quick else subjects)
        for name in kinds:
            with drawing_from(Seeded(0)):
                model = Model.trained(name, split)
            size = model.kind.draw_size(model.state, None)
            bare, (anyone, outlier) = model.picked([NEGLIGIBLE * size, size])
            found = {
                f"{model.kind.metric} without noise": model.quality(0),
                f"{model.kind.metric} with noise": model.quality(size),
                "picked out without noise": bare[0],
                "picked out with noise": anyone,
                "picked out with noise, of the 1% who move it most": outlier,
            }
            yield from (Figure(f"{data}, {name}: {what}", value) for what, value in found.items())
    yield from _large_network(sources)


def _large_network(sources: Sources) -> Iterator[Figure]:
    """One with many more weights than records, where noise costs most."""
    split = split_of(sources.data, "MNIST", QUICK_SUBJECTS if sources.quick else 3_000)
    model = Model(kind := Network(hidden=64, rounds=40), fit(kind, split.rows(kind)), split)
    for what, size in (("without", 0), ("with", kind.draw_size(model.state, None))):
        yield Figure(f"MNIST, network of 64 hidden units: accuracy {what} noise", model.quality(size))


def split_of(folder: Path, data: str, subjects: int) -> Split:
    """So many random subjects to train on, and the next ones to test on."""
    sms = ReadOptions(columns=("label", "text"), quotes=False)
    tables: dict[str, Callable[[], Table]] = {
        "Adult": lambda: read_table(folder / "adult.csv", label="outcome"),
        "breast cancer": lambda: bundled_table("breast-cancer"),
        "digits": lambda: bundled_table("digit-images"),
        "SMS": lambda: read_table(folder / "sms-spam.tsv", label="label", options=sms),
        "MNIST": lambda: read_table(folder / MNIST, label="label"),
        "California": lambda: read_table(folder / "tables/california.csv", label="outcome"),
    }
    table = tables[data]()
    order = np.random.default_rng(0).permutation(len(table.labels)).tolist()
    training, test = table.taken(order[:subjects]), table.taken(order[subjects:][:TEST_RECORDS])
    with drawing_from(Seeded(0)):
        return Split.of(training.draft().schema, training, test)


@dataclass(frozen=True)
class Model:
    """A trained model, whose releases can be tried with draws of any size."""

    kind: Noisy
    state: State
    split: Split

    @classmethod
    def trained(cls, name: str, split: Split) -> "Model":
        kind = kind_named(name, {})
        if isinstance(kind, ScalesToLabels):
            kind = kind_named(name, kind.settings_from(split.y))
        if isinstance(kind, capabilities.LearnsFromReports):
            classes, subjects = sorted(set(split.y.tolist())), np.arange(len(split.y))
            reports, y = randomise(
                split.layout, split.encoded, split.y, classes, kind.privacy[0], subjects=subjects
            )
            split = replace(split, encoded=reports, y=y)
        state = fit(kind, split.rows(kind), capabilities.given_for(kind, split.layout))
        return cls(capabilities.require(kind, Noisy), state, split)

    def quality(self, size: float) -> float:
        """The mean over several releases."""
        rng, found = np.random.default_rng(0), []
        for _ in range(RELEASES if size else 1):
            draws = size * rng.standard_normal(self.kind.draw_count(self.state))
            answer = Release.of(
                self.kind, capabilities.layout_for(self.kind, self.split.layout), self.state, draws
            ).served.answer(self.split.test_encoded)
            found.append(self.kind.quality(*answer, self.split.y_test))
        return float(np.mean(found))

    def picked(self, sizes: Sequence[float]) -> list[tuple[float, float]]:
        """At each size, how often a random subject is named, and one of the 1% who move the model most."""
        rng, rows, view = np.random.default_rng(0), self.split.rows(self.kind), self._view()
        first = rng.standard_normal(self.kind.draw_count(self.state))

        def without(subject: int) -> State:
            return capabilities.changed(self.kind, self.state, rows.take(np.array([subject])))

        # An erasure that retires the model, or takes a class with it, has no release to compare.
        seen = {}
        for subject in range(len(rows.labels)):
            if (state := without(subject)).classes == self.state.classes and not self.kind.must_retire(state):
                seen[subject] = view(state, CORRELATION * first)
        moves, carried, deviations = (np.array(part) for part in zip(*seen.values(), strict=True))
        moves -= view(self.state, first)[0]
        ranked = np.argsort(-np.square(moves / deviations).sum(axis=1))
        erased = np.concatenate(
            [rng.integers(len(seen), size=TRIALS), np.resize(ranked[: -(-len(seen) // 100)], TRIALS)]
        )
        noise, new = np.zeros((len(erased), moves.shape[1])), np.sqrt(1 - CORRELATION**2)
        for one in np.unique(erased):
            state = without(list(seen)[one])
            for trial in np.flatnonzero(erased == one):
                noise[trial] = view(state, CORRELATION * first + new * rng.standard_normal(len(first)))[1]
        found = []
        for size in sizes:
            named = _likeliest(moves[erased] + size * noise, moves + size * carried, size * new * deviations)
            anyone, outlier = np.split(named == erased, 2)
            found.append((float(anyone.mean()), float(outlier.mean())))
        return found

    def _view(self) -> Callable[[State, Floats], tuple[Floats, Floats, Floats]]:
        """Gives a state's exact numbers, the noise of some draws in them, and each number's deviation.

        The numbers are in coordinates in which the first release's noise is independent.
        """
        kind = self.kind
        if isinstance(kind, NoisySums):

            def sums(state: State, draws: Floats) -> tuple[Floats, Floats, Floats]:
                deviations = kind.deviations(state)
                flat = _flat(deviations)
                return _flat({name: state.arrays[name] for name in deviations}), flat * draws, flat

            return sums
        adding = capabilities.require(kind, AddsNoise)
        whiten = self._whitening(adding)

        def weights(state: State, draws: Floats) -> tuple[Floats, Floats, Floats]:
            exact, release = adding.weights_and_release(state, draws)
            values, noise = whiten(np.stack([exact.ravel(), (release - exact).ravel()]))
            return values, noise, np.ones(len(values))

        return weights

    def _whitening(self, kind: AddsNoise) -> Callable[[Floats], Floats]:
        """It magnifies any direction that the noise leaves out, so that the attacker can use it."""
        if isinstance(kind, Network):
            return lambda rows: apply_function(
                self.state.arrays, kind.l2, lambda values: 1 / kind.deviations(values), rows
            )
        basis = np.eye(kind.draw_count(self.state))
        terms = np.array([kind.noise_term(self.state, draws).ravel() for draws in basis])
        covariance = terms.T @ terms
        lower = cholesky(covariance + 1e-12 * np.trace(covariance) * np.eye(len(covariance)), lower=True)
        return lambda rows: np.asarray(solve_triangular(lower, rows.T, lower=True, check_finite=False).T)


def _flat(arrays: Arrays) -> Floats:
    return np.concatenate([array.ravel() for array in arrays.values()])


def _likeliest(observed: Floats, means: Floats, deviations: Floats) -> Floats:
    """For each observed row, which row of independent normal laws makes it most likely."""
    precisions = deviations**-2.0
    own = (precisions * np.square(means) - np.log(precisions)).sum(axis=1)
    surprise = np.square(observed) @ precisions.T - 2 * observed @ (precisions * means).T + own
    return np.asarray(surprise.argmin(axis=1))
