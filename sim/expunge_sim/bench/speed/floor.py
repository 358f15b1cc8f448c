"""What work needs of this machine at the least: one synced write, and its calls with nothing in them."""

import os
import statistics
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

import grpc

from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import TIMEOUT, open_channel
from expunge.vocabulary import Role
from expunge_operator.client.parties import HEALTH_CHECK
from expunge_sim.bench.speed.measurement import timed
from expunge_sim.folder import RunFolder
from expunge_sim.report.run_log import RunLog


class Floor:
    """The floor of what a running simulation has done since this was made."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._calls_before, self._stored_before = self._calls(), self._stored()

    def of_erasure(self, count: int) -> float:
        """For each of `count` equal pieces of work on the model: its state, and a share of the calls."""
        files = (path for party in self._folder.scenario.processors for path in self._blobs(party.name))
        return self._seconds(max(path.stat().st_size for path in files), count)

    def of_enrolment(self) -> float:
        """For all that the controller has stored since, and all the calls."""
        return self._seconds(max(self._stored() - self._stored_before, 1), 1)

    def _seconds(self, size: int, count: int) -> float:
        calls = (self._calls() - self._calls_before) / count
        return _write_seconds(self._folder.path, size) + calls * self._round_trip_seconds()

    def _blobs(self, party: str) -> list[Path]:
        return _files(self._folder.party(party) / "blobs")

    def _stored(self) -> int:
        home = self._folder.party(self._folder.directory.controller.name)
        return sum(path.stat().st_size for path in _files(home))

    def _calls(self) -> int:
        return len(RunLog(self._folder.path).of("call"))

    def _round_trip_seconds(self) -> float:
        credential = Credential.load(self._folder.harness / Role.OPERATOR)
        with open_channel(self._folder.directory.controller, credential) as channel:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(HEALTH_CHECK)
            return statistics.median(timed(lambda: check(b"", timeout=TIMEOUT)) for _ in range(101))


def _write_seconds(folder: Path, size: int) -> float:
    """The median time to write so many bytes to a new file in this folder, and to sync it."""
    data, times = os.urandom(size), []
    for _ in range(5):
        with NamedTemporaryFile(dir=folder) as file:
            began = time.perf_counter()
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
