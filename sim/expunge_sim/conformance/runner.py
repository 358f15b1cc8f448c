"""Choosing cases and running them, so that none can spoil another's result."""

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
from expunge_sim.conformance.expectations import Failed, Inconclusive
from expunge_sim.conformance.process import Launch
from expunge_sim.conformance.rig import Rig


class Outcome(StrEnum):
    PASS = auto()
    FAIL = auto()
    INCONCLUSIVE = auto()


@dataclass(frozen=True)
class Result:
    case: Case
    outcome: Outcome
    detail: str
    seconds: float
    known_failure: bool = False

    @property
    def as_expected(self) -> bool:
        """A known failure that passes is not, so that the list of them cannot go stale."""
        return (self.outcome is Outcome.PASS) != self.known_failure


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
) -> Iterator[Result]:
    """Cases share a party for as long as it passes them. After anything else they get a new one."""
    shared: Rig | None = None
    started: set[Role] = set()
    with tempfile.TemporaryDirectory(prefix="expunge-conformance-") as scratch, ExitStack() as open_rig:
        for case in sorted(cases, key=lambda c: (c.role, bool(c.settings), c.spoils)):
            began = time.monotonic()
            reusable = shared and shared.role is case.role and not case.settings and shared.answers()
            rig = shared if shared and reusable else Rig(Path(scratch, case.id), case.role, launch, timeout)
            try:
                if rig is not shared:
                    open_rig.close()
                    open_rig.callback(rig.close)
                    rig.start(case.settings)
                    started.add(case.role)
                outcome, detail = _attempt(case, rig)
            except InputError as error:
                if case.role not in started:
                    _keep(rig, case, keep)
                    raise
                outcome, detail = Outcome.INCONCLUSIVE, error.message
            shared = rig if outcome is Outcome.PASS and not (case.spoils or case.settings) else None
            if outcome is not Outcome.PASS:
                _keep(rig, case, keep)
            yield Result(case, outcome, detail, time.monotonic() - began, case.id in known_failures)


def _keep(rig: Rig, case: Case, folder: Path | None) -> None:
    rig.close()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(rig.folder, folder / case.id)


def _attempt(case: Case, rig: Rig) -> tuple[Outcome, str]:
    rig.begin(case.id)
    try:
        case.check(rig)
        outcome, detail = Outcome.PASS, ""
    except Inconclusive as error:
        outcome, detail = Outcome.INCONCLUSIVE, str(error)
    except (Failed, ExpungeError) as error:
        outcome, detail = Outcome.FAIL, str(error)
    except (LookupError, ValueError) as error:
        outcome, detail = Outcome.INCONCLUSIVE, f"the case cannot use an answer that it got: {error!r}"
    if ending := rig.running.ended():
        return Outcome.FAIL, f"{detail}; {ending}".removeprefix("; ")
    faults = [stand_in.fault for stand_in in rig.stand_ins.values() if stand_in.fault]
    if faults and outcome is not Outcome.PASS:
        return Outcome.INCONCLUSIVE, f"{detail}; but the suite's own {faults[0].removeprefix('the ')}"
    return outcome, detail
