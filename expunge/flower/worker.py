"""The loop of a process that runs a user's code, and how it words that code's failures."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name

from expunge.arrays import Arrays
from expunge.flower import client, nets, strategies
from expunge.flower.jobs import ERROR, MISSING, Job, Refusal, receive, send


def _start(job: Job, arrays: Arrays, *, seed: int) -> Arrays:
    """The first weights, once it is known that the strategy takes its settings."""
    strategies.make(job)
    return nets.initial_weights(job, seed)


TASKS: dict[str, Callable[..., Arrays]] = {
    "start": _start,
    "scores": nets.scores,
    "hold": client.hold,
    "train": client.train,
    "step": strategies.step,
}


class _TimeIsUp(BaseException):
    """Raised wherever the code is at its time limit. A loop that retries on `Exception` lets it through."""


def serve(channel: Connection) -> None:
    """Answer requests until one fails, or the party closes the channel."""
    signal.signal(signal.SIGALRM, _time_is_up)
    send(channel, {}, {})
    start, _ = receive(channel)
    sys.path[:] = start["path"]
    os.nice(start["niceness"])
    while True:
        request, arrays = receive(channel)
        job, imported = Job(**request["job"]), False
        try:
            signal.setitimer(signal.ITIMER_REAL, job.time_limit)
            try:
                for path in (job.net, job.app):
                    resolve_name(path)
                imported = True
                answer = TASKS[request["task"]](job, arrays, **request["values"])
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except BaseException as error:
            cause = _cause(error, job, quote=request["task"] == "start")
            return send(channel, {ERROR: cause, MISSING: isinstance(error, ImportError) and not imported}, {})
        send(channel, {}, answer)


def _time_is_up(*_: object) -> None:
    raise _TimeIsUp


def _cause(error: BaseException, job: Job, *, quote: bool) -> str:
    """What went wrong. An exception's own words could hold a record, unless the task was given none."""
    if isinstance(error, Refusal):
        return f"cannot be used: {error}"
    place = _place(error, job)
    if isinstance(error, _TimeIsUp):
        return f"has not finished within its time_limit of {job.time_limit:g} seconds, and was stopped{place}"
    if quote:
        return f"raised {type(error).__name__}{place}: {str(error)[:300]}"
    return f"raised {type(error).__name__}{place}; its message is left out, since it could quote a record"


def _place(error: BaseException, job: Job) -> str:
    """The last line of the user's own code that the error came through."""
    packages, place = {path.partition(":")[0].partition(".")[0] for path in (job.net, job.app)}, ""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    for frame, summary in zip(frames, traceback.extract_tb(error.__traceback__), strict=False):
        package, file = frame.f_globals.get("__name__", "").partition(".")[0], Path(summary.filename)
        library = package in sys.stdlib_module_names or "site-packages" in file.parts
        if package != "expunge" and (package in packages or not library) and summary.line:
            place = f" at line {summary.lineno} of {file.name} (`{summary.line[:120]}`)"
    return place
