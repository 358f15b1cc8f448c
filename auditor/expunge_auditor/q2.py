"""The Q2 audit, in which the auditor keeps a model's state without its parameters, and secret probes' scores.

The probes are never sent. Their scores are derived from fresh queries, so a holder has no repeated
query to recognise.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.models.calibration import Calibration
from expunge.models.capabilities import Q2Auditable, require
from expunge.models.kind import State
from expunge.models.predictor import Predictor, Release
from expunge.models.releases import AddsNoise, calibration_of
from expunge.privacy.blinding import BLIND, draw_blinds
from expunge_auditor.examiner import NOT_SERVED, UpdateExaminer, check_calibration, synthetic
from expunge_auditor.judgement import (
    MARGIN,
    TOLERANCE,
    Discrepancy,
    Judgement,
    agree,
    judge_updates,
    noise_in,
    size,
)
from expunge_auditor.snapshots import Snapshot

# A direction counts as unseen if the queries' squared length along it is under this share of the mean.
_DAMPING = 1e-8


class Unspanned(ExpungeError):
    """The auditor's own queries were not enough. That is no fault of the holder's, and it tries again."""

    def __init__(self) -> None:
        super().__init__(
            Reason.INTERNAL, "the auditor's queries do not span the records, so this model needs Q1"
        )


@dataclass(frozen=True)
class _Observed(Release):
    """A release whose calibration follows from the weights observed, beside the one that the holder gave."""

    given: Calibration | None


class LossExaminer(UpdateExaminer):
    """Works out the weights from served scores, takes the noise off, and keeps their scores on the probes."""

    kind: Q2Auditable

    def observe(self, state: State, draws: Floats, needed: Floats | None = None) -> Release:
        frozen = self.kind.frozen(state)
        width = self.kind.lift(frozen, self.layout.design(synthetic(self.layout, 1))).shape[1]
        wanted = self.layout.design(synthetic(self.layout))
        if self.layout.expansion:
            # Crosses might repeat each other, and a customer's blinds would then have no one right score.
            wanted = np.vstack([wanted, draw_blinds(self.layout, 2) / BLIND])
        wanted = self.kind.lift(frozen, wanted if needed is None else np.vstack([wanted, needed]))
        for factor in (2, 4, 8):
            queries = synthetic(self.layout, factor * width + self.layout.covering_count)
            given = self.api(queries)
            classes, scores = given.classes, given.scores
            if classes != state.classes:
                raise Discrepancy("the prediction API does not have the classes that it should")
            lifted = self.kind.lift(frozen, self.layout.design(queries))
            if (weights := _interpolate(lifted, gram := lifted.T @ lifted, scores, wanted)) is None:
                continue
            if not agree(lifted @ weights, scores, self.resolution):
                raise Discrepancy("the prediction API's answers do not come from one model")
            state = self.kind.prepared(state)
            noise = require(self.kind, AddsNoise).noise_term(state, draws) if draws.size else 0.0
            exact = Predictor(self.kind, self.layout, classes, frozen, weights - noise)
            recovered = self.kind.recovered(state, exact.weights, partial(_idle, gram))
            calibration = calibration_of(self.kind, state, recovered, draws)
            return _Observed(
                exact, replace(exact, weights=weights, calibration=calibration), given.calibration
            )
        raise Unspanned

    def check_observed(self, release: Release) -> None:
        assert isinstance(release, _Observed)
        check_calibration(release.given, release.served.calibration)

    def snapshot(self, state: State, draws: Floats, release: Release) -> Snapshot:
        probes, exact = self.layout.design(synthetic(self.layout)), release.exact
        return Snapshot(state, self.kind.scores(exact.frozen, exact.weights, probes), probes, draws=draws)

    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Release:
        rows = kept.probes if needed is None else np.vstack([kept.probes, needed])
        release = self.observe(kept.state, kept.draws, rows)
        if not agree(kept.values, self._values_of(kept, release.exact.weights), self.resolution):
            raise Discrepancy(NOT_SERVED)
        self.check_observed(release)
        return release

    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        return self.kind.lift(self.kind.frozen(kept.state), kept.probes) @ weights

    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        noise = noise_in(expected.values, self.resolution)
        judgements = judge_updates(expected.values, after.values, expected.updates, noise, "probes' scores")
        count, classes = expected.values.shape
        targets = np.eye(classes)[np.random.default_rng().integers(classes, size=count)]
        losses = [self.kind.loss(snapshot.values, targets) for snapshot in (expected, after)]
        # An error in the scores reaches the loss through its slope, which is at most about this.
        slope = MARGIN * classes * (1 + float(np.abs(expected.values).max()))
        if not size(losses[1] - losses[0]) <= slope * max(TOLERANCE * float(expected.updates.min()), noise):
            raise Discrepancy("the probes' losses did not change as this erasure requires")
        return judgements


def _idle(gram: Floats) -> Floats:
    """Columns that span the changes of weights which move no query's score, from the queries' Gram matrix."""
    upper, order, rank, _ = lapack.dpstrf(gram, tol=_DAMPING * gram.trace() / len(gram))
    idle = np.empty((len(gram), len(gram) - rank))
    idle[order[:rank] - 1] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:], check_finite=False)
    idle[order[rank:] - 1] = np.eye(len(gram) - rank)
    return idle


def _interpolate(queries: Floats, gram: Floats, scores: Floats, wanted: Floats) -> Floats | None:
    """Weights that give these scores, or None if the wanted rows are not combinations of the queries.

    One-hot columns make the normal equations singular, so they are damped and then refined. Two
    made-up models go through the same solve to show whether the queries settle the wanted rows.
    """
    made_up = np.random.default_rng().standard_normal((queries.shape[1], 2))
    right = np.hstack([scores, queries @ made_up])
    damped = gram.copy()
    damped[np.diag_indices_from(gram)] += _DAMPING * gram.trace() / len(gram)
    factor = cho_factor(damped, check_finite=False)
    solved = np.zeros((len(gram), right.shape[1]))
    for _ in range(4):
        solved += cho_solve(factor, queries.T @ (right - queries @ solved), check_finite=False)
    return solved[:, :-2] if agree(wanted @ made_up, wanted @ solved[:, -2:], 1e-13) else None
