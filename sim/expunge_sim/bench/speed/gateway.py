"""How many single-record predictions the gateway serves in a second, while erasures go on."""

import json
import statistics
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, takewhile
from pathlib import Path
from typing import Any

from expunge.data.tables import Table
from expunge.errors import ExpungeError, Reason
from expunge_gateway.config import GatewayConfig
from expunge_gateway.folder import CONFIG, IN_RUN, TOKEN
from expunge_operator import actions
from expunge_sim.bench.peers.workloads import simulation
from expunge_sim.bench.speed.measurement import Measurement
from expunge_sim.fleets import gateway

# Each caller waits for its answer, so few callers measure latency. The target is for the first.
CALLERS = (64, 16, 1)
TARGET = 200


class _Caller(HTTPConnection):
    """One connection, kept open. The standard library's takes little of the cores that it measures."""

    def __init__(self, home: Path) -> None:
        super().__init__(GatewayConfig.load(home / CONFIG).listen)
        self._headers = {"Authorization": f"Bearer {(home / TOKEN).read_text()}"}

    def call(self, path: str, body: object = None) -> Any:
        self.request(
            "POST" if body else "GET", path, json.dumps(body).encode() if body else None, self._headers
        )
        answer = json.load(self.getresponse())
        if "error" in answer:
            raise ExpungeError(Reason.INTERNAL, f"the gateway answered: {answer['error']['message']}")
        return answer


def gateway_figures(table: Table, seconds: float = 15) -> Iterator[Measurement]:
    """With each number of `CALLERS` at once, for so long each. Every answer is checked."""
    with simulation(table) as session:
        actions.set_up(session)
        run, home = session.client.folder, session.client.folder.path / IN_RUN
        gateway.create(run)
        settings = {"pending_seconds": 0, "calls_per_second": 1e6}
        (home / CONFIG).write_text(GatewayConfig.load(home / CONFIG).model_copy(update=settings).toml())
        gateway.start(run.path)
        try:
            leaving = iter(session.draw(min(1_000, len(table.records) // 2)))
            # The first of each loads the gateway, and its list of subjects.
            _erase(home, [next(leaving)])
            _predict(home, table.records[:1])
            for callers in CALLERS:
                yield from _under_load(home, table, leaving, callers, seconds)
        finally:
            gateway.stop(run.path)


def _under_load(
    home: Path, table: Table, leaving: Iterator[str], callers: int, seconds: float
) -> Iterator[Measurement]:
    over, began = threading.Event(), time.perf_counter()

    def until_over(items: Iterable[Any]) -> Iterator[Any]:
        return takewhile(lambda _: not over.is_set(), items)

    with ThreadPoolExecutor(callers + 1) as pool:
        erasing = pool.submit(_erase, home, until_over(leaving))
        asking = [
            pool.submit(_predict, home, until_over(cycle(table.records[n::callers]))) for n in range(callers)
        ]
        try:
            time.sleep(seconds)
        finally:
            over.set()
        waits = [wait for each in asking for wait in each.result()]
        rate = len(waits) / (time.perf_counter() - began)
    who = f"{callers} callers" if callers > 1 else "one caller"
    yield Measurement(
        f"Predictions, {who}", rate, "a second", least=TARGET if callers == CALLERS[0] else None
    )
    yield Measurement(f"A prediction, {who}, median", statistics.median(waits), "s")
    yield Measurement(f"Erasures certified meanwhile, {who}", erasing.result(), "in all")


def _predict(home: Path, records: Iterable[object]) -> Sequence[float]:
    """The seconds that each took."""
    waits = []
    with closing(_Caller(home)) as caller:
        for record in records:
            began = time.perf_counter()
            caller.call("/v1/models/model/predict", {"records": [record]})
            waits.append(time.perf_counter() - began)
    return waits


def _erase(home: Path, subjects: Iterable[str]) -> int:
    """Each in turn, from its OpenDSR request to `completed`. Returns how many there were."""
    count = 0
    with closing(_Caller(home)) as caller:
        for subject in subjects:
            identity = {
                "identity_type": "controller_customer_id",
                "identity_format": "raw",
                "identity_value": subject,
            }
            request = {
                "subject_request_id": (request_id := str(uuid.uuid4())),
                "subject_request_type": "erasure",
                "submitted_time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                "subject_identities": [identity],
            }
            caller.call("/v2/requests", request)
            while (status := caller.call(f"/v2/requests/{request_id}")["request_status"]) != "completed":
                if status == "cancelled":
                    raise ExpungeError(Reason.AUDIT_FAILED, "a request ended without a certificate")
                time.sleep(0.1)
            count += 1
    return count
