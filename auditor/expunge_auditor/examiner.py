"""What the Q1 and Q2 audits share: finding out what a holder serves, and judging a change to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.features.layout import Layout
from expunge.models.calibration import Calibration, Scored, contradicts, numbers_of
from expunge.models.capabilities import Forgets, require
from expunge.models.kind import Kind, Rows, State
from expunge.models.predictor import Predictor, Release
from expunge.vocabulary import Verdict
from expunge_auditor.judgement import Discrepancy, Judgement, agree, check_form, check_state, size
from expunge_auditor.snapshots import ShownVersion, Snapshot

# A model's prediction API: records in, and classes, scores and a calibration out.
Api = Callable[[Encoded], Scored]

# Beyond those that use every feature, one check sends at most this many features in all.
QUERIED_FEATURES = 1 << 22

NOT_SERVED = "the prediction API does not serve the model that was verified"
MISCALIBRATED = "the prediction API does not give the calibration of this version"


def synthetic(layout: Layout, count: int | None = None) -> Encoded:
    """Fresh random records of nobody. By default there are enough to use every feature."""
    return layout.synthesise(count or layout.covering_count, np.random.default_rng())


def check_serves(
    api: Api, layout: Layout, predictor: Predictor, resolution: float, complaint: str = NOT_SERVED
) -> None:
    """Raises `Discrepancy`, with the complaint, unless the API and the predictor agree on new queries."""
    wanted = min(predictor.kind.audit_queries, QUERIED_FEATURES // layout.width)
    queries = synthetic(layout, max(wanted, layout.covering_count))
    given = api(queries)
    if given.classes != predictor.classes or not agree(predictor.scores(queries), given.scores, resolution):
        raise Discrepancy(complaint)
    check_calibration(given.calibration, predictor.calibration)


def check_calibration(given: Calibration | None, true: Calibration | None) -> None:
    """Raises `Discrepancy` for a calibration that is false, or that is missing and needed."""
    if contradicts(numbers_of(given), numbers_of(true)):
        raise Discrepancy(MISCALIBRATED)


@dataclass(frozen=True)
class Examiner(ABC):
    """One way to audit one model. A method raises `Discrepancy` when the holder's evidence is wrong."""

    knows_state: ClassVar[bool] = False
    """Whether it can tell every bit of the next state, so that the holder's hash of it is enough."""

    kind: Kind
    layout: Layout
    api: Api
    resolution: float

    @abstractmethod
    def observe(self, state: State, draws: Floats, needed: Floats | None = None) -> Release:
        """What the holder serves, valid at least for the `needed` rows of features. It is never stored."""

    def check_observed(self, release: Release) -> None:  # noqa: B027
        """Check whatever `observe` could not until the weights were found to be right."""

    @abstractmethod
    def snapshot(self, state: State, draws: Floats, release: Release) -> Snapshot:
        """What to keep of a state and its release."""

    @abstractmethod
    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Release:
        """The release that is being served, if it is the one of this snapshot."""

    def verified_release(self, kept: Snapshot, needed: Floats | None = None) -> Release:
        """The release of a snapshot. Without the weights, it can only be had from the holder."""
        return self.confirm(kept, needed)

    @abstractmethod
    def expect(self, before: Snapshot, exact: Predictor, subjects: list[Rows], *, joining: bool) -> Snapshot:
        """The snapshot that erasing or adding these subjects must lead to, as yet without its draws."""

    @abstractmethod
    def expect_correction(
        self, before: Snapshot, exact: Predictor, old: list[Rows], new: list[Rows]
    ) -> Snapshot:
        """The same for putting each subject's new records in place of their old."""

    def prepare(self, expected: Snapshot) -> None:  # noqa: B027
        """Start on whatever `judge` will need, while the holder does its own work."""

    @abstractmethod
    def judge(
        self, before: Snapshot, expected: Snapshot, shown: ShownVersion, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        """The verified snapshot after a change, and a verdict for each subject."""


class UpdateExaminer(Examiner):
    """Keeps values that are linear in the exact weights, and compares their change with each update."""

    def expect(self, before: Snapshot, exact: Predictor, subjects: list[Rows], *, joining: bool) -> Snapshot:
        scores = self.kind.scores(exact.frozen, exact.weights, Rows.stack(subjects).features)
        change = require(self.kind, Forgets).expect(before.state, subjects, scores, joining=joining)
        updates = self._values_of(before, change.updates)
        values = before.values @ change.carry + self._values_of(before, change.moves(exact.weights))
        return Snapshot(change.state, values, before.probes, np.array([size(each) for each in updates]))

    def expect_correction(
        self, before: Snapshot, exact: Predictor, old: list[Rows], new: list[Rows]
    ) -> Snapshot:
        """A join and then an erasure. A subject's update is the sum of their two."""
        kind, state, weights, values = require(self.kind, Forgets), before.state, exact.weights, before.values
        updates = np.zeros((len(old), *values.shape))
        for subjects, joining in ((new, True), (old, False)):
            scores = kind.scores(exact.frozen, weights, Rows.stack(subjects).features)
            change = kind.expect(state, subjects, scores, joining=joining)
            state, moves = change.state, change.moves(weights)
            weights, values = (
                weights @ change.carry + moves,
                values @ change.carry + self._values_of(before, moves),
            )
            updates = updates @ change.carry + self._values_of(before, change.updates)
        return Snapshot(state, values, before.probes, np.array([size(each) for each in updates]))

    def judge(
        self, before: Snapshot, expected: Snapshot, shown: ShownVersion, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        check_form(expected.state, shown.state)
        release = self.observe(shown.state, expected.draws, before.probes)
        after = Snapshot(shown.state, probes=before.probes, draws=expected.draws, slow=expected.slow)
        after.values = self._values_of(after, release.exact.weights)
        judgements = self._judge(expected, after)
        if not check_state(self.kind, before.state, expected.state, shown.state):
            judgements = [Judgement(Verdict.INCONCLUSIVE, None)] * subjects
        self.check_observed(release)
        return after, judgements

    @abstractmethod
    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        """What the snapshot's values make of some weights, or of a stack of them."""

    @abstractmethod
    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        """Compare the values."""
