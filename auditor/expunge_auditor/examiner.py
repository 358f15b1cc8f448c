"""What the two audits share: telling what is served, and judging a change by its size."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.features.layout import Layout
from expunge.models.capabilities import Forgets, require
from expunge.models.head import Head
from expunge.models.kind import Kind, Rows, State
from expunge.vocabulary import Verdict
from expunge_auditor.judgement import Discrepancy, Judgement, agree, check_form, check_state, size
from expunge_auditor.snapshots import Showing, Snapshot

# A model's prediction API: records in, classes and scores out.
Api = Callable[[Encoded], tuple[tuple[str, ...], Floats]]

NOT_SERVED = "the prediction API does not serve the model that was verified"


def synthetic(layout: Layout, count: int | None = None) -> Encoded:
    return layout.synthesise(count or layout.covering_count, np.random.default_rng())


def check_serves(
    api: Api, layout: Layout, head: Head, resolution: float, complaint: str = NOT_SERVED
) -> None:
    queries = synthetic(layout)
    classes, scores = api(queries)
    if classes != head.classes or not agree(head.scores(queries), scores, resolution):
        raise Discrepancy(complaint)


@dataclass(frozen=True)
class Examiner(ABC):
    """One of the two audits, of one model."""

    knows_state: ClassVar[bool] = False
    """Whether it can tell every bit of the next state, so that the holder's hash of it is enough."""

    kind: Kind
    layout: Layout
    api: Api
    resolution: float

    @abstractmethod
    def observe(self, state: State, needed: Floats | None = None) -> Head:
        """The head that is being served, good at least for the `needed` φ. It is never stored."""

    @abstractmethod
    def snapshot(self, state: State, head: Head) -> Snapshot:
        """What to keep of a state and its head."""

    @abstractmethod
    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Head:
        """The head that is being served, if it is the one of this snapshot."""

    def verified_head(self, kept: Snapshot) -> Head:
        """The head of a snapshot. Without the weights, it can only be had from the holder."""
        return self.confirm(kept)

    @abstractmethod
    def expect(self, before: Snapshot, head: Head, subjects: list[Rows], *, joining: bool) -> Snapshot:
        """The "after" that these subjects must lead to, from the confirmed head of the "before"."""

    @abstractmethod
    def judge(
        self, before: Snapshot, expected: Snapshot, shown: Showing, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        """The verified "after", and a verdict for each subject. Raises `Discrepancy`."""


class StepExaminer(Examiner):
    """It keeps values that are linear in the weights, and compares their change with each subject's step."""

    def expect(self, before: Snapshot, head: Head, subjects: list[Rows], *, joining: bool) -> Snapshot:
        scores = self.kind.scores(head.frozen, head.weights, Rows.stack(subjects).features)
        change = require(self.kind, Forgets).expect(before.state, subjects, scores, joining=joining)
        updates = self._values_of(before, change.updates)
        values = before.values @ change.carry + updates.sum(axis=0)
        return Snapshot(change.state, values, before.probes, np.array([size(step) for step in updates]))

    def judge(
        self, before: Snapshot, expected: Snapshot, shown: Showing, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        check_form(expected.state, shown.state)
        weights = self.observe(shown.state, before.probes).weights
        after = Snapshot(shown.state, probes=before.probes)
        after.values = self._values_of(after, weights)
        judgements = self._judge(expected, after)
        if not check_state(self.kind, before.state, expected.state, shown.state):
            judgements = [Judgement(Verdict.INCONCLUSIVE, None)] * subjects
        return after, judgements

    @abstractmethod
    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        """What the snapshot's values make of some weights, or of a stack of them."""

    @abstractmethod
    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        """Compare the values."""
