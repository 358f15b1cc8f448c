"""An `expunge` command in a process of its own, which a fault may strike at one of its fault points.

Those are the moments before it opens a file for writing, writes to one that it opened by descriptor,
renames or removes one, and the moments before and after a call that changes something.
"""

import json
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from expunge.runtime.party_folder import LOCK
from expunge.runtime.peers import Peer
from expunge_sim.faults.points import FULL_DISK_BYTES
from expunge_sim.fleets import forks

# How often these are sent depends on the clock, or they only read.
_READS = {"Empty", "Page", "RequestId", "RightRequest", "ListEntriesRequest", "PredictRequest"}
_READS |= {"ServedModelRequest", "ScoreRequest"}


class CommandFault(StrEnum):
    INTERRUPT = "interrupt"
    KILL = "kill"
    FULL_DISK = "full-disk"


@dataclass(frozen=True)
class CommandResult:
    """How a command ended."""

    code: int | None
    """Its exit code, or `None` if it was killed."""
    output: str
    struck: str | None
    """The fault point at which its fault struck, if it got so far."""


class CommandProcess:
    """The harness's end of a command's output, and of the channel on which it reports."""

    def __init__(self, output: socket.socket, channel: socket.socket) -> None:
        self._output, self._channel = output, channel

    def wait(self) -> CommandResult:
        """Wait until the command has ended."""
        with self._output, self._channel, self._output.makefile(errors="replace") as output:
            said, facts = output.read(), dict[str, Any]()
            with self._channel.makefile() as reports:
                for report in reports:
                    facts |= json.loads(report)
        return CommandResult(facts.get("code"), said, facts.get("struck"))


def start_command(words: Sequence[str], fault: str | None = None, points: int = 0) -> CommandProcess:
    """Start an `expunge` command, which a `CommandFault` strikes once so many fault points have passed."""
    (output, their_output), (channel, their_channel) = socket.socketpair(), socket.socketpair()
    with their_output, their_channel:
        arguments = [fault or "", str(points), *words]
        forks.start("command", f"{__name__}:in_fork", arguments, their_output, their_channel).detach()
    return CommandProcess(output, channel)


def in_fork(_: socket.socket, channel: socket.socket) -> NoReturn:
    """Run the command that `start_command` asked for, and exit."""
    fault, points, arguments = sys.argv[1], int(sys.argv[2]), sys.argv[3:]

    def point(what: str) -> None:
        nonlocal points
        points -= 1
        if points == -1:
            channel.sendall(json.dumps({"struck": what}).encode() + b"\n")
            if fault == CommandFault.FULL_DISK:
                resource.setrlimit(resource.RLIMIT_FSIZE, (FULL_DISK_BYTES, FULL_DISK_BYTES))
            else:
                signal.raise_signal(signal.SIGKILL if fault == CommandFault.KILL else signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv, sys.dont_write_bytecode, code = ["expunge", *arguments], True, 0
    if fault:
        _watch_files(point)
        _watch_calls(point)
    try:
        resolve_name("expunge_cli:main")()
    except SystemExit as result:
        code = int(result.code or 0)
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        channel.sendall(json.dumps({"code": code}).encode() + b"\n")
        os._exit(code)


def _watch_files(point: Callable[[str], None]) -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            if isinstance(arguments[0], int):
                point("writing of a file")
            elif (path := Path(os.fsdecode(arguments[0]))).name != LOCK:
                point(f"opening of a file in {path.parent.name}")
        elif event in ("os.rename", "os.remove"):
            action = "renaming" if event == "os.rename" else "removal"
            point(f"{action} of a file in {Path(os.fsdecode(arguments[0])).parent.name}")

    sys.addaudithook(hook)


def _watch_calls(point: Callable[[str], None]) -> None:
    plain_call = Peer.call

    def call(peer: Peer[Any], method: Any, request: Any, *options: Any, **named: Any) -> Any:
        if (name := type(request).__name__) in _READS:
            return plain_call(peer, method, request, *options, **named)
        point(f"sending of {name}")
        reply = plain_call(peer, method, request, *options, **named)
        point(f"reply to {name}")
        return reply

    Peer.call = call  # type: ignore[method-assign, assignment]
