"""How one model did on labelled records that it was not trained on, and how a constant answer does there."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from expunge import metrics
from expunge.arrays import Labels
from expunge.features.drafting.noisy import LEAST_SUBJECTS
from expunge.models.calibration import Scored
from expunge.models.capabilities import Regresses
from expunge.models.kind import Kind
from expunge.models.summation.clusters import Clustering
from expunge.noise import Keyed

# The standard deviation of the noise that hides a subject, in units of what one subject can change.
COUNT_NOISE, FIGURE_NOISE = 3.0, 2.0
STEP_SUBJECTS = 5
# By how many standard errors a model must beat chance. Luck does that at most about once in a hundred.
STANDARD_ERRORS = 2.5


class Task(Enum):
    """What a kind's answers are, which decides how they are measured."""

    CLASSIFICATION = auto()
    REGRESSION = auto()
    CLUSTERING = auto()


def task_of(kind: Kind) -> Task:
    """A replica or a student has its source's kind, and so its task."""
    if isinstance(kind, Regresses):
        return Task.REGRESSION
    return Task.CLUSTERING if isinstance(kind, Clustering) else Task.CLASSIFICATION


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The figures of one release on one set of records. A figure that is not defined there is None."""

    subjects: int
    rows: int
    classes: tuple[str, ...]
    """The model's, which need not be the labels that occur."""
    quality: float
    """The kind's own `metric`."""
    auc: float | None
    log_loss: float | None
    counts: Mapping[str, float]
    """How many rows have each label. A regression has none."""
    recalls: Mapping[str, float]

    def with_noise(self, key: bytes, model: str) -> "Measurement":
        """The same, such that comparing it with the figures of one subject more does not give their label.

        The secret `key` fixes the noise, so that asking again adds nothing. Other subjects need another key.
        """
        subject_rows = self.rows / self.subjects

        def noisy(name: str, value: float, deviation: float) -> float:
            return float(Keyed(key + name.encode()).gaussian(np.array(value), deviation))

        def figure(name: str, value: float, effect: float, least: float = 0, most: float = 1) -> float:
            deviation = FIGURE_NOISE * effect
            # Finer digits would show the denominator, from one version to the next.
            digits = max(2, math.ceil(-math.log10(deviation)))
            return min(max(round(noisy(f"{model}/{name}", value, deviation), digits), least), most)

        counts = {
            label: max(noisy(f"/{label}", count, COUNT_NOISE * subject_rows), 0)
            for label, count in self.counts.items()
        }
        effects = {label: 1 / max(count / subject_rows, LEAST_SUBJECTS) for label, count in counts.items()}
        each, rarest = 1 / self.subjects, max(effects.values(), default=1.0)
        auc, loss = self.auc, self.log_loss
        return replace(
            self,
            quality=figure("quality", self.quality, each, 0 if counts else -math.inf),
            auc=None if auc is None else figure("auc", auc, rarest / max(len(effects), 2)),
            # A record of a class with the share p has a loss near −ln p.
            log_loss=None
            if loss is None
            else figure("loss", loss, each * max(math.log(rarest / each), 1), most=math.inf),
            counts=counts,
            recalls={
                label: figure(f"recall/{label}", recall, effects[label])
                for label, recall in self.recalls.items()
                if counts[label] >= LEAST_SUBJECTS * subject_rows
            },
        )

    def coarse(self, key: bytes, members: Mapping[str, int]) -> "Measurement":
        """What may leave a site, where this many subjects have each label.

        Counts are rounded up or down by the secret `key`, without bias, in steps of about `STEP_SUBJECTS`.
        The other figures lose the digits from which the exact counts, or the records, could be worked out.
        """
        step = self.rows / max(self.subjects // STEP_SUBJECTS, 1)
        counts = {
            label: min(step * math.floor(count / step + Keyed(key + label.encode()).uniform(1)[0]), self.rows)
            for label, count in self.counts.items()
            if label in self.classes or members[label] >= LEAST_SUBJECTS
        }
        digits = max(2, math.ceil(math.log10(self.subjects)))
        shown = replace(
            self,
            quality=self.quality if self.counts else round(self.quality, digits),
            log_loss=None if self.log_loss is None else round(self.log_loss, digits),
            counts=counts,
            recalls={
                label: round(recall * whole) / whole
                for label, recall in self.recalls.items()
                if members[label] >= STEP_SUBJECTS and (whole := round(counts.get(label, 0)))
            },
        )
        # Whether there is an AUC must not tell more than the counts do of whether all have one label.
        has_auc = self.auc is not None and len(shown.known_counts) > 1
        return replace(shown, auc=round(self.auc or 0, digits) if has_auc else None)

    @property
    def commonest_share(self) -> float | None:
        """The accuracy of always answering the commonest label, which is also the purity of one cluster."""
        most = max(self.counts.values(), default=0)
        return min(most / self.rows, 1.0) if most else None

    @property
    def known_counts(self) -> list[float]:
        """The counts of the model's classes that occur. The AUC and the log loss are of those rows."""
        return [count for label in self.classes if (count := self.counts.get(label, 0)) > 0]

    @property
    def auc_error(self) -> float:
        """The standard error of the AUC if the labels were shuffled, or a little more for many classes."""
        counts = np.array(self.known_counts) * self.subjects / self.rows
        if len(counts) < 2:
            return math.inf
        variances = (counts.sum() + 1) / (12 * counts * (counts.sum() - counts))
        return math.sqrt(2 * variances.sum()) / len(counts)

    def beats_chance(self, kind: Kind) -> bool | None:
        """Whether the model does better than a constant answer, by more than luck would.

        None if it seems to do far better, or cannot be compared, on too few records to tell.
        """
        # Each is a gain over the baseline, the most that luck gives, and what counts as far better.
        gains = []
        if isinstance(kind, Regresses):
            gains.append((self.quality, STANDARD_ERRORS**2 / self.subjects, 0.3))
        if self.auc is not None:
            gains.append((self.auc - 0.5, STANDARD_ERRORS * self.auc_error, 0.2))
        if (share := self.commonest_share) and share < 1:
            # Each cluster's commonest label is chosen after the fact, which luck alone improves.
            errors = STANDARD_ERRORS + (math.sqrt(len(self.classes)) if isinstance(kind, Clustering) else 0)
            gains.append((self.quality - share, errors * 0.5 / math.sqrt(self.subjects), 0.25))
        if any(gain > luck for gain, luck, _ in gains):
            return True
        return False if gains and all(gain < far for gain, _, far in gains) else None


def measure(kind: Kind, answers: Scored, labels: Labels, subjects: int) -> Measurement:
    """From a model's answers for the records of this many subjects. Labels are spelled as its classes are."""
    classes, decided = answers.classes, answers.decision_scores
    classifies = task_of(kind) is Task.CLASSIFICATION
    probabilities = answers.probabilities if classifies else None
    return Measurement(
        subjects=subjects,
        rows=len(labels),
        classes=classes,
        quality=kind.quality(classes, decided, labels),
        auc=None if probabilities is None else metrics.auc(classes, probabilities, labels),
        log_loss=None if probabilities is None else metrics.log_loss(classes, probabilities, labels),
        counts={} if isinstance(kind, Regresses) else dict(sorted(Counter(labels.tolist()).items())),
        recalls=metrics.recalls(kind.predictions(classes, decided), labels) if classifies else {},
    )


def combine(parts: Sequence[Measurement]) -> Measurement:
    """One model's figures over several sites: the mean of theirs, each by the records behind it."""
    labels = sorted({label for part in parts for label in part.counts})
    recalls = {
        label: _mean((part.recalls.get(label), part.counts.get(label, 0)) for part in parts)
        for label in labels
    }
    return Measurement(
        subjects=sum(part.subjects for part in parts),
        rows=sum(part.rows for part in parts),
        classes=parts[0].classes,
        quality=float(np.average([part.quality for part in parts], weights=[part.rows for part in parts])),
        auc=_mean((part.auc, part.auc_error**-2) for part in parts),
        log_loss=_mean((part.log_loss, part.rows) for part in parts),
        counts={label: sum(part.counts.get(label, 0) for part in parts) for label in labels},
        recalls={label: recall for label, recall in recalls.items() if recall is not None},
    )


def _mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None and weight]
    return sum(value * weight for value, weight in known) / sum(w for _, w in known) if known else None
