"""The Q1 audit, in which the auditor keeps a model's whole state."""

from expunge.arrays import Floats
from expunge.models.capabilities import changed
from expunge.models.head import Head
from expunge.models.kind import Rows, State
from expunge.runtime.background import begin
from expunge.vocabulary import Verdict
from expunge_auditor.examiner import Examiner, StepExaminer, check_serves, synthetic
from expunge_auditor.judgement import Discrepancy, Judgement, agree, judge_updates, noise_in, size, two_digits
from expunge_auditor.snapshots import Showing, Snapshot

NOT_SHOWN = "the prediction API does not serve the model that was shown"


class _KnowsWeights(Examiner):
    def observe(self, state: State, needed: Floats | None = None) -> Head:
        check_serves(self.api, self.layout, head := Head.of(self.kind, state), self.resolution, NOT_SHOWN)
        return head

    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Head:
        check_serves(self.api, self.layout, head := self.verified_head(kept), self.resolution)
        return head


class ParameterExaminer(_KnowsWeights, StepExaminer):
    """For an approximate model."""

    def snapshot(self, state: State, head: Head) -> Snapshot:
        return Snapshot(state, head.weights)

    def verified_head(self, kept: Snapshot) -> Head:
        return Head(self.kind, kept.state.classes, self.kind.frozen(kept.state), kept.values)

    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        return weights

    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        noise = noise_in(expected.values, self.resolution)
        return judge_updates(expected.values, after.values, expected.updates, noise, "parameters")


class SumsExaminer(_KnowsWeights):
    """For a model made of exact sums. Equal sums are proof enough, however small the step."""

    knows_state = True

    def snapshot(self, state: State, head: Head) -> Snapshot:
        return Snapshot(state, head=begin(lambda: head))

    def verified_head(self, kept: Snapshot) -> Head:
        kept.head = kept.head or begin(lambda: Head.of(self.kind, kept.state))
        return kept.head.result()

    def expect(self, before: Snapshot, head: Head, subjects: list[Rows], *, joining: bool) -> Snapshot:
        """The weights are solved for while the holder does its own work."""
        state = changed(self.kind, before.state, Rows.stack(subjects), joining=joining)
        return Snapshot(state, head=begin(lambda: Head.of(self.kind, state)))

    def judge(
        self, before: Snapshot, expected: Snapshot, shown: Showing, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        same_sums, queries = shown.commits_to(expected.state), synthetic(self.layout)
        classes, served = self.api(queries)
        old, due = (self.verified_head(snapshot).scores(queries) for snapshot in (before, expected))
        step = size(due - old) if old.shape == due.shape == served.shape else 0.0
        relative = two_digits(size(served - due) / step) if step else None
        if not same_sums:
            raise Discrepancy("the stored sums are not those of the remaining subjects", relative)
        if classes != expected.state.classes or not agree(due, served, self.resolution):
            raise Discrepancy(NOT_SHOWN, relative)
        return expected, [Judgement(Verdict.VERIFIED, relative)] * subjects
