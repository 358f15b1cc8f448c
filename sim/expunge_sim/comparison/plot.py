"""A comparison as a picture. A mark is a mean over the seeds, and a bar their standard deviation."""

import io
import math
from collections.abc import Mapping, Sequence

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from expunge_operator.output import printable
from expunge_sim.comparison.results import Result, Status, by_model, chance_margin, spread
from expunge_sim.comparison.tables import metrics_of, short_titles

FORMATS = ("png", "svg", "pdf")
# A smaller distance is drawn on a linear scale, which has room for 0.
_LINEAR_BELOW = 1e-6
_TIMES = {
    "train_seconds": ("o", "training"),
    "erase_seconds": ("s", "an erasure"),
    "refit_seconds": ("^", "a refit"),
}

Counts = Mapping[int, Sequence[Result]]


def picture(results: Sequence[Result], title: str, form: str) -> bytes:
    """The file, in one of `FORMATS`."""
    # A model's name and a file's are users' text, in which a dollar sign means nothing.
    with mpl.rc_context(
        {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    ):
        file = io.BytesIO()
        drawn(results, title).savefig(file, format=form, dpi=120)
    return file.getvalue()


def drawn(results: Sequence[Result], title: str) -> Figure:
    """Three panels over the number of erasures, and below them each model's time and size."""
    grouped = by_model(results)
    names = {model: printable(short) for model, short in short_titles(results).items()}
    counts = sorted({result.erasures for result in results})
    figure = Figure(figsize=(12, 5.6 + 0.42 * len(grouped)), layout="constrained")
    figure.suptitle(printable(title))
    grid = figure.add_gridspec(2, height_ratios=(4, 1.2 + 0.42 * len(grouped)))
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    (quality, distance, attack), (times, sizes) = upper.subplots(1, 3), lower.subplots(1, 2, sharey=True)
    colours = mpl.colormaps["tab10" if len(grouped) <= 10 else "tab20"]
    for place, own in enumerate(grouped.values()):
        colour, shift = colours(place % colours.N), 0.5 * ((place + 0.5) / len(grouped) - 0.5)
        for axes, name, other in (
            (quality, "quality", "quality_retrained"),
            (distance, "distance", "distance_before"),
            (attack, "attack_auc", "attack_auc_retrained"),
        ):
            _over_erasures(axes, own, (name, other), colour, shift)
        _costs(times, sizes, [result for each in own.values() for result in each], place, colour)
    for place, count in enumerate(counts):
        if margin := max(chance_margin(own[count]) or 0 for own in grouped.values()):
            attack.fill_between(
                [place - 0.4, place + 0.4], 0.5 - margin, 0.5 + margin, color="0.92", zorder=0
            )
    attack.axhline(0.5, color="0.6", linewidth=0.8, zorder=1)
    quality.set_title(f"Quality: {' or '.join(metrics_of(results))}\nRing: the retrained model")
    distance.set_title("Distance from retraining\nRing: before erasing")
    distance.set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.7)
    distance.set_ylim(-_LINEAR_BELOW / 3, max(1, *(result.distance or 0 for result in results)))
    attack.set(title="Membership attack: AUC\nRing: the retrained model. Grey: chance", ylim=(0, 1))
    for axes in (quality, distance, attack):
        axes.title.set_fontsize(10)
        axes.set(xlabel="Subjects erased", xlim=(-0.5, len(counts) - 0.5))
        axes.set_xticks(range(len(counts)), [f"{count:,}" for count in counts])
    times.set(xlabel="CPU seconds", xscale="log", ylim=(len(grouped) - 0.5, -0.5))
    times.set_yticks(range(len(grouped)), list(names.values()))
    marks = [
        Line2D([], [], color="0.3", linestyle="", marker=mark, label=words) for mark, words in _TIMES.values()
    ]
    times.legend(handles=marks, ncols=len(marks), loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    sizes.set(xlabel="State (kB)", xscale="log")
    for axis in (distance.yaxis, times.xaxis, sizes.xaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    keys = [
        Patch(color=colours(place % colours.N), label=names[model] + _fate(own))
        for place, (model, own) in enumerate(grouped.items())
    ]
    upper.legend(
        handles=keys,
        loc="outside lower center",
        ncols=min(len(keys), 4 if max(map(len, names.values())) < 35 else 2),
        frameon=False,
    )
    return figure


def _over_erasures(
    axes: Axes, own: Counts, figures: tuple[str, str], colour: ColorType, shift: float
) -> None:
    """The first figure as a line, and the second as rings. A count without figures leaves a gap."""
    places = [place + shift for place in range(len(own))]
    main, other = ([spread(results, figure) for results in own.values()] for figure in figures)
    means, deviations = (
        [each.mean if each else math.nan for each in main],
        [(each and each.deviation) or 0 for each in main],
    )
    axes.errorbar(places, means, deviations, color=colour, marker="o", markersize=4, linewidth=1, capsize=2)
    rings = [each.mean if each else math.nan for each in other]
    axes.plot(places, rings, "o", color=colour, markerfacecolor="none", markersize=8)


def _costs(times: Axes, sizes: Axes, results: Sequence[Result], place: int, colour: ColorType) -> None:
    marks = [
        (times, figure, mark, 1.0, 0.2 * (row - 1)) for row, (figure, (mark, _)) in enumerate(_TIMES.items())
    ]
    for axes, figure, mark, scale, shift in (*marks, (sizes, "state_bytes", "D", 1e-3, 0.0)):
        if (found := spread(results, figure)) and found.mean > 0:
            axes.errorbar(
                found.mean * scale,
                place + shift,
                xerr=(found.deviation or 0) * scale,
                color=colour,
                marker=mark,
                markersize=5,
            )


def _fate(own: Counts) -> str:
    results = [result for each in own.values() for result in each]
    if spent := [result.spent_at for result in results if result.spent_at]:
        return f" (spent from erasure {min(spent):,})"
    return " (refused)" * any(result.status is Status.REFUSED for result in results)
