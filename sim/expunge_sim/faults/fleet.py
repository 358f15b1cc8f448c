"""A fleet whose parties ask at every step whether a fault strikes them."""

import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from expunge_sim.faults.backups import Backups
from expunge_sim.faults.fork_server import Nursery
from expunge_sim.faults.points import Fault, Kind, Moment, Step
from expunge_sim.fleets.processes import Child, Fleet, environment
from expunge_sim.folder import RunFolder

Fate = Callable[[Step], Fault | None]
FAULT_EVENTS = ("faults", "command", "backup", "restore", "damage")
"""A scenario with any of these needs this fleet."""


class FaultyFleet(Fleet):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.fate: Fate | None = None
        """Asked about one step at a time, whichever party takes it."""
        self.backups = Backups(folder)
        self.set_back: set[str] = set()
        """The parties that were restored or damaged, and so may have lost what they once signed."""
        self._changed = threading.Condition()
        self._partitions: dict[frozenset[str], float] = {}
        self._signalled = 0
        self._last_end = 0.0

    @cached_property
    def nursery(self) -> Nursery:
        """It is started when it is first needed."""
        return Nursery(environment())

    def back_up(self) -> None:
        """Copy every party's folder at one instant, as a snapshot of the disk would."""
        with self._changed:
            pids = [child.pid for child in self._children.values() if child.poll() is None]
            frozen = [pid for pid in pids if not _is_frozen(pid)]
            try:
                for pid in frozen:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGSTOP)
                while not all(map(_is_frozen, pids)):
                    time.sleep(0.001)
                self.backups.take()
            finally:
                for pid in frozen:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGCONT)

    def running(self, name: str) -> bool:
        """A party that a fault killed counts, since it is on its way back."""
        return name in self._children or super().running(name)

    def calm(self) -> None:
        """Let no more faults strike, and wait until those that did are over."""
        with self._changed:
            self.fate = None
        self.outlast()

    def outlast(self) -> None:
        """Wait until the faults that have struck are over."""
        with self._changed:
            self._changed.wait_for(lambda: not self._signalled)
        time.sleep(max(self._last_end - time.monotonic(), 0))
        for name in list(self._children):
            self._wait_until_ready(name)

    def stop(self, *names: str, kill: bool = False) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._signalled)
            fate, self.fate = self.fate, None
        super().stop(*names, kill=kill)
        self.fate = fate

    def detach(self) -> None:
        self.calm()
        super().detach()

    def close(self) -> None:
        super().close()
        self.backups.remove()
        if "nursery" in vars(self):
            self.nursery.close()

    def _is_stopped(self, name: str) -> bool:
        return self._ended(name) if name in self._children else super()._is_stopped(name)

    def _ended(self, name: str) -> bool:
        with self._changed:
            return not self._signalled and super()._ended(name)

    def _spawn(self, name: str, log: IO[bytes]) -> Child:
        child, line = self.nursery.fork(self.arguments(name), log)
        threading.Thread(target=self._answer, args=(name, line), daemon=True).start()
        return child

    def _answer(self, name: str, line: socket.socket) -> None:
        with suppress(ConnectionError), line, line.makefile() as reports:
            for report in reports:
                moment, what, caller = json.loads(report)
                fault = self._decide(Step(name, Moment(moment), what, caller))
                if fault and fault.kind in (Kind.KILL, Kind.PAUSE):
                    self._strike(name, fault)
                line.sendall(json.dumps(fault and [fault.kind, fault.seconds]).encode() + b"\n")

    def _decide(self, step: Step) -> Fault | None:
        with self._changed:
            now, ends = time.monotonic(), frozenset((step.party, step.caller))
            if now < self._partitions.get(ends, 0):
                return Fault(Kind.PARTITION)
            if fault := self.fate and self.fate(step):
                self._last_end = max(self._last_end, now + fault.seconds)
                self._signalled += fault.kind in (Kind.KILL, Kind.PAUSE)
                if fault.kind is Kind.PARTITION:
                    self._partitions[ends] = now + fault.seconds
                elif fault.kind is Kind.BACKUP:
                    self.back_up()
            return fault

    def _strike(self, name: str, fault: Fault) -> None:
        try:
            with self._changed:
                self.signal(name, signal.SIGKILL if fault.kind is Kind.KILL else signal.SIGSTOP)
            time.sleep(fault.seconds)
            if fault.kind is Kind.KILL:
                with self._changed:
                    self._children[name].communicate()
                    self._launch(name)
            else:
                with self._changed:
                    self.signal(name, signal.SIGCONT)
        finally:
            with self._changed:
                self._signalled -= 1
                self._changed.notify_all()


def _is_frozen(pid: int) -> bool:
    """Whether every thread of a process is stopped, or has ended."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        return all((thread / "stat").read_text().rpartition(") ")[2][0] in "TZX" for thread in threads)
    except (FileNotFoundError, ProcessLookupError):
        return not Path(f"/proc/{pid}").exists()
