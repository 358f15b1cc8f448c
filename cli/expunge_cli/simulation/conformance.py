"""`expunge conformance`."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge_cli.options import AsJson, emit


def conformance(
    role: Annotated[str | None, typer.Option(help="Test only the controller, processor or auditor.")] = None,
    command: Annotated[
        str | None,
        typer.Option(help="Start your own party in that role. The path of party.toml is added at the end."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only these cases: an id, its start, a wildcard or a tag."),
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Leave these cases out.")] = None,
    known_failure: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="These cases must not pass. One that does is an error."),
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the cases, and run none.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for an answer.")] = 30,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the files of each case that does not pass.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a controller, processor or auditor against the protocol: ours, or your own."""
    from expunge.runtime.keys.identity import PARTY_ROLES
    from expunge_sim.conformance import process, reports, runner
    from expunge_sim.conformance.cases import ALL

    if role not in (None, *PARTY_ROLES):
        raise InputError(f"--role is one of {', '.join(PARTY_ROLES)}")
    if command is not None and role is None:
        raise InputError("--command needs --role, to say which party it starts")
    if not 0 < timeout <= 3_600:
        raise InputError("--timeout is more than 0 seconds, and at most 3,600")
    skipped = {case.id for case in runner.matching(ALL, skip or ())}
    known = {case.id for case in runner.matching(ALL, known_failure or ())}
    chosen = runner.matching(ALL, only or ["*"])
    if not (cases := [case for case in chosen if role in (None, case.role) and case.id not in skipped]):
        raise InputError("these filters leave no case")
    if listing:
        emit(as_json, [reports.describe(case) for case in cases])
        for case in () if as_json else cases:
            print(f"{case.id:38} {case.title} [{', '.join((case.rule, *case.tags))}]")
        return
    launch = process.launcher(command)
    if junit and (junit.is_dir() or not junit.parent.is_dir()):
        raise InputError(f"--junit needs a file in a folder that exists, and {junit} is not one")
    if keep and keep.exists() and (keep.is_file() or any(keep.iterdir())):
        raise InputError(f"{keep} is in use; --keep needs a new or empty folder")
    results = []
    for result in runner.run(cases, launch, known_failures=known, timeout=timeout, keep=keep):
        results.append(result)
        if not as_json:
            print(reports.lines(result), flush=True)
    if junit:
        junit.write_bytes(reports.as_junit(results))
    emit(as_json, reports.as_json(results))
    if not as_json:
        print(reports.summary(results))
    raise typer.Exit(0 if all(result.as_expected for result in results) else 1)
