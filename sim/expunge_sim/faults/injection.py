"""Inside a party's process: report each fault point to the harness, and apply the fault that it returns."""

import copy
import json
import resource
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from expunge.errors import ExpungeError, Reason
from expunge.protocol.raw import Pieces
from expunge.runtime.keys.identity import Caller
from expunge.runtime.server import Server
from expunge.runtime.storage import blobs
from expunge.runtime.storage.files import write_secret
from expunge.runtime.storage.store import Store
from expunge_sim.faults.points import FULL_DISK_BYTES, Fault, FaultType, Moment
from expunge_sim.fleets import launch


class Injection:
    """Wraps a server's calls, commits and blob files from outside, so that the services stay unchanged."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._lock = channel.makefile("rw"), threading.Lock()

    def install(self, server: Server) -> None:
        self._watch_calls(server)
        self._watch_commits(server.party.store)
        self._watch_blobs(server.party.store.blobs)

    def _report(self, moment: Moment, what: str, caller: str = "") -> Fault | None:
        """It waits for the answer, so a signal from the harness lands exactly here."""
        answer = None
        # A harness that has detached answers nothing, and the party goes on unharmed.
        with self._lock, suppress(OSError):
            print(json.dumps([moment, what, caller]), file=self._channel, flush=True)
            answer = json.loads(self._channel.readline() or "null")
        fault = Fault(FaultType(answer[0]), answer[1]) if answer else None
        if fault and fault.type is FaultType.FULL_DISK:
            _fill_disk(fault.seconds)
        return fault

    def _watch_calls(self, server: Server) -> None:
        carry_out = server.dispatch

        def repeat(method: str, request: Message, caller: Caller) -> None:
            with suppress(ExpungeError):
                carry_out(method, request, caller)

        def dispatch(method: str, request: Message, caller: Caller) -> Message:
            fault = self._report(Moment.CALL, method, caller.name)
            _drop_if_cut(fault, server)
            if fault and fault.type is FaultType.DUPLICATE:
                threading.Timer(fault.seconds, repeat, (method, copy.deepcopy(request), caller)).start()
            try:
                return carry_out(method, request, caller)
            finally:
                _drop_if_cut(self._report(Moment.REPLY, method, caller.name), server)

        vars(server)["dispatch"] = dispatch

    def _watch_commits(self, store: Store) -> None:
        commit = store.engine.dialect.do_commit

        def do_commit(connection: Any) -> None:
            if not (store.current and (tables := ", ".join(sorted(store.current.written)))):
                commit(connection)
                return
            self._report(Moment.COMMIT, tables)
            commit(connection)
            self._report(Moment.COMMITTED, tables)

        vars(store.engine.dialect)["do_commit"] = do_commit

    def _watch_blobs(self, store: blobs.Blobs) -> None:
        put, destroy, shred = store.put, store.destroy, blobs.shred

        def write_file(path: Path, data: bytes | Iterable[bytes | memoryview]) -> None:
            self._report(Moment.WRITE, f"a file in {path.parent.name}")
            write_secret(path, data)

        def put_blob(blob_id: str, pieces: Pieces) -> None:
            put(blob_id, pieces)
            self._report(Moment.WRITTEN, "a blob")

        def shred_key(path: Path) -> None:
            shred(path)
            self._report(Moment.SHREDDED, "a blob")

        def destroy_blob(blob_id: str) -> None:
            self._report(Moment.DESTROY, "a blob")
            destroy(blob_id)
            self._report(Moment.DESTROYED, "a blob")

        vars(blobs).update(write_secret=write_file, shred=shred_key)
        vars(store).update(put=put_blob, destroy=destroy_blob)


def _drop_if_cut(fault: Fault | None, server: Server) -> None:
    if fault and fault.type in (FaultType.LOST_REPLY, FaultType.PARTITION):
        raise ExpungeError(Reason.UNAVAILABLE, f"{server.party.name} cannot be reached")


def _fill_disk(seconds: float) -> None:
    """The kernel refuses this process's writes, SQLite's among them. The real disk is untouched."""
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (FULL_DISK_BYTES, most))
    threading.Timer(seconds, resource.setrlimit, (resource.RLIMIT_FSIZE, (most, most))).start()


def in_fork(lifeline: socket.socket, channel: socket.socket) -> None:
    """Run a party that reports its fault points on the channel."""
    launch.main(lifeline, Injection(channel).install)
