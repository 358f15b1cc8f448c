"""Differencing: a customer reads an erased record out of the releases from before and after its erasure.

The weights change by H⁻¹φr, for the record's features φ and its residuals r, plus noise of covariance vH⁻¹.
The attacker estimates H from other people's records, so that Ĥ times the change is φr plus an error of known
covariance. Those records also give the prior. The result is a posterior, which falls back on the commonest
values as the noise grows.

Where φ is expanded, the part of the evidence that decodes to a record proposes each value. The whole of it,
with the crosses, then accepts or rejects the proposal.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.linalg import helmert
from scipy.special import logit, logsumexp, softmax

from expunge.arrays import Floats
from expunge.attacks.decoding import decoded
from expunge.attacks.guesses import Attribute, Beliefs, Guessing
from expunge.attacks.target import Positions, Sample, design_of, with_constant
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape
from expunge.models.summation.exact import Exact
from expunge.privacy import draws

PARTICLES = 400
# The prior: a record is like a known one, with this share of its values drawn afresh.
FRESH = 0.4
# The likelihood is raised toward its full strength by this factor a sweep.
TEMPERING = 2.0
# Where the summed scores show less than this share of the noise's variance, they are taken to have none.
QUIET = 0.01
# A few texts say little about pairs of words, so Ĥ takes this much from words' being independent.
INDEPENDENT = 0.9
# The sizes of residual that are tried for a text.
RESIDUALS = np.geomspace(1e-5, 2, 60)[:, None]
# Features that few known records use have more error than those show, by this share of the mean.
FLOOR = 3e-4
_TINY = 1e-24


@dataclass(frozen=True)
class _Evidence:
    """Some orthonormal mixtures of the classes. In each, `gradient` is φr plus an error of one precision."""

    mixtures: Floats
    gradient: Floats
    precision: Floats


class Differencing:
    """The attack on a model of `size` records, by someone who has the records of a `population` like them.

    `penalty` is what the model adds to the diagonal of H, which is public. By default it is λ.
    """

    def __init__(
        self, kind: Exact, layout: Layout, population: Sample, size: int, penalty: Floats | None = None
    ) -> None:
        if population.features.shape[1] != layout.width:
            raise InputError(f"a record must have {layout.width} features")
        self.guessing = Guessing(layout)
        self._kind, self._population, self._size = kind, population, size
        self._layout = layout
        self._known = design_of(population.features, layout)
        self._unpacked = _unpacked(layout, self._known)
        dense = [block.shape is Shape.DENSE for block in layout.blocks]
        words = np.flatnonzero(np.repeat(dense, [block.size for block in layout.design_blocks[: len(dense)]]))
        self._values = [each.values(population.features) for each in self.guessing.attributes]
        self._variance = 2 * kind.noise**2 * float(1 - draws.correlation(np.ones(1))[0])
        self._frequencies = ((self._known[:, words] > 0).sum(axis=0) + 0.3) / (len(population) + 1)
        pairs, means = self._known.T @ self._known / len(population), self._known.mean(axis=0)
        means[words] += 0.3 / len(population)
        wordy = np.isin(np.arange(len(pairs)), words)
        independent = np.outer(means, means) + np.diag(wordy * means * (1 - means).clip(0))
        pairs += INDEPENDENT * (wordy[:, None] | wordy) * (independent - pairs)
        self._estimate = size * pairs + np.eye(len(pairs)) * (kind.l2 if penalty is None else penalty)

    def beliefs(self, before: Floats, after: Floats, hessian: Floats | None = None) -> Beliefs:
        """The posterior of the erased record, given the weights of two consecutive releases.

        An attacker who knows the `hessian` after the erasure need not estimate it.
        """
        if before.shape != after.shape or len(before) != len(self._estimate):
            raise InputError("the two releases must have the same features and classes")
        change, classes, estimated = after - before, before.shape[1], hessian is None
        hessian = self._estimate if hessian is None else hessian
        total, channels = np.full((classes, 1), classes**-0.5), [(helmert(classes).T, self._variance)]
        # Noise that added up to nothing across the classes would leave their sum to give the record away.
        if _TINY < np.vdot(summed := change @ total, hessian @ summed) < QUIET * self._variance * len(change):
            channels.append((total, 0.0))
        gradient, hessian = (
            _unpacked(self._layout, (hessian @ change).T).T,
            _unpacked(self._layout, _unpacked(self._layout, hessian).T),
        )
        words, label = self._words(gradient, hessian.diagonal(), *channels[-1])
        if not self.guessing.attributes:
            return Beliefs([], label, words)
        errors = [(each[0], self._error(change, hessian, *each, estimated=estimated)) for each in channels]

        def evidence(size: int) -> list[_Evidence]:
            return [self._evidence(gradient[:size], mixtures, error) for mixtures, error in errors]

        own = evidence(self._layout.width + 1)
        whole = evidence(len(gradient)) if self._layout.crosses else own
        fit = _Fit(self._kind, self._layout, before, self._straightened(before), own, whole)
        return Beliefs(*self._attributes(fit, classes), words)

    def _straightened(self, weights: Floats) -> Floats:
        """Weights of a record's own features that give about the same scores, for trying one value."""
        if not self._layout.expansion:
            return weights
        records = self._unpacked[:, : self._layout.width + 1]
        pairs = records.T @ records + np.eye(records.shape[1])
        return np.asarray(np.linalg.solve(pairs, records.T @ (self._known @ weights)), np.float64)

    def _words(
        self, gradient: Floats, diagonal: Floats, mixtures: Floats, variance: float
    ) -> tuple[Floats, Floats]:
        """Each word's log-probability and each label's probability, over every size of residual."""
        words, classes = self.guessing.words, len(mixtures)
        shares = self._population.targets(classes).mean(axis=0)
        if not words.size:
            return np.zeros(0), shares
        # A record's residual is negative for its own class. That of the summed scores has either sign.
        signs = (-1.0,) if variance or not self._variance else (-1.0, 1.0)
        towards = mixtures @ (mixtures / np.linalg.norm(mixtures, axis=1, keepdims=True)).T
        odds, weights = [], []
        for seen in (gradient[words] @ towards).T:
            error = self._word_errors(np.square(seen) / diagonal[words], variance) * diagonal[words]
            sizes = np.vstack([sign * RESIDUALS for sign in signs])
            odds.append((sizes * seen - sizes**2 / 2) / error + logit(self._frequencies))
            weights.append(np.logaddexp(0, odds[-1]).sum(axis=1))
        posterior = np.log(shares + _TINY)[:, None] + weights
        chances = logsumexp(posterior[..., None] - np.logaddexp(0, -np.array(odds)), axis=(0, 1))
        return np.asarray(chances - posterior.max()), softmax(logsumexp(posterior, axis=1))

    def _word_errors(self, squares: Floats, variance: float) -> Floats:
        """From the median, since a text has few of the words. Under noise, for each frequency apart."""
        groups = np.log2(self._frequencies * len(self._population) + 1).astype(int).clip(0, 5)
        typical = np.zeros(len(squares))
        for group in np.unique(groups):
            typical[groups == group] = np.median(squares[groups == group])
        own = (typical / scipy.stats.chi2.median(1)).clip(variance, 20 * variance)
        return np.asarray(
            np.maximum(
                own, max(np.median(squares) / scipy.stats.chi2.median(1), 1e-3 * squares.mean(), _TINY)
            )
        )

    def _error(
        self, change: Floats, hessian: Floats, mixtures: Floats, variance: float, *, estimated: bool
    ) -> Floats:
        """The covariance of the error in Ĥ times the change, among the unpacked features but words."""
        kept = np.setdiff1d(np.arange(len(hessian)), self.guessing.words)
        share, moves = (
            self._size / len(self._known),
            np.square(self._known @ (change @ mixtures)).mean(axis=1),
        )
        scaled = self._unpacked[:, kept] * np.sqrt(share * (1 + share) * moves)[:, None]
        own = np.square(scaled[:, : len(kept) - self._layout.crosses]).sum(axis=0)
        error = variance * hessian[np.ix_(kept, kept)] + (FLOOR * own.mean() + _TINY) * np.eye(len(kept))
        return np.asarray(error + scaled.T @ scaled if estimated else error)

    def _evidence(self, gradient: Floats, mixtures: Floats, error: Floats) -> _Evidence:
        """That of the first unpacked features, as many as `gradient` has."""
        kept, precision = (
            np.setdiff1d(np.arange(len(gradient)), self.guessing.words),
            np.zeros((len(gradient),) * 2),
        )
        precision[np.ix_(kept, kept)] = np.linalg.inv(error[: len(kept), : len(kept)])
        return _Evidence(mixtures, gradient @ mixtures, precision)

    def _attributes(self, fit: "_Fit", classes: int) -> tuple[list[Floats], Floats]:
        """By sequential Monte Carlo, which starts from the known records and redraws one value at a time."""
        starts, rng = with_constant(self._population.features), np.random.default_rng(0)
        starts[:, self.guessing.words] = starts[:, self.guessing.words].mean(axis=0)
        own = self._population.targets(classes)
        prior = np.log((1 - FRESH) * own + FRESH * own.mean(axis=0) + _TINY).T.ravel()
        fits = fit.of(starts, np.arange(classes)[:, None]).ravel()
        strength, least = 1.0, min(PARTICLES, len(starts)) / 8
        while 1 / np.square(softmax(prior + strength * fits)).sum() < least:
            strength /= TEMPERING
        labels, parents = np.divmod(chosen := _resampled(prior + strength * fits, rng), len(starts))
        particles = _Particles(starts[parents], labels, fits[chosen])
        priors = list(map(_prior, self.guessing.attributes, self._values))
        while True:
            beliefs = [
                particles.redraw(attribute, odds[values[parents]], fit, strength, rng)
                for attribute, odds, values in zip(
                    self.guessing.attributes, priors, self._values, strict=True
                )
            ]
            if strength >= 1:
                return beliefs, np.bincount(particles.labels, minlength=classes) / PARTICLES
            kept = _resampled(strength * (TEMPERING - 1) * particles.fits, rng)
            particles = _Particles(particles.records[kept], particles.labels[kept], particles.fits[kept])
            parents, strength = parents[kept], strength * TEMPERING


@dataclass(frozen=True)
class _Particles:
    """Records that the erased one may be, with their constant, and each one's label and log-likelihood."""

    records: Floats
    labels: Positions
    fits: Floats

    def redraw(
        self, attribute: Attribute, prior: Floats, fit: "_Fit", strength: float, rng: np.random.Generator
    ) -> Floats:
        """A Metropolis-Hastings step on one attribute, in place. Returns the probability of each option."""
        tried, old = fit.tried(self.records, self.labels, attribute), attribute.values(self.records)
        chances = softmax(prior + strength * tried, axis=1)
        new = (chances.cumsum(axis=1)[:, :-1] < rng.random((PARTICLES, 1))).sum(axis=1)
        moved, proposed = np.flatnonzero(new != old), self.records.copy()
        proposed[:, attribute.features] = attribute.options[new]
        foreseen = self.fits[moved] + tried[moved, new[moved]] - tried[moved, old[moved]]
        fits = fit.of(proposed[moved], self.labels[moved])
        accepted = strength * (foreseen - fits) < rng.exponential(size=len(moved))
        self.records[moved[accepted]], self.fits[moved[accepted]] = proposed[moved[accepted]], fits[accepted]
        # The proposals' own chances are steadier than a count of the particles, so only refusals are counted.
        kept, refused = (np.bincount(each[moved[~accepted]], minlength=tried.shape[1]) for each in (old, new))
        weights = (chances.sum(axis=0) + kept - refused).clip(0)
        return np.asarray(weights / weights.sum())


@dataclass(frozen=True)
class _Fit:
    """The log-likelihood of records, up to a constant: the sum over the evidence of rᵀGᵀPφ − ½‖r‖²φᵀPφ."""

    kind: Exact
    layout: Layout
    weights: Floats
    straight: Floats
    """Weights of a record's own features, which give about the same scores."""
    own: list[_Evidence]
    """The evidence on a record's own features."""
    whole: list[_Evidence]
    """That, and the evidence on the crosses."""

    def of(self, records: Floats, labels: Positions) -> Floats:
        """One for each record and its label. Given a column of labels, it is a row for each."""
        design = design_of(records[:, :-1], self.layout)
        features, totals = _unpacked(self.layout, design), []
        slopes = self.kind.slopes(design @ self.weights, np.eye(self.weights.shape[1])[labels])
        for each in self.whole:
            pulled, residuals = features @ each.precision, slopes @ each.mixtures
            lengths = (pulled * features).sum(axis=1, keepdims=True)
            totals.append((residuals * (pulled @ each.gradient - residuals * lengths / 2)).sum(axis=-1))
        return np.asarray(np.sum(totals, axis=0))

    def tried(self, records: Floats, labels: Positions, attribute: Attribute) -> Floats:
        """For each record, with each option of one attribute in place of its own. It omits the crosses."""
        rest, span, options = records.copy(), attribute.features, attribute.options
        rest[:, span] = 0
        scores = (
            design_of(records[:, :-1], self.layout) @ self.weights - records[:, span] @ self.straight[span]
        )
        targets = np.eye(self.weights.shape[1])[labels, None]
        slopes = self.kind.slopes(scores[:, None] + options @ self.straight[span], targets)
        total = np.zeros((len(rest), len(options)))
        for each in self.own:
            pulled, residuals = rest @ each.precision, slopes @ each.mixtures
            own = ((options @ each.precision[span, span]) * options).sum(axis=1)
            lengths = (pulled * rest).sum(axis=1, keepdims=True) + 2 * pulled[:, span] @ options.T + own
            seen = (pulled @ each.gradient)[:, None] + options @ (each.precision[span] @ each.gradient)
            total += (residuals * (seen - residuals * lengths[..., None] / 2)).sum(axis=2)
        return total


def _unpacked(layout: Layout, design: Floats) -> Floats:
    """Rows of φ, each as its record, the constant and then the crosses."""
    return np.hstack([decoded(layout, design), design[:, -1 - layout.crosses : -1]])


def _prior(attribute: Attribute, values: Positions) -> Floats:
    """The log-probability of each option (the column), for a record like one that has the row's option."""
    counts = np.bincount(values, minlength=len(attribute.options))
    spread = counts + counts @ (attribute.right / attribute.right.sum(axis=1, keepdims=True))
    fresh = (spread + 2 / len(counts)) / (spread.sum() + 2)
    return np.asarray(np.log(FRESH * fresh + (1 - FRESH) * np.eye(len(counts))))


def _resampled(log_weights: Floats, rng: np.random.Generator) -> Positions:
    """Systematic resampling, which adds the least chance of its own."""
    points = (np.arange(PARTICLES) + rng.random()) / PARTICLES
    return np.searchsorted(np.cumsum(softmax(log_weights))[:-1], points)
