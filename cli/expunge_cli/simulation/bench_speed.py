"""`expunge bench speed`."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum, auto
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from expunge.data.tables import read_table
from expunge_cli.options import AsJson, emit
from expunge_operator.output import console, line, table
from expunge_sim.bench.accuracy.figures import DATA, FASHION_MNIST
from expunge_sim.bench.speed.commits import earlier_commit
from expunge_sim.bench.speed.comparison import Comparison
from expunge_sim.bench.speed.fashion import fashion_figures
from expunge_sim.bench.speed.gateway import gateway_figures
from expunge_sim.bench.speed.independence import crowd_figures, independence_figures
from expunge_sim.bench.speed.masking import masking_figures
from expunge_sim.bench.speed.measurement import Measurement
from expunge_sim.bench.speed.scale import scale_figures, whole_run


class Group(StrEnum):
    """The parts of the benchmark, in the order in which they run."""

    FASHION = auto()
    CONCURRENCY = auto()
    INDEPENDENCE = auto()
    CROWD = auto()
    COMMANDS = auto()
    ENROLMENT = auto()
    PROCESSORS = auto()
    MASKING = auto()
    GATEWAY = auto()
    SCALE = auto()


def speed(
    data: Annotated[Path, typer.Option(help="The folder with adult.csv.")] = DATA,
    fashion: Annotated[Path, typer.Option(help="Fashion-MNIST's IDX files.")] = FASHION_MNIST,
    only: Annotated[list[Group] | None, typer.Option(help="Default: all of them.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="REV", help="An earlier commit, or the folder of its checkout.")
    ] = None,
    peer: Annotated[Path | None, typer.Option(help="The Python of an environment that has dattri.")] = None,
    subjects: Annotated[
        int, typer.Option(min=2_000, help="The larger size for scale. Enrolment takes a tenth.")
    ] = 1_000_000,
    turns: Annotated[int, typer.Option(min=1, max=7, help="How often each side runs a long workload.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Time Expunge beside retraining, a library or an earlier commit. Exits with 1 if a target is missed."""
    path, figures, aside = data / "adult.csv", list[Measurement](), console(stderr=True)
    adult = cache(lambda: read_table(path, label="outcome"))
    with earlier_commit(against) if against else nullcontext() as earlier:
        comparison = Comparison(path, earlier, turns)
        groups: dict[Group, Callable[[], Iterator[Measurement]]] = {
            Group.FASHION: lambda: fashion_figures(fashion, peer, turns),
            Group.CONCURRENCY: comparison.concurrency,
            Group.INDEPENDENCE: lambda: independence_figures(adult(), turns),
            Group.CROWD: lambda: crowd_figures(adult()),
            Group.COMMANDS: comparison.commands,
            Group.ENROLMENT: lambda: comparison.enrolment(subjects // 10),
            Group.PROCESSORS: lambda: whole_run(adult(), 20),
            Group.MASKING: lambda: masking_figures(fashion, repeats=turns),
            Group.GATEWAY: lambda: gateway_figures(adult()),
            Group.SCALE: lambda: scale_figures(adult(), subjects // 10, subjects),
        }
        for group in only or groups:
            line(aside, f"Measuring {group} ...")
            # A run is long, so each figure is also shown as it comes.
            for figure in groups[group]():
                line(aside, "  " + " | ".join(_row(figure)).rstrip(" |"))
                figures.append(figure)
    headings = ("Measured", "Ours", "Floor", "Beside", "Theirs", "Ratio", "Target")
    table(console(quiet=as_json), headings, map(_row, figures))
    emit(as_json, [asdict(figure) | {"ratio": figure.ratio, "met": figure.met} for figure in figures])
    raise typer.Exit(any(figure.met is False for figure in figures))


def _row(figure: Measurement) -> list[str]:
    def amount(value: float | None) -> str:
        if value is None:
            return ""
        return f"{value * 1e3:.3g} ms" if figure.unit == "s" and value < 1 else f"{value:,.4g} {figure.unit}"

    target = f"≥ {figure.least_ratio:,.4g}" if figure.least_ratio else ""
    target += f"≥ {amount(figure.least)}" * (figure.least is not None)
    target += f"≤ {amount(figure.most)}" * (figure.most is not None) + ", missed" * (figure.met is False)
    ratio = f"{figure.ratio:,.4g}" if figure.ratio else ""
    ours, floor, theirs = map(amount, (figure.ours, figure.floor, figure.theirs))
    return [figure.name, ours, floor, figure.peer, theirs, ratio, target]
