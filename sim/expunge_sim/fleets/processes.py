"""Starting and stopping the parties' processes."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import grpc

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.config import CONFIG
from expunge.runtime.party_folder import LOCK, running_pid
from expunge_operator.client.parties import Parties
from expunge_operator.folder.damage import mend
from expunge_sim.cheats import locate
from expunge_sim.fleets import forks
from expunge_sim.fleets.forks import START_SECONDS, Fork, send_signal
from expunge_sim.folder import RunFolder, mend_parties

STOP_SECONDS = 15
ERRORS = "stderr.log"


def pid_in(home: Path) -> int | None:
    """The process of the party with this folder: `None` if it is stopped, and 0 if it is not known."""
    try:
        return running_pid(home) if home.is_dir() else None
    except ValueError:
        return 0


def stop_parties(homes: list[Path], *, kill: bool = False) -> None:
    """Stop the parties with these folders. Only the process that holds a party's lock is ever signalled."""
    deadline = time.monotonic() + STOP_SECONDS
    for home in homes:
        send_signal(pid_in(home), signal.SIGKILL if kill else signal.SIGTERM)
        send_signal(pid_in(home), signal.SIGCONT)
    for home in homes:
        while (pid := pid_in(home)) is not None:
            if time.monotonic() > deadline:
                if not pid:
                    message = f"{home / LOCK} does not name the party's process, so end it yourself"
                    raise ExpungeError(Reason.DAMAGED, message)
                send_signal(pid, signal.SIGKILL)
            time.sleep(0.002)


class Fleet(Parties):
    """A simulation's parties, each a process. Those that it starts end with this one, unless detached."""

    folder: RunFolder

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self._children: dict[str, Fork] = {}

    @classmethod
    def prepare(cls, *, controller: bool) -> None:
        """Begin loading the code of the parties that will be started next."""
        forks.load_parties(controller=controller)

    def pid(self, name: str) -> int | None:
        return pid_in(self.folder.party(self.entry(name).name))

    def running(self, name: str) -> bool:
        return self.pid(name) is not None

    def cheat(self, name: str) -> tuple[str | None, int]:
        """A party's cheat and its `cheat_after`. Raises `InputError` if the scenario names an unknown one."""
        role, plan = next(party for party in self.folder.scenario.parties() if party[1].name == name)
        if plan.cheat is None or name in self.folder.read_note("repaired", []):
            return None, 0
        try:
            locate(role, plan.cheat)
        except InputError as error:
            raise InputError(f"{self.folder.path / 'scenario.toml'}: {name}: {error}") from None
        return plan.cheat, plan.cheat_after

    def arguments(self, name: str) -> list[str]:
        config, (cheat, after) = (self.folder.party(name) / CONFIG).resolve(), self.cheat(name)
        return [self.entry(name).role, str(config), cheat or "", str(after)]

    def start(self, *names: str) -> None:
        """Start these parties, or all, and wait until they answer. One that fails does not stop the rest."""
        mend(self.folder)
        mend_parties(self.folder)
        if sys.platform != "linux":
            self.folder.ports.close()
        stopped = [name for name in names or self.names if self._is_stopped(name)]
        self._refuse_copy(stopped)
        for name in stopped:
            self.cheat(name)
        failures = {}
        for action in (self._reap, self._launch, self._wait_until_ready):
            for name in (name for name in stopped if name not in failures):
                try:
                    action(name)
                except ExpungeError as error:
                    failures[name] = error.message
                except OSError as error:
                    failures[name] = f"{name} did not start: {error}"
        if failures:
            raise ExpungeError(Reason.UNAVAILABLE, "; ".join(failures.values()))

    def stop(self, *names: str, kill: bool = False) -> None:
        """Stop these parties, or all."""
        chosen = [self.entry(name).name for name in names or self.names]
        stop_parties([self.folder.party(name) for name in chosen], kill=kill)
        for name in chosen:
            self._reap(name)

    def repair(self, name: str) -> None:
        """Restart a party as an honest one."""
        self.folder.add_to_note("repaired", [self.entry(name).name])
        self.stop(name)
        self.start(name)

    def detach(self) -> None:
        """Let the processes outlive this one."""
        for child in self._children.values():
            child.detach()
        self._children.clear()

    def close(self) -> None:
        """Stop the processes that this fleet started and did not detach."""
        if self._children:
            self.stop(*self._children)
        self.folder.ports.close()

    def _launch(self, name: str) -> None:
        with (self.folder.party(name) / ERRORS).open("ab") as log:
            self._children[name] = child = self._spawn(name, log)
        # A restart must not wait for the folder's lock, whose holder may be waiting for this party.
        with suppress(OSError):
            self.folder.write_note("pids", self.folder.read_note("pids", {}) | {name: child.pid})

    def _spawn(self, name: str, log: IO[bytes]) -> Fork:
        return forks.start(self.entry(name).role, forks.PARTY, self.arguments(name), log)

    def _is_stopped(self, name: str) -> bool:
        return self.pid(name) is None

    def _ended(self, name: str) -> bool:
        return self._children[name].ended()

    def _reap(self, name: str) -> None:
        if child := self._children.pop(name, None):
            child.kill()

    def _refuse_copy(self, stopped: list[str]) -> None:
        """Parties of two copies of one folder would take each other for their own."""
        for name in self.names if stopped else ():
            if self.pid(name) is None and self._answers(name) and self.pid(name) is None:
                raise InputError(
                    f"{name} already answers at {self.entry(name).address}, from another copy of "
                    f"{self.folder.path}; stop that copy first, with `expunge down`",
                    Reason.ALREADY_EXISTS,
                )

    def _answers(self, name: str) -> bool:
        with suppress(grpc.RpcError):
            self._check_health(name, seconds=1)
            return True
        return False

    def _wait_until_ready(self, name: str) -> None:
        """Another command may have started the party first, and then its process is as good."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and not (self._ended(name) and self.pid(name) is None):
            if self.pid(name) and self._answers(name):
                return
            time.sleep(0.005)
        said = (self.folder.party(name) / ERRORS).read_text(errors="replace").strip().rpartition("\n")[2]
        raise ExpungeError(Reason.UNAVAILABLE, f"{name} did not start: {said or 'it does not answer'}")
