"""The Q1 audit, in which the auditor keeps a model's whole state."""

from expunge.arrays import Floats
from expunge.models.capabilities import changed
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor
from expunge.runtime.worker import begin
from expunge.vocabulary import Verdict
from expunge_auditor.examiner import Examiner, UpdateExaminer, check_serves, synthetic
from expunge_auditor.judgement import Discrepancy, Judgement, agree, judge_updates, noise_in, size, two_digits
from expunge_auditor.snapshots import ShownVersion, Snapshot

NOT_SHOWN = "the prediction API does not serve the model that was shown"


class _KnowsWeights(Examiner):
    def observe(self, state: State, needed: Floats | None = None) -> Predictor:
        predictor = Predictor.of(self.kind, state)
        check_serves(self.api, self.layout, predictor, self.resolution, NOT_SHOWN)
        return predictor

    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Predictor:
        check_serves(self.api, self.layout, predictor := self.verified_predictor(kept), self.resolution)
        return predictor


class ParameterExaminer(_KnowsWeights, UpdateExaminer):
    """For a kind that drifts: keeps the weights, and compares their change with the expected one."""

    def snapshot(self, state: State, predictor: Predictor) -> Snapshot:
        return Snapshot(state, predictor.weights)

    def verified_predictor(self, kept: Snapshot) -> Predictor:
        return Predictor(self.kind, kept.state.classes, self.kind.frozen(kept.state), kept.values)

    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        return weights

    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        noise = noise_in(expected.values, self.resolution)
        return judge_updates(expected.values, after.values, expected.updates, noise, "parameters")


class SumsExaminer(_KnowsWeights):
    """For a model made of exact sums. Equal sums are proof enough, however small the update."""

    knows_state = True

    def snapshot(self, state: State, predictor: Predictor) -> Snapshot:
        return Snapshot(state, predictor=begin(lambda: predictor))

    def verified_predictor(self, kept: Snapshot) -> Predictor:
        kept.predictor = kept.predictor or begin(lambda: Predictor.of(self.kind, kept.state))
        return kept.predictor.result()

    def expect(
        self, before: Snapshot, predictor: Predictor, subjects: list[Rows], *, joining: bool
    ) -> Snapshot:
        """The weights are solved for while the holder does its own work."""
        state = changed(self.kind, before.state, Rows.stack(subjects), joining=joining)
        return Snapshot(state, predictor=begin(lambda: Predictor.of(self.kind, state)))

    def judge(
        self, before: Snapshot, expected: Snapshot, shown: ShownVersion, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        same_sums, queries = shown.commits_to(expected.state), synthetic(self.layout)
        classes, served = self.api(queries)
        old, wanted = (self.verified_predictor(snapshot).scores(queries) for snapshot in (before, expected))
        update = size(wanted - old) if old.shape == wanted.shape == served.shape else 0.0
        relative = two_digits(size(served - wanted) / update) if update else None
        if not same_sums:
            raise Discrepancy("the stored sums are not those of the remaining subjects", relative)
        if classes != expected.state.classes or not agree(wanted, served, self.resolution):
            raise Discrepancy(NOT_SHOWN, relative)
        return expected, [Judgement(Verdict.VERIFIED, relative)] * subjects
