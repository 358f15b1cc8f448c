"""Choosing cases and running them, so that none can affect another's result."""

import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum, auto
from fnmatch import fnmatchcase
from pathlib import Path

from expunge.errors import ExpungeError, InputError
from expunge.vocabulary import Role
from expunge_sim.conformance.case import Case
from expunge_sim.conformance.environment import Environment
from expunge_sim.conformance.expectations import Failed, Inconclusive
from expunge_sim.conformance.process import Launch


class CaseStatus(StrEnum):
    PASS = auto()
    FAIL = auto()
    INCONCLUSIVE = auto()


@dataclass(frozen=True)
class CaseResult:
    case: Case
    outcome: CaseStatus
    detail: str
    seconds: float
    known_failure: bool = False

    @property
    def as_expected(self) -> bool:
        """A known failure that passes is not, so that the list of them cannot go stale."""
        return (self.outcome is CaseStatus.PASS) != self.known_failure


def matching(cases: Sequence[Case], patterns: Collection[str]) -> list[Case]:
    """A pattern is a tag, or an id with wildcards, or the start of an id up to a full stop."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = {c.id for c in cases if pattern in c.tags or fnmatchcase(f"{c.id}.", f"{pattern}.*")}
        if not found:
            raise InputError(f"no case matches {pattern!r}; `expunge conformance --list` shows them")
        chosen |= found
    return [case for case in cases if case.id in chosen]


def run(
    cases: Sequence[Case],
    launch: Launch,
    *,
    known_failures: Collection[str] = (),
    timeout: float = 30,
    keep: Path | None = None,
) -> Iterator[CaseResult]:
    """Run the cases. They share a party for as long as it passes, and get a new one after anything else."""
    shared: Environment | None = None
    started: set[Role] = set()
    with tempfile.TemporaryDirectory(prefix="expunge-conformance-") as scratch, ExitStack() as open_env:
        for case in sorted(cases, key=lambda c: (c.role, bool(c.settings), c.destructive)):
            began = time.monotonic()
            if shared and shared.role is case.role and not case.settings and shared.answers():
                env = shared
            else:
                env = Environment(Path(scratch, case.id), case.role, launch, timeout)
            try:
                if env is not shared:
                    open_env.close()
                    open_env.callback(env.close)
                    env.start(case.settings)
                    started.add(case.role)
                outcome, detail = _attempt(case, env)
            except InputError as error:
                if case.role not in started:
                    _keep(env, case, keep)
                    raise
                outcome, detail = CaseStatus.INCONCLUSIVE, error.message
            shared = env if outcome is CaseStatus.PASS and not (case.destructive or case.settings) else None
            if outcome is not CaseStatus.PASS:
                _keep(env, case, keep)
            yield CaseResult(case, outcome, detail, time.monotonic() - began, case.id in known_failures)


def _keep(env: Environment, case: Case, folder: Path | None) -> None:
    env.close()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(env.folder, folder / case.id)


def _attempt(case: Case, env: Environment) -> tuple[CaseStatus, str]:
    env.begin(case.id)
    try:
        case.run(env)
        outcome, detail = CaseStatus.PASS, ""
    except Inconclusive as error:
        outcome, detail = CaseStatus.INCONCLUSIVE, str(error)
    except (Failed, ExpungeError) as error:
        outcome, detail = CaseStatus.FAIL, str(error)
    except (LookupError, ValueError) as error:
        outcome, detail = CaseStatus.INCONCLUSIVE, f"the case cannot use an answer that it got: {error!r}"
    if ending := env.running.ended():
        return CaseStatus.FAIL, f"{detail}; {ending}".removeprefix("; ")
    faults = [stand_in.fault for stand_in in env.stand_ins.values() if stand_in.fault]
    if faults and outcome is not CaseStatus.PASS:
        return CaseStatus.INCONCLUSIVE, f"{detail}; but the suite's own {faults[0].removeprefix('the ')}"
    return outcome, detail
