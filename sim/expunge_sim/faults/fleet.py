"""A fleet whose parties ask at every fault point whether a fault strikes them."""

import json
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from expunge_sim.faults.backups import Backups
from expunge_sim.faults.points import Fault, FaultPoint, FaultType, Moment
from expunge_sim.fleets import forks
from expunge_sim.fleets.forks import Fork, send_signal
from expunge_sim.fleets.processes import Fleet
from expunge_sim.folder import RunFolder

FaultPolicy = Callable[[FaultPoint], Fault | None]
FAULT_EVENTS = ("faults", "command", "backup", "restore", "damage")
"""A scenario with any of these needs this fleet."""


class FaultyFleet(Fleet):
    """Set `policy` to choose the faults. A party that a fault kills or pauses is brought back by itself."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.policy: FaultPolicy | None = None
        """Asked about one fault point at a time, whichever party takes it."""
        self.backups = Backups(folder)
        self.rolled_back: set[str] = set()
        """The parties that were restored or damaged, and so may have lost what they once signed."""
        self._changed = threading.Condition()
        self._partitions: dict[frozenset[str], float] = {}
        self._signalled = 0
        self._last_end = 0.0

    def back_up(self) -> None:
        """Copy every party's folder at one instant, as a snapshot of the disk would."""
        with self._changed, ExitStack() as resume:
            pids = [child.pid for child in self._children.values() if not child.ended()]
            for pid in (pid for pid in pids if not _is_paused(pid)):
                resume.callback(send_signal, pid, signal.SIGCONT)
                send_signal(pid, signal.SIGSTOP)
            while not all(map(_is_paused, pids)):
                time.sleep(0.001)
            self.backups.take()

    def running(self, name: str) -> bool:
        """A party that a fault killed counts, since it is on its way back."""
        return name in self._children or super().running(name)

    def end_faults(self) -> None:
        """Let no more faults strike, and wait until those that did are over."""
        with self._changed:
            self.policy = None
        self.wait_for_faults()

    def wait_for_faults(self) -> None:
        """Wait until the faults that have struck are over."""
        with self._changed:
            self._changed.wait_for(lambda: not self._signalled)
        time.sleep(max(self._last_end - time.monotonic(), 0))
        for name in list(self._children):
            self._wait_until_ready(name)

    def stop(self, *names: str, kill: bool = False) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._signalled)
            policy, self.policy = self.policy, None
        super().stop(*names, kill=kill)
        self.policy = policy

    def detach(self) -> None:
        self.end_faults()
        super().detach()

    def close(self) -> None:
        super().close()
        self.backups.remove()

    def _is_stopped(self, name: str) -> bool:
        return self._ended(name) if name in self._children else super()._is_stopped(name)

    def _ended(self, name: str) -> bool:
        with self._changed:
            return not self._signalled and super()._ended(name)

    def _spawn(self, name: str, log: IO[bytes]) -> Fork:
        role, (channel, theirs) = self.entry(name).role, socket.socketpair()
        with theirs:
            child = forks.start(
                role, "expunge_sim.faults.injection:in_fork", self.arguments(name), log, theirs
            )
        threading.Thread(target=self._answer, args=(name, channel), daemon=True).start()
        return child

    def _answer(self, name: str, channel: socket.socket) -> None:
        with suppress(ConnectionError), channel, channel.makefile() as reports:
            for report in reports:
                moment, what, caller = json.loads(report)
                fault = self._decide(FaultPoint(name, Moment(moment), what, caller))
                if fault and fault.type in (FaultType.KILL, FaultType.PAUSE):
                    self._strike(name, fault)
                channel.sendall(json.dumps(fault and [fault.type, fault.seconds]).encode() + b"\n")

    def _decide(self, point: FaultPoint) -> Fault | None:
        with self._changed:
            now, ends = time.monotonic(), frozenset((point.party, point.caller))
            if now < self._partitions.get(ends, 0):
                return Fault(FaultType.PARTITION)
            if fault := self.policy and self.policy(point):
                self._last_end = max(self._last_end, now + fault.seconds)
                self._signalled += fault.type in (FaultType.KILL, FaultType.PAUSE)
                if fault.type is FaultType.PARTITION:
                    self._partitions[ends] = now + fault.seconds
                elif fault.type is FaultType.BACKUP:
                    self.back_up()
            return fault

    def _strike(self, name: str, fault: Fault) -> None:
        kills = fault.type is FaultType.KILL
        try:
            with self._changed:
                send_signal(self.pid(name), signal.SIGKILL if kills else signal.SIGSTOP)
            time.sleep(fault.seconds)
            with self._changed:
                if kills:
                    self._children[name].kill()
                    self._launch(name)
                else:
                    send_signal(self.pid(name), signal.SIGCONT)
        finally:
            with self._changed:
                self._signalled -= 1
                self._changed.notify_all()


def _is_paused(pid: int) -> bool:
    """Whether every thread of a process is stopped, or has ended."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        return all((thread / "stat").read_text().rpartition(") ")[2][0] in "TZX" for thread in threads)
    except (FileNotFoundError, ProcessLookupError):
        return not Path(f"/proc/{pid}").exists()
