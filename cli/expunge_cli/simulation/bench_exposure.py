"""`expunge bench exposure`: the figures of docs/reference/exposure.md."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from expunge.errors import InputError
from expunge_cli.options import AsJson, SettingsOption, assignments, emit
from expunge_operator.output import console, line, table
from expunge_sim.bench.accuracy.figures import DATA, FASHION_MNIST

if TYPE_CHECKING:
    from expunge_sim.bench.exposure.figures import Rate

_NAMES = "Of adult-1600, adult, german, breast-cancer, phoneme, sms, fashion and hessian. Default: all."


def exposure(
    names: Annotated[list[str] | None, typer.Argument(metavar="[DATA SET]...", help=_NAMES)] = None,
    data: Annotated[
        Path, typer.Option(help="The folder of public data: see docs/reference/accuracy.md.")
    ] = DATA,
    fashion: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's IDX files.")] = FASHION_MNIST,
    trials: Annotated[
        int, typer.Option(min=1, help="Erasures of random subjects, and of those who move the model most.")
    ] = 150,
    averaged: Annotated[int, typer.Option(min=0, help="The same, for the attacker who averages.")] = 30,
    rows: Annotated[int | None, typer.Option(min=200, help="Use at most this many subjects.")] = None,
    settings: SettingsOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the subjects. The noise is never seeded.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Attack real erasures, and measure what the noise costs. Exits with 1 if a target is missed."""
    # The attacks bring scipy.stats with them, which the other benchmarks can do without.
    from expunge_sim.bench.exposure.figures import Options
    from expunge_sim.bench.exposure.runs import DATA_SETS, measure

    options = Options(data, fashion, trials, averaged, rows, assignments(settings), seed)
    chosen, out, found = dict.fromkeys(names or DATA_SETS), console(quiet=as_json), list[dict[str, Any]]()
    for name in chosen:
        if name not in DATA_SETS:
            raise InputError(f"there is no data set {name!r}; choose from {', '.join(DATA_SETS)}")
        DATA_SETS[name].path(options)
    for name in chosen:
        line(console(stderr=as_json), f"\n{DATA_SETS[name].title} ({name}) ...")
        rates = list(measure(DATA_SETS[name], options))
        table(out, ("Figure", "%", "95% interval", "Of", "Target"), map(_row, rates))
        found += [{"data": name, **asdict(rate), "met": rate.met} for rate in rates]
    missed = sum(not each["met"] for each in found)
    line(out, f"\nTargets missed: {missed}.")
    emit(as_json, {"format": 1, "figures": found})
    raise typer.Exit(bool(missed))


def _row(rate: "Rate") -> list[str]:
    bounds = (("≥", rate.least), ("≤", rate.most))
    target = [f"{sign} {100 * bound:g}" for sign, bound in bounds if bound is not None]
    verdict = ["met" if rate.met else "MISSED"] * bool(target)
    interval = " to ".join(f"{100 * end:.1f}" for end in rate.interval or ())
    return [rate.name, f"{100 * rate.value:.2f}", interval, f"{rate.trials:,}", ", ".join(target + verdict)]
