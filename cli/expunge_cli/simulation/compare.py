"""`expunge compare`: kinds of model side by side, on the user's own data."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from expunge.errors import InputError, Reason
from expunge.runtime.storage.files import replace_file
from expunge_cli import options
from expunge_cli.options import AsJson, assignments, emit
from expunge_operator.inputs.population import read_data
from expunge_operator.label_kinds import with_kind_for_table
from expunge_operator.output import console, line
from expunge_sim.comparison import plot as plotting
from expunge_sim.comparison import runs, tables
from expunge_sim.comparison.results import Status, as_csv
from expunge_sim.scenario import resolve

# Of the tables, where no terminal sets one.
_WIDTH = 120


def compare(
    data: Annotated[str, typer.Argument(help="A data file, or a scenario for its data and schema.")],
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    label: options.Label = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="KIND...",
            help='Kinds or import paths, each with any settings, as in "exact l2=5". Default: a few.',
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1_000, help="How often to draw the subjects anew.")] = 3,
    erasures: Annotated[
        list[str] | None,
        typer.Option(metavar="N,...", help="After how many erasures to measure. Default: 1,10,100."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each model, seed and number.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file. Default: a .png beside the CSV file.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="For each kind that has it.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The first seed.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only so many subjects.")] = None,
    subject: options.SubjectColumn = None,
    skip: options.Skip = None,
    types: options.Types = None,
    read: options.Read = None,
    filters: options.Filters = None,
    as_json: AsJson = False,
) -> None:
    """Compare kinds of model on your data: quality, distance from retraining, an attack, time and size.

    It trains and erases as the services would, in this process. Exits with 1 if no model can be trained.
    """
    if more_models and not models:
        raise InputError("a comparison takes one data file, and the kinds after --model")
    reading = {"label": label, "subject": subject, "skip": skip, "filters": filters, "limit": limit}
    chosen = reading | {"types": options.column_types(types), "read": options.read_options(read)}
    scenario = runs.with_only_data(resolve(data, chosen, seed=seed))
    plot = plot or (csv.with_suffix(".png") if csv and csv.name else None)
    _check_outputs([Path(data), scenario.data.path, scenario.data.public], csv, plot)
    table = read_data(scenario.data)
    counts = runs.erasure_counts(scenario, table, _counts(erasures or []))
    if not (names := [*(models or ()), *(more_models or ())]):
        names = list(runs.REGRESSIONS if with_kind_for_table(scenario, table)[1] else runs.CLASSIFIERS)
    contenders, out = runs.contenders(names, assignments(settings)), console(quiet=as_json)
    out.width = out.width if out.is_terminal else _WIDTH
    trials = track(
        runs.compare(scenario, table, contenders, seeds, counts),
        "Training and erasing",
        seeds * len(contenders),
        console=out,
        transient=True,
        disable=not out.is_terminal,
    )
    titles = [each.title for each in contenders]
    results = sorted((each for trial in trials for each in trial), key=lambda each: titles.index(each.model))
    title = f"{table.name}, {seeds:,} seed{'s' * (seeds > 1)}"
    line(out, f"{title}: each figure is their mean ± standard deviation." if seeds > 1 else f"{title}.")
    tables.show(out, results)
    line(out)
    trained = any(each.status is not Status.REFUSED for each in results)
    if csv:
        replace_file(csv, as_csv(results).encode())
        line(out, f"Wrote {csv}.")
    if plot and trained:
        replace_file(plot, plotting.picture(results, title, plot.suffix[1:].lower()))
        line(out, f"Wrote {plot}.")
    emit(as_json, {"format": 1, "results": [asdict(each) for each in results]})
    raise typer.Exit(not trained)


def _counts(texts: list[str]) -> list[int]:
    words = [word.strip() for text in texts for word in text.split(",")]
    if not all(word.isdecimal() and len(word) < 10 and int(word) for word in words):
        raise InputError("--erasures takes whole numbers from 1, such as 1,10,100")
    return list(map(int, words))


def _check_outputs(inputs: list[Path | None], csv: Path | None, plot: Path | None) -> None:
    """Before any work is done, which a bad path would then waste."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, (csv, plot)):
        if path.resolve() in taken:
            raise InputError(f"{path} is the data, or another file of this comparison; choose another name")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path} must name a file in a folder that exists", Reason.NOT_FOUND)
        taken.append(path.resolve())
    if plot and plot.suffix[1:].lower() not in plotting.FORMATS:
        raise InputError(f"--plot takes a file that ends in .{', .'.join(plotting.FORMATS)}")
