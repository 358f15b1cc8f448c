"""`expunge bench`: the commands that measure every figure in the docs."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge.vocabulary import Verdict
from expunge_cli.options import AsJson, emit
from expunge_cli.simulation import bench_accuracy, bench_exposure, bench_speed
from expunge_operator.output import console, line, table
from expunge_sim.bench import answers as checks
from expunge_sim.bench import audit as trials
from expunge_sim.bench.accuracy.figures import DATA
from expunge_sim.bench.leads import readings

app = typer.Typer(
    help="Measure accuracy, the audits' power, what erasures expose, what a lead can read, or speed.",
    no_args_is_help=True,
)
app.command()(bench_accuracy.accuracy)
app.command()(bench_exposure.exposure)
app.command()(bench_speed.speed)

_ANSWERS = "honest answers"


@app.command()
def audit(
    count: Annotated[int, typer.Option("--trials", min=0, help="For each cheat, kind and audit.")] = 100,
    honest: Annotated[int, typer.Option(min=0, help="Honest erasures, for each kind and audit.")] = 2_500,
    answers: Annotated[int, typer.Option(min=0, help="Checked answers, for each kind and audit.")] = 2_500,
    timed: Annotated[int, typer.Option(min=0, help="Predictions to time, of each size.")] = 5_000,
    cheats: Annotated[list[str] | None, typer.Option("--cheat", help="Default: all of them.")] = None,
    kinds: Annotated[list[str] | None, typer.Option("--model", help="Default: exact and logistic.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: AsJson = False,
) -> None:
    """Try each cheat against each audit and kind, and time the customer's check.

    Exits with 1 on a false certificate, failure or alarm.
    """
    if unknown := sorted(set(cheats or ()) - set(trials.EXPECTED)):
        raise InputError(f"there is no cheat {unknown[0]!r}; choose from {', '.join(trials.EXPECTED)}")
    setups = trials.setups_for(tuple(kinds)) if kinds else trials.SETUPS
    out, aside = console(quiet=as_json), console(stderr=True)
    tallies = {}
    for cheat in (cheats or trials.EXPECTED) if count else ():
        line(aside, f"Trying {cheat} ...")
        tallies[cheat] = trials.try_cheat(cheat, count, seed, setups)
    if honest:
        line(aside, f"Making {honest:,} honest erasures ...")
        tallies["honest"] = trials.try_honest(honest, seed, setups)
    if answers:
        line(aside, f"Checking {answers:,} honest answers ...")
        tallies[_ANSWERS] = checks.try_answers(answers, seed, setups)
    rows = ([name, *(_counts(tally.get(setup), name) for setup in setups)] for name, tally in tallies.items())
    table(out, ("Party", *(f"{kind} {which.upper()}" for kind, which in setups)), rows)
    line(
        out, "For a cheat: caught / inconclusive / certified. Revoked means at the next re-check or dispute."
    )
    found = [
        {"party": name, "kind": kind, "audit": which} | dict(counts)
        for name, tally in tallies.items()
        for (kind, which), counts in tally.items()
    ]
    timings = checks.time_checks(timed, seed) if timed else []
    if timings:
        table(
            out,
            ("Rows", "Unsigned", "Signed", "Checked", "The check adds", "Both add"),
            map(_timing_row, timings),
        )
    emit(as_json, found + [{"party": "customer"} | asdict(each) for each in timings])
    wrong = {trials.CERTIFIED, Verdict.FAILED, checks.FALSE_ALARM}
    raise typer.Exit(any(wrong & row.keys() for row in found))


def _timing_row(timing: checks.Timing) -> list[str]:
    means = (f"{seconds * 1e3:.2f} ms" for seconds in (timing.unsigned, timing.signed, timing.checked))
    added = (f"{timing.checked / seconds - 1:.0%}" for seconds in (timing.signed, timing.unsigned))
    return [f"{timing.rows:,}", *means, *added]


def _counts(counts: Counter[str] | None, name: str) -> str:
    if not counts:
        return "-"
    if name == _ANSWERS:
        return "\n".join(f"{counts[word]:,} {word}" for word in dict.fromkeys([*counts, checks.FALSE_ALARM]))
    if name == "honest":
        shown = [verdict for verdict in Verdict if counts[verdict] or verdict is Verdict.FAILED]
        return "\n".join(f"{counts[verdict]:,} {verdict}" for verdict in shown)
    text = " / ".join(str(counts[word]) for word in (trials.CAUGHT, trials.INCONCLUSIVE, trials.CERTIFIED))
    return text + f", {counts[trials.REVOKED]} revoked" * (trials.REVOKED in counts)


@app.command()
def leads(
    data: Annotated[Path, typer.Option(help="The folder with adult.csv and sms-spam.tsv.")] = DATA,
    as_json: AsJson = False,
) -> None:
    """Count the other sites' records that a curious lead reads, with masks and without."""
    found = list(readings(data))
    rows = (
        [
            r.cheat + "\nwith no records" * (not r.lead_is_site),
            f"{r.kind}\n{name}",
            "on" if r.masked else "off",
            f"{r.read:,} of {r.records:,}",
            r.state,
        ]
        for name, r in found
    )
    table(console(quiet=as_json), ("Lead", "Model", "Masks", "Read", "State"), rows)
    emit(as_json, [{"data": name} | asdict(reading) for name, reading in found])
