"""The workloads that are timed on two commits. This file runs with either commit's packages.

As a program it reads one call of a `Workloads` method from each line, as a JSON list, and prints the answer.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from expunge.errors import ExpungeError, Reason
from expunge.v1.controller_pb2 import Submission
from expunge.vocabulary import RequestState, Verdict
from expunge_sim import harness
from expunge_sim.client import Client
from expunge_sim.scenario import Scenario

FIRST_RELEASE = find_spec("expunge_sim.stage") is not None

if TYPE_CHECKING or not FIRST_RELEASE:
    from expunge.client.subject import submission
    from expunge.data.tables import Table, read_table
    from expunge_operator import actions
    from expunge_sim.session import RunSession
else:
    submission = import_module("expunge_sim.subjects").submission
    read_table, actions = import_module("expunge_sim.data.tables").read_table, harness

SENDERS = 8
# After this long a request counts as timed out, even if every call has been answered.
PATIENCE_SECONDS = 300


@contextmanager
def simulation(table: "Table", data: dict[str, Any] | None = None, **plan: Any) -> Iterator["RunSession"]:
    """A simulation of this table in real processes, with nobody held out."""
    plan |= {"data": {"path": table.name, "holdout": 0, **(data or {})}, "recheck_seconds": 86_400}
    scenario = Scenario.parse(plan, "the benchmark")
    with TemporaryDirectory() as out, harness.running(scenario, Path(out), table=table) as session:
        yield session


def signed_request(client: Client, subject: str) -> Submission:
    """What the subject's own device would send."""
    kit, kits = client.folder.kit(subject), getattr(client, "devices" if FIRST_RELEASE else "kits")
    if kit is None:
        raise ExpungeError(Reason.NOT_FOUND, f"subject {subject} has no kit")
    return submission(client.folder.directory, kit.signer, kit.pseudonym, kits.opening(kit))


def erase_each(client: Client, subjects: Iterable[str]) -> Iterator[float]:
    """For one subject after another, the seconds from sending a request to having its logged certificate."""
    for subject in subjects:
        made, began = signed_request(client, subject), time.perf_counter()
        request = client.request(client.submit(made).request_id, wait=True)
        while request.state == RequestState.WAITING and time.perf_counter() < began + PATIENCE_SECONDS:
            request = client.request(request.request_id, wait=True)
        if not request.certificate:
            raise ExpungeError(Reason.AUDIT_FAILED, f"a request ended as {request.state}: {request.reason}")
        if not any(finding.verdict == Verdict.VERIFIED for finding in request.findings):
            raise ExpungeError(Reason.WRONG_STATE, "a request changed no model, so its time would mislead")
        yield time.perf_counter() - began


class Workloads:
    """One simulation at a time. Arguments and answers are JSON values, and times are in seconds."""

    def __init__(self) -> None:
        self._running = ExitStack()

    def draft(self, path: str) -> Any:
        """The schema that this commit drafts from a file with Adult's label."""
        return (
            read_table(Path(path), label="outcome").draft().schema.model_dump(mode="json", exclude_none=True)
        )

    def start(self, path: str, schema: Any) -> str:
        """Start the parties for such a file, with nobody enrolled. Returns the simulation's folder."""
        table = read_table(Path(path), label="outcome")
        self.session = self._running.enter_context(simulation(table, schema=schema))
        return str(self.session.client.folder.path)

    def stop(self) -> None:
        self._running.close()

    def enrol(self) -> float:
        began = time.perf_counter()
        actions.enrol(self.session)
        return time.perf_counter() - began

    def set_up(self) -> None:
        actions.set_up(self.session)

    def one_by_one(self, count: int) -> float:
        """The median request. What follows the last certificate ends before the other side's turn."""
        seconds = statistics.median(erase_each(self.session.client, self.session.draw(count)))
        self.session.client.settle()
        return seconds

    def at_once(self, count: int) -> float:
        """From sending the first of these requests until all have their certificates."""
        client = self.session.client
        made, began = [signed_request(client, s) for s in self.session.draw(count)], time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(client.submit, made))
        client.settle()
        seconds = time.perf_counter() - began
        if {request.state for request in client.requests()} != {RequestState.ERASED}:
            raise ExpungeError(Reason.AUDIT_FAILED, "not every request was erased")
        return seconds


def main() -> None:
    workloads = Workloads()
    try:
        for method, *arguments in map(json.loads, sys.stdin):
            print(json.dumps(getattr(workloads, method)(*arguments)), flush=True)
    finally:
        workloads.stop()


if __name__ == "__main__":
    main()
