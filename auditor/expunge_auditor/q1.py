"""The Q1 audit, in which the auditor keeps a model's whole state."""

from concurrent.futures import Future, wait
from functools import partial

from expunge.arrays import Floats
from expunge.evidence.commitments import commit_state, salt_from
from expunge.models.capabilities import changed
from expunge.models.correction import corrected
from expunge.models.kind import Rows, State
from expunge.models.predictor import Erasure, Predictor, Release
from expunge.runtime.worker import begin
from expunge.vocabulary import Verdict
from expunge_auditor.examiner import Examiner, UpdateExaminer, check_calibration, check_serves, synthetic
from expunge_auditor.judgement import Discrepancy, Judgement, agree, judge_updates, noise_in, size, two_digits
from expunge_auditor.snapshots import ShownVersion, Snapshot

NOT_SHOWN = "the prediction API does not serve the model that was shown"


class _KnowsWeights(Examiner):
    def observe(self, state: State, draws: Floats, needed: Floats | None = None) -> Release:
        release = Release.of(self.kind, self.layout, state, draws)
        check_serves(self.api, self.layout, release.served, self.resolution, NOT_SHOWN)
        return release

    def confirm(self, kept: Snapshot, needed: Floats | None = None) -> Release:
        release = self.verified_release(kept)
        check_serves(self.api, self.layout, release.served, self.resolution)
        return release

    def verified_release(self, kept: Snapshot, needed: Floats | None = None) -> Release:
        return self._solving(kept).result()

    def _solving(self, kept: Snapshot) -> Future[Release]:
        erasure, kept.erasure = kept.erasure, None
        kept.release = kept.release or begin(
            partial(Release.of, self.kind, self.layout, kept.state, kept.draws, erasure)
        )
        return kept.release


class ParameterExaminer(_KnowsWeights, UpdateExaminer):
    """For a kind that drifts: keeps the weights, and compares their change with the expected one."""

    def snapshot(self, state: State, draws: Floats, release: Release) -> Snapshot:
        return Snapshot(state, release.exact.weights, draws=draws)

    def _values_of(self, kept: Snapshot, weights: Floats) -> Floats:
        return weights

    def _judge(self, expected: Snapshot, after: Snapshot) -> list[Judgement]:
        noise = noise_in(expected.values, self.resolution)
        return judge_updates(expected.values, after.values, expected.updates, noise, "parameters")


class SumsExaminer(_KnowsWeights):
    """For a model made of exact sums. Equal sums are proof enough, however small the update."""

    knows_state = True

    def snapshot(self, state: State, draws: Floats, release: Release) -> Snapshot:
        kept = Snapshot(state, draws=draws)
        kept.release = begin(lambda: release)
        return kept

    def expect(self, before: Snapshot, exact: Predictor, subjects: list[Rows], *, joining: bool) -> Snapshot:
        rows = Rows.stack(subjects)
        erasure = None if joining else Erasure(rows, self.verified_release(before).factor, self.resolution)
        return Snapshot(changed(self.kind, before.state, rows, joining=joining), erasure=erasure)

    def expect_correction(
        self, before: Snapshot, exact: Predictor, old: list[Rows], new: list[Rows]
    ) -> Snapshot:
        return Snapshot(corrected(self.kind, before.state, Rows.stack(old), Rows.stack(new)))

    def prepare(self, expected: Snapshot) -> None:
        salt = salt_from(expected.draws) if expected.erasure else None
        solving, state = self._solving(expected), expected.state
        if salt:

            def commitment() -> bytes:
                # One thread is enough beside the one that stores the snapshot, for which the holder waits.
                wait([solving])
                return commit_state(salt, state)

            expected.commitments[salt] = begin(commitment)

    def judge(
        self, before: Snapshot, expected: Snapshot, shown: ShownVersion, subjects: int
    ) -> tuple[Snapshot, list[Judgement]]:
        given = self.api(queries := synthetic(self.layout))
        classes, served = given.classes, given.scores
        old, new = (self.verified_release(snapshot).exact.scores(queries) for snapshot in (before, expected))
        wanted = self.verified_release(expected).served.scores(queries)
        update = size(new - old) if old.shape == new.shape == served.shape else 0.0
        relative = two_digits(size(served - wanted) / update) if update else None
        if not shown.commits_to_snapshot(expected):
            raise Discrepancy("the stored sums are not those of the remaining subjects", relative)
        if classes != expected.state.classes or not agree(wanted, served, self.resolution):
            raise Discrepancy(NOT_SHOWN, relative)
        check_calibration(given.calibration, self.verified_release(expected).served.calibration)
        # What is left is rounding. As a share of the update, it would tell how large the update was.
        return expected, [Judgement(Verdict.VERIFIED, 0.0 if update else None)] * subjects
