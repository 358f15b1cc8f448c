"""`expunge bench accuracy`: the figures of docs/guides/choosing.md and docs/reference/accuracy.md."""

import math
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple

import typer

from expunge.errors import InputError, Reason
from expunge_cli.options import AsJson, emit
from expunge_operator.output import console, line, table
from expunge_sim.bench.accuracy.figures import DATA, FASHION_MNIST, Figure, Sources


class Group(NamedTuple):
    title: str
    function: str
    """Loaded only when it is chosen, since some import torch."""
    data: tuple[str, ...] = ()
    fashion: bool = False


ADULT, MNIST = ("adult.csv", "adult-test.csv"), ("mnist",)
GROUPS = {
    "trees": Group("The default model beside boosted trees", "trees:tree_figures", ADULT[:1]),
    "kinds": Group("Every kind on Adult", "kinds:kind_figures", ADULT),
    "releases": Group(
        "Every kind's noise", "releases:release_figures", (ADULT[0], "sms-spam.tsv", "tables", *MNIST)
    ),
    "own-network": Group(
        "A user's own network on telco", "own_network:own_network_figures", ("tables/telco.csv",)
    ),
    "estimators": Group(
        "Imported estimators on telco", "estimators:estimator_figures", ("tables/telco.csv",)
    ),
    "inputs": Group("Tables, text and faces", "kinds:input_figures", ("sms-spam.tsv", "faces")),
    "site-drafts": Group(
        "Schemas merged from sites' drafts", "site_drafts:site_draft_figures", (*ADULT, "sms-spam.tsv")
    ),
    "fashion": Group("The exact model on Fashion-MNIST", "kinds:fashion_figures", fashion=True),
    "exact": Group("Exact erasure on Adult", "linear:exact_figures", ADULT),
    "influence": Group("Logistic Q1 and Q2 on Adult", "linear:influence_figures", ADULT),
    "drift": Group("Logistic drift on Adult", "linear:drift_figures", ADULT),
    "adopted": Group("Q2 of an adopted logistic model on MNIST", "networks:logistic_figures", MNIST),
    "networks": Group("Q2 of networks on MNIST", "networks:network_figures", MNIST),
    "retirement": Group("A network's step beside retraining", "retirement:retirement_figures", ADULT[:1]),
    "membership": Group("Membership inference, beside ART's", "membership:membership_figures"),
    "backbone": Group("The private backbone on Fashion-MNIST", "private:backbone_figures", fashion=True),
    "clusters": Group("One-step k-means on MNIST", "private:cluster_figures", MNIST),
    "frequency": Group("A locally private frequency on Adult", "private:frequency_figures", ADULT),
    "epsilon": Group("The empirical audit, at a claimed ε of 1", "private:epsilon_figures"),
    "poison": Group("The poisoning scenario under other seeds", "poison:poison_figures"),
}


def accuracy(
    groups: Annotated[
        list[str] | None, typer.Argument(metavar="[GROUP]...", help=f"Of {', '.join(GROUPS)}. Default: all.")
    ] = None,
    data: Annotated[
        Path, typer.Option(help="The folder of public data: see docs/reference/accuracy.md.")
    ] = DATA,
    tables: Annotated[
        Path | None,
        typer.Option(
            help="For trees: a folder of CSV files whose label is outcome. Default: tables in --data."
        ),
    ] = None,
    fashion: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's IDX files.")] = FASHION_MNIST,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer runs and records. Targets that need more are dropped.")
    ] = False,
    peer: Annotated[Path | None, typer.Option(help="The Python of an environment that has ART.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the models on public data. Exits with 1 if a target is missed."""
    sources, out = Sources(data, fashion, quick, peer, tables), console(quiet=as_json)
    chosen = dict.fromkeys(groups or GROUPS)
    for name in chosen:
        _check(name, sources)
    rows: list[dict[str, Any]] = []
    for name in chosen:
        line(out, f"\n{GROUPS[name].title} ({name}) ...")
        figures = list(resolve_name(f"expunge_sim.bench.accuracy.{GROUPS[name].function}")(sources))
        table(out, ("Figure", "Value", "Target"), ((f.name, f"{f.value:.5g}", _target(f)) for f in figures))
        for figure in figures:
            value = float(figure.value) if math.isfinite(figure.value) else None
            rows.append({"group": name, **vars(figure), "value": value, "met": figure.met})
    missed = sum(not row["met"] for row in rows)
    line(out, f"\nTargets missed: {missed}.")
    emit(as_json, {"format": 1, "quick": quick, "figures": rows})
    raise typer.Exit(bool(missed))


def _check(name: str, sources: Sources) -> None:
    if name not in GROUPS:
        raise InputError(f"there is no group {name!r}; choose from {', '.join(GROUPS)}")
    needed = {sources.data / file: "--data" for file in GROUPS[name].data}
    for path, option in (needed | ({sources.fashion: "--fashion"} if GROUPS[name].fashion else {})).items():
        if not path.exists():
            message = f"the group {name} needs {path}; set {option}, and see docs/reference/accuracy.md"
            raise InputError(message, Reason.NOT_FOUND)


def _target(figure: Figure) -> str:
    bounds = (("≥", figure.least), ("≤", figure.most))
    parts = [f"{sign} {bound:.4g}" for sign, bound in bounds if bound is not None]
    return ", ".join(parts + ["MISSED"] * (not figure.met))
