"""The party under test, as a process that cannot outlive the suite."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from expunge.errors import InputError
from expunge.vocabulary import Role
from expunge_sim.fleets import forks

OUTPUT = "output.log"
STOP_SECONDS = 3
# It leads the party's process group, and ends the group when its input closes, however the suite dies.
_WATCHDOG = ("/bin/sh", "-c", "trap '' TERM; read line; kill -s TERM 0; sleep 1; kill -s KILL 0")


class PartyHandle(Protocol):
    """The party under test, as a `Launch` started it."""

    def ended(self) -> str | None:
        """How the party ended, or None while it runs."""

    def stop(self, *, kill: bool) -> None: ...


# Starts a party from the path of its party.toml.
Launch = Callable[[Role, Path], PartyHandle]


class Process:
    """A `PartyHandle` for a command, which gets the path of `party.toml` as its last argument."""

    def __init__(self, command: Sequence[str], config: Path) -> None:
        self._output = config.parent.with_name(OUTPUT)
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        try:
            with self._output.open("ab") as output:
                self._party = subprocess.Popen(
                    [*command, str(config)],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=forks.environment(),
                    process_group=self._watchdog.pid,
                )
        except OSError as error:
            self._watchdog.kill()
            self._watchdog.communicate()
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None

    def ended(self) -> str | None:
        if (code := self._party.poll()) is None:
            return None
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        return _ending(how, self._output)

    def stop(self, *, kill: bool) -> None:
        if self._watchdog.returncode is not None:
            return
        # The watchdog is reaped last, so the group's id cannot have passed to anyone else.
        if not kill:
            os.killpg(self._watchdog.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._party.wait(STOP_SECONDS)
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._party.kill()
        self._party.communicate()
        self._watchdog.communicate()


class OwnProcess:
    """A `PartyHandle` for our own party, which is forked as a simulation's is."""

    def __init__(self, role: Role, config: Path) -> None:
        self._output = config.parent.with_name(OUTPUT)
        with self._output.open("ab") as output:
            self._party = forks.start(role, forks.PARTY, [role, str(config), "", "0"], output)

    def ended(self) -> str | None:
        return _ending("has ended", self._output) if self._party.ended() else None

    def stop(self, *, kill: bool) -> None:
        if not (kill or self._party.ended()):
            forks.send_signal(self._party.pid, signal.SIGTERM)
            self._party.ended(within=STOP_SECONDS)
        self._party.kill()


def _ending(how: str, output: Path) -> str:
    last_line = output.read_text(errors="replace").strip().rpartition("\n")[2]
    return f"the party {how}: {last_line[-300:]}".removesuffix(": ")


def launcher(command: str | None) -> Launch:
    """Starts our own party, or else the command, which is split as a shell would. No shell runs it."""
    if command is None:
        return OwnProcess
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command cannot be split into words: {error}") from None
    if not words:
        raise InputError("--command is empty")
    return lambda _, config: Process(words, config)
