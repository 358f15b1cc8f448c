"""Events in which a party is backed up or restored, or one file of the run's folder is damaged."""

import time
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from expunge.errors import ExpungeError, InputError
from expunge.runtime.config import Name
from expunge.runtime.keys.identity import PARTY_ROLES
from expunge_sim.events.base import Event
from expunge_sim.events.commands import run_command
from expunge_sim.events.faults import faulty_fleet
from expunge_sim.faults.backups import RestoreMethod
from expunge_sim.faults.damage import PATTERNS, choose_file, damage, pick
from expunge_sim.invariants.blame import blame_by
from expunge_sim.session import RunSession

_DONE = {RestoreMethod.WHOLE: "as a whole", RestoreMethod.DOCUMENTED: "but for its keys and blobs"}


class BackupEvent(Event):
    do: Literal["backup"]

    def act(self, session: RunSession) -> None:
        (fleet := faulty_fleet(session)).back_up()
        session.say(f"Backup {fleet.backups.count} of every party's folder.")


class RestoreEvent(Event):
    """Stop one party, put an earlier copy of its folder back, and give it time to catch up."""

    do: Literal["restore"]
    party: Name | None = None
    methods: tuple[RestoreMethod, ...] = Field(default=tuple(RestoreMethod), min_length=1)

    def act(self, session: RunSession) -> None:
        fleet, role = faulty_fleet(session), pick(session.rng, PARTY_ROLES)
        if not fleet.backups.count:
            raise InputError("there is no backup to restore from; put a backup event first")
        drawn = pick(session.rng, [e.name for e in session.client.folder.directory.parties if e.role is role])
        number = pick(session.rng, range(1, fleet.backups.count + 1))
        session.client.settle()
        _restore(session, self.party or drawn, number, pick(session.rng, self.methods))
        _catch_up(session)


class DamageEvent(Event):
    """Damage one file. If Expunge then refuses to go on without it, do as an operator would."""

    do: Literal["damage"]
    files: tuple[str, ...] = Field(default=PATTERNS, min_length=1)

    @field_validator("files")
    @classmethod
    def _inside(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if any(not Path(p).parts or Path(p).is_absolute() or ".." in Path(p).parts for p in patterns):
            raise ValueError("a pattern names files inside the run's folder, such as parties/*/keys/*")
        return patterns

    def act(self, session: RunSession) -> None:
        fleet, folder = faulty_fleet(session), session.client.folder
        session.client.settle()
        if not fleet.backups.count:
            fleet.back_up()
        number = pick(session.rng, range(1, fleet.backups.count + 1))
        path = choose_file(session.rng, folder.path, self.files)
        owner = next((name for name in fleet.names if folder.party(name) in path.parents), None)
        if owner:
            # A party that is stopped with SIGTERM could remove the file, or write it again.
            fleet.stop(owner, kill=True)
            fleet.rolled_back.add(owner)
        # The owner of a damaged kit cannot be erased until their request falls due, so no event draws them.
        session.drawn |= {subject for subject in folder.pseudonyms if folder.kit_path(subject) == path}
        sound, harm = path.read_bytes(), damage(session.rng, path)
        session.journal.record("fault", fault="damage", party=owner or "operator", file=path.name)
        session.say(f"{path.relative_to(folder.path)} is {harm}.")
        if owner:
            try:
                fleet.start(owner)
            except ExpungeError as error:
                session.say(f"  {error}")
                _restore(session, owner, number, RestoreMethod.DOCUMENTED)
        [result] = run_command(session, ["status", str(folder.path)])
        if result.code == 2:
            session.say(f"  {result.output.strip()}\n  The operator puts the file back.")
            if path.name not in result.output:
                session.unmet.append(f"`expunge status` fails without naming {path.name}: {result.output}")
            path.write_bytes(sound)
        _catch_up(session)


def _catch_up(session: RunSession) -> None:
    """Wait until the auditor can check every model again. If it never can, `recover` says what is lost."""
    client, deadline = session.client, time.monotonic() + session.client.wait_seconds
    client.settle()
    while client.recheck() and time.monotonic() < deadline:
        time.sleep(0.2)
    client.settle()


def _restore(session: RunSession, name: str, number: int, method: RestoreMethod) -> None:
    fleet = faulty_fleet(session)
    fleet.stop(name)
    # The copy is about to replace the party's journal.
    session.unmet += blame_by(session.client, name)
    fleet.rolled_back.add(name)
    fleet.backups.restore(name, number, method)
    session.journal.record("fault", fault="restore", party=name, backup=number, method=method)
    session.say(f"{name} is restored from backup {number}, {_DONE[method]}.")
    fleet.start(name)
