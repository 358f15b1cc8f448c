"""A comparison on a terminal: each figure as its mean over the seeds, with their standard deviation."""

from collections.abc import Sequence

from rich.console import Console

from expunge_operator.output import line, table
from expunge_sim.comparison.results import Result, Status, by_model, chance_margin, spread

# Each table's title and, by heading, the field and its format.
_TABLES = {
    "Quality on those who are held out, as served: {metrics}. Higher is better.": {
        "Quality": ("quality", ".3f"),
        "Retrained": ("quality_retrained", ".3f"),
        "AUC": ("auc", ".3f"),
    },
    "Distance from retraining, in the answers for the erased, without noise. 0 is the same.": {
        "Distance": ("distance", ".2g"),
        "Before erasing": ("distance_before", ".2g"),
    },
    "AUC of a membership attack on the erased, as served. It should be the retrained model's.": {
        "Attack": ("attack_auc", ".2f"),
        "Retrained": ("attack_auc_retrained", ".2f"),
        "Before erasing": ("attack_auc_before", ".2f"),
        "Chance": ("attack_chance", ".2f"),
    },
}
_COSTS = {
    "Train (ms)": ("train_seconds", 1e3),
    "Erase (ms)": ("erase_seconds", 1e3),
    "Refit (ms)": ("refit_seconds", 1e3),
    "State (kB)": ("state_bytes", 1e-3),
}


def metrics_of(results: Sequence[Result]) -> list[str]:
    """What the models' qualities are measured in."""
    return list(dict.fromkeys(result.metric for result in results if result.metric))


def short_titles(results: Sequence[Result]) -> dict[str, str]:
    """By model: without an import path's module if that does, and with its metric if they have several."""
    words = {result.model: result.model.partition(" ") for result in results}
    short = {model: name.rpartition(":")[2] + gap + rest for model, (name, gap, rest) in words.items()}
    short = short if len(set(short.values())) == len(short) else {model: model for model in short}
    mixed = results if len(metrics_of(results)) > 1 else ()
    return short | {each.model: f"{short[each.model]} ({each.metric})" for each in mixed if each.metric}


def show(out: Console, results: Sequence[Result]) -> None:
    """Print four tables of figures, and then a row for each model that lacks some or has a note."""
    names, grouped = short_titles(results), by_model(results)
    trained = by_model(result for result in results if result.status is not Status.REFUSED)
    for title, columns in _TABLES.items() if trained else ():
        line(out, "\n" + title.format(metrics=" or ".join(metrics_of(results))))
        rows = (
            (names[model] * (place == 0), f"{count:,}", *(_figure(own, *each) for each in columns.values()))
            for model, counts in trained.items()
            for place, (count, own) in enumerate(counts.items())
        )
        table(out, ("Model", "Erased", *columns), rows)
    if trained:
        line(out, "\nCPU time, and the size of what the holder stores.")
        whole = {
            model: [each for own in counts.values() for each in own] for model, counts in trained.items()
        }
        costs = (
            (names[model], *(_cost(own, *each) for each in _COSTS.values())) for model, own in whole.items()
        )
        table(out, ("Model", *_COSTS), costs)
    if remarks := [(names[model], text) for model, counts in grouped.items() for text in _remarks(counts)]:
        table(out, ("Model", "Note"), remarks)


def _figure(results: Sequence[Result], figure: str, form: str) -> str:
    """A figure that only some seeds have is starred, since the others are in a note."""
    if (found := spread(results, figure)) is None:
        return next((str(each.status) for each in results if each.status is not Status.MEASURED), "-")
    width = chance_margin(results) if figure == "attack_chance" else found.deviation
    deviation = f" ± {width:{form}}" if width else ""
    return f"{found.mean:{form}}{deviation}{'*' * (found.seeds < len(results))}"


def _cost(results: Sequence[Result], figure: str, scale: float) -> str:
    if (found := spread(results, figure)) is None:
        return "-"
    digits = 0 if found.mean * scale >= 10 else 1 if found.mean * scale >= 1 else 2
    deviation = f" ± {found.deviation * scale:,.{digits}f}" if found.deviation else ""
    return f"{found.mean * scale:,.{digits}f}{deviation}"


def _remarks(counts: dict[int, list[Result]]) -> list[str]:
    results, remarks = [result for own in counts.values() for result in own], []
    seeds = len({result.seed for result in results})
    for status, note in dict.fromkeys((result.status, result.note) for result in results if result.note):
        own = [result for result in results if (result.status, result.note) == (status, note)]
        some = len({result.seed for result in own})
        share = f" in {some} of {seeds} seeds (* is without those)" * (some < seeds)
        if status is Status.SPENT:
            low, high = (pick(result.spent_at or 0 for result in own) for pick in (min, max))
            remarks.append(f"At erasure {low:,}{f' to {high:,}' * (high > low)}{share}, {note}.")
        else:
            remarks.append(f"{f'Refused{share}: ' * (status is Status.REFUSED)}{note.rstrip('.')}.")
    return remarks
