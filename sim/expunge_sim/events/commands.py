"""An event that runs an `expunge` command, which may be interrupted, killed or run twice at once."""

import json
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from expunge.vocabulary import RequestState
from expunge_operator.output import listed
from expunge_sim.events.base import AboutSubjects
from expunge_sim.events.faults import faulty_fleet
from expunge_sim.faults.commands import CommandFault, CommandResult, start_command
from expunge_sim.faults.damage import pick
from expunge_sim.faults.schedule import Schedule
from expunge_sim.session import RunSession

# About how many fault points each command takes, and how many more for each subject.
_POINTS = {"consent": (12, 2), "erase": (12, 10), "set-up": (16, 0), "status": (14, 0)}


class CommandEvent(AboutSubjects):
    do: Literal["command"]
    run: Literal["consent", "erase", "set-up", "status"]
    strikes: int = Field(default=0, ge=0, le=100)
    """How many attempts a fault strikes, before the one that is left to finish."""
    kinds: tuple[CommandFault, ...] = Field(default=tuple(CommandFault), min_length=1)
    at_once: int = Field(default=1, ge=1, le=8)
    """How many copies of that last attempt run side by side."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if bool(self.named_subjects() or self.random) != (self.run in ("consent", "erase")):
            raise ValueError("consent and erase take subjects or random, and the other commands neither")
        return self

    def act(self, session: RunSession) -> None:
        subjects = self.chosen(session)
        arguments = [self.run, str(session.client.folder.path), "--json", "--", *subjects]
        session.say(f"The operator runs `expunge {self.run}`{f' for {listed(subjects)}' * bool(subjects)}.")
        fixed, each = _POINTS[self.run]
        for _ in range(self.strikes):
            fault = pick(session.rng, self.kinds)
            points = pick(session.rng, range(fixed + each * len(subjects)))
            # One time in four, the other copies are already at work when it strikes.
            copies = self.at_once if session.rng.random() < 0.25 else 1
            struck, *rest = run_command(session, arguments, copies, fault, points)
            if struck.struck:
                session.journal.record("command-fault", command=self.run, fault=fault, step=struck.struck)
                session.say(f"  Fault in the command: {fault}, on the {struck.struck}.")
            self._finish(session, arguments, subjects, rest if struck.struck else [struck, *rest])
        self._finish(session, arguments, subjects, run_command(session, arguments, self.at_once))

    def _finish(
        self, session: RunSession, arguments: list[str], subjects: list[str], results: list[CommandResult]
    ) -> None:
        """A command must succeed, but is run again for as long as new faults strike the parties."""
        fleet = faulty_fleet(session)
        for result in results:
            struck = 0
            while not (_erased(session, subjects, result) if self.run == "erase" else result.code == 0):
                if not isinstance(fleet.policy, Schedule) or fleet.policy.struck == struck:
                    said = " ".join(result.output.split())[-600:]
                    session.unmet.append(f"`expunge {self.run}` exited with {result.code}: {said}")
                    break
                struck = fleet.policy.struck
                fleet.wait_for_faults()
                [result] = run_command(session, arguments)


def _erased(session: RunSession, subjects: Sequence[str], result: CommandResult) -> bool:
    """Whether `erase` left everyone erased. It exits with 1 if an earlier request had erased someone."""
    if (start := result.output.find('{\n  "requests"')) < 0:
        return False
    client, requests = session.client, json.JSONDecoder().raw_decode(result.output, start)[0]["requests"]
    # A refused repeat leaves no trace at the auditor, from which a restored controller could get it back.
    client.accepted += [r["id"] for r in requests if r["state"] != RequestState.REFUSED]
    ended = {r["subject"] for r in requests if r["state"] in (RequestState.ERASED, RequestState.REFUSED)}
    erased = {request.pseudonym for request in client.requests() if request.state == RequestState.ERASED}
    return all(subject in ended and client.pseudonym(subject) in erased for subject in subjects)


def run_command(
    session: RunSession, arguments: list[str], copies: int = 1, fault: str | None = None, points: int = 0
) -> list[CommandResult]:
    """Run copies side by side, with the fault in the first. A traceback is noted as an unmet expectation."""
    started = [start_command(arguments, None if copy else fault, points) for copy in range(copies)]
    results = [command.wait() for command in started]
    for output in (result.output for result in results if "Traceback" in result.output):
        session.unmet.append(f"`expunge {arguments[0]}` printed a traceback: {output[-1500:].strip()}")
    return results
