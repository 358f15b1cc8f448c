"""A model's measurement as result.json gives it: each figure beside its baseline, and any warnings."""

from expunge import metrics
from expunge.models.kind import Kind
from expunge.models.measurement import Measurement, Task, task_of
from expunge_operator.output import in_words
from expunge_operator.results import Json

# A class is rare if it has less than this part of an even share, and is missed if its recall is lower.
RARE_SHARE, POOR_RECALL = 0.5, 0.5
# The recall of fewer rows says little.
LEAST_ROWS = 5
NAMED_CLASSES = 3


def first_figures(kind: Kind, found: Measurement) -> tuple[float, Json]:
    """`accuracy_before` and `metrics_before`, with no class named: an erasure may remove a class."""
    return round(found.quality, 4), _rounded(_figures(kind, found))


def latest_figures(kind: Kind, found: Measurement | None, *, noisy: bool) -> Json:
    """The keys `accuracy_after`, `metrics` and `warnings`."""
    if found is None:
        return {"accuracy_after": None, "metrics": None, "warnings": []}
    figures = _figures(kind, found)
    baselines = {
        "accuracy": found.commonest_share,
        "purity": found.commonest_share,
        "r2": 0.0,
        "auc": 0.5,
        "log_loss": metrics.entropy(found.known_counts) if found.known_counts else None,
    }
    recall = {"recall": _rounded(dict(found.recalls))} if "auc" in figures else {}
    baseline = _rounded({key: baselines[key] for key in figures})
    return {
        "accuracy_after": round(found.quality, 4),
        "metrics": _rounded(figures) | recall | {"baseline": baseline, "noisy": noisy},
        "warnings": _warnings(kind, found),
    }


def _figures(kind: Kind, found: Measurement) -> Json:
    match task_of(kind):
        case Task.REGRESSION:
            return {"r2": found.quality}
        case Task.CLUSTERING:
            return {"purity": found.quality}
    return {"accuracy": found.quality, "auc": found.auc, "log_loss": found.log_loss}


def _rounded(figures: Json) -> Json:
    return {key: None if value is None else round(value, 4) for key, value in figures.items()}


def _warnings(kind: Kind, found: Measurement) -> list[str]:
    """Each goes on from the model's name."""
    constant = {
        Task.CLASSIFICATION: "guessing the commonest class",
        Task.REGRESSION: "guessing the mean",
        Task.CLUSTERING: "one cluster, at telling the labels apart",
    }[task_of(kind)]
    match found.beats_chance(kind):
        case None:
            return [
                "has too few held-out records, or too few of some class, to be compared with its baseline"
            ]
        case False:
            return [f"does no better than the baseline of {constant}, once luck is allowed for"]
    rare = RARE_SHARE * found.rows / max(len(found.known_counts), 1)
    missed = [
        f"{recall:.0%} of {label}"
        for label, recall in sorted(found.recalls.items(), key=lambda each: each[1])
        if recall < POOR_RECALL and LEAST_ROWS <= found.counts[label] < rare and label in found.classes
    ]
    if not missed:
        return []
    what = "a rare class" if len(missed) == 1 else "rare classes"
    return [f"misses most of {what}: it finds {in_words(missed[:NAMED_CLASSES])}{_remedy(kind, found)}"]


def _remedy(kind: Kind, found: Measurement) -> str:
    """A decision setting that the kind takes, unless it has one."""
    if kind.balanced or kind.decision_threshold:
        return ""
    if kind.counts_classes:
        setting = "balanced = true (in a run, --set balanced=true)"
    elif len(found.classes) == 2:
        setting = f"decision_threshold near the share of {found.classes[1]}"
    else:
        return ""
    return f". To find more, for more false alarms, train it with the setting {setting}"
