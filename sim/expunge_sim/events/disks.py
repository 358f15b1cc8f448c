"""Events in which a party is backed up or restored, or one file of the run's folder is damaged."""

import time
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from expunge.errors import ExpungeError, InputError
from expunge.runtime.config import Name
from expunge.runtime.keys.identity import PARTY_ROLES
from expunge_sim.events.base import Event
from expunge_sim.events.commands import check_ending
from expunge_sim.events.faults import faulty_fleet
from expunge_sim.faults.backups import Method
from expunge_sim.faults.damage import PATTERNS, choose_file, damage, pick
from expunge_sim.stage import Stage

_DONE = {Method.WHOLE: "as a whole", Method.DOCUMENTED: "but for its keys and blobs"}


class Backup(Event):
    do: Literal["backup"]

    def act(self, stage: Stage) -> None:
        (fleet := faulty_fleet(stage)).back_up()
        stage.say(f"Backup {fleet.backups.count} of every party's folder.")


class Restore(Event):
    """Stop one party, put an earlier copy of its folder back, and give it time to catch up."""

    do: Literal["restore"]
    party: Name | None = None
    methods: tuple[Method, ...] = Field(default=tuple(Method), min_length=1)

    def act(self, stage: Stage) -> None:
        fleet, role = faulty_fleet(stage), pick(stage.rng, PARTY_ROLES)
        if not fleet.backups.count:
            raise InputError("there is no backup to restore from; put a backup event first")
        drawn = pick(stage.rng, [e.name for e in stage.client.folder.directory.parties if e.role is role])
        number = pick(stage.rng, range(1, fleet.backups.count + 1))
        stage.client.settle()
        _restore(stage, self.party or drawn, number, pick(stage.rng, self.methods))
        _catch_up(stage)


class Damage(Event):
    """Damage one file. If Expunge then refuses to go on without it, do as an operator would."""

    do: Literal["damage"]
    files: tuple[str, ...] = Field(default=PATTERNS, min_length=1)

    @field_validator("files")
    @classmethod
    def _inside(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if any(not Path(p).parts or Path(p).is_absolute() or ".." in Path(p).parts for p in patterns):
            raise ValueError("a pattern names files inside the run's folder, such as parties/*/keys/*")
        return patterns

    def act(self, stage: Stage) -> None:
        fleet, folder = faulty_fleet(stage), stage.client.folder
        stage.client.settle()
        if not fleet.backups.count:
            fleet.back_up()
        number = pick(stage.rng, range(1, fleet.backups.count + 1))
        path = choose_file(stage.rng, folder.path, self.files)
        owner = next((name for name in fleet.names if folder.party(name) in path.parents), None)
        if owner:
            # A party that is stopped politely could remove the file, or write it again.
            fleet.stop(owner, kill=True)
            fleet.set_back.add(owner)
        # The owner of a damaged kit cannot be erased until their request falls due, so no event draws them.
        stage.drawn |= {subject for subject in folder.pseudonyms if folder.kit_path(subject) == path}
        sound, harm = path.read_bytes(), damage(stage.rng, path)
        stage.journal.record("fault", fault="damage", party=owner or "operator", file=path.name)
        stage.say(f"{path.relative_to(folder.path)} is {harm}.")
        if owner:
            self._start(stage, owner, number)
        self._run_status(stage, path, sound)
        _catch_up(stage)

    def _start(self, stage: Stage, name: str, backup: int) -> None:
        try:
            stage.client.fleet.start(name)
        except ExpungeError as error:
            stage.say(f"  {error}")
            _restore(stage, name, backup, Method.DOCUMENTED)

    def _run_status(self, stage: Stage, path: Path, sound: bytes) -> None:
        command = faulty_fleet(stage).nursery.command(["status", str(stage.client.folder.path)])
        if (ending := check_ending(stage, "status", command.wait())).code == 2:
            stage.say(f"  {ending.output.strip()}\n  The operator puts the file back.")
            if path.name not in ending.output:
                stage.unmet.append(f"`expunge status` fails without naming {path.name}: {ending.output}")
            path.write_bytes(sound)


def _catch_up(stage: Stage) -> None:
    """Wait until the auditor can check every model again. If it never can, `recover` says what is lost."""
    client, deadline = stage.client, time.monotonic() + stage.client.wait_seconds
    client.settle()
    while client.recheck() and time.monotonic() < deadline:
        time.sleep(0.2)
    client.settle()


def _restore(stage: Stage, name: str, number: int, method: Method) -> None:
    # The check reads the client, whose scenario is made of events.
    from expunge_sim.invariants.blame import blame_by

    fleet = faulty_fleet(stage)
    fleet.stop(name)
    # The copy is about to replace the party's journal.
    stage.unmet += blame_by(stage.client, name)
    fleet.set_back.add(name)
    fleet.backups.restore(name, number, method)
    stage.journal.record("fault", fault="restore", party=name, backup=number, method=method)
    stage.say(f"{name} is restored from backup {number}, {_DONE[method]}.")
    fleet.start(name)
