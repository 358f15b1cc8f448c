"""A request beside trouble that does not concern it, and many requests for many models."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

from expunge.client import SubjectClient
from expunge.data.tables import Table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import TIMEOUT
from expunge.v1 import RequestId, Submission
from expunge.vocabulary import ModelState, RequestState, Role, Verdict
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim.bench.peers.workloads import PATIENCE_SECONDS, erase_each, signed_request, simulation
from expunge_sim.bench.speed.measurement import Measurement, by_turns
from expunge_sim.bench.speed.memory import largest_service
from expunge_sim.client import Client
from expunge_sim.fleets.forks import send_signal
from expunge_sim.report.run_log import RunLog

MOST_SLOWER = 1.5
PAUSE_SECONDS = 0.05
# Each is the name of a purpose, of the one processor that has a grant for it, and of its model there.
TIMED, OTHER = "timed", "other"


class _Unrelated:
    """Requests of one purpose's subjects. A turn gives its mean, since a median would hide one long stall."""

    def __init__(self, client: Client, subjects: Mapping[str, Sequence[str]], seconds: float) -> None:
        self._client, self._seconds = client, seconds
        self._timed, self._others = iter(subjects[TIMED]), iter(subjects[OTHER])
        self.trainings: list[float] = []

    def alone(self) -> float:
        return self._mean_for(self._seconds / 4)

    def beside_frozen(self) -> float:
        """The other processor is paused, and the controller has a request that it must send there."""
        client, frozen = self._client, self._client.fleet.pid(OTHER)
        send_signal(frozen, signal.SIGSTOP)
        try:
            stuck = client.submit(signed_request(client, next(self._others)))
            seconds = self._mean_for(self._seconds)
        finally:
            send_signal(frozen, signal.SIGCONT)
        client.request(stuck.request_id, wait=True)
        client.settle()
        return seconds

    def beside_training(self) -> float:
        """From the order for a model until it is sealed."""
        client, name, began = self._client, f"{OTHER} {len(self.trainings)}", time.perf_counter()
        client.create_model(_model(OTHER, name, "logistic"))
        seconds = self._mean_while(
            lambda: client.model(name).state in (ModelState.PENDING, ModelState.SEALING)
        )
        self.trainings.append(time.perf_counter() - began)
        if (model := client.model(name)).state != ModelState.SERVING:
            raise ExpungeError(Reason.WRONG_STATE, f"a model is {model.state}: {model.reason}")
        client.change_model(name, "retire")
        client.settle()
        return seconds

    def _mean_for(self, seconds: float) -> float:
        end = time.perf_counter() + seconds
        return self._mean_while(lambda: time.perf_counter() < end)

    def _mean_while(self, going_on: Callable[[], bool]) -> float:
        times = []
        for seconds in erase_each(self._client, self._timed):
            times.append(seconds)
            if not going_on():
                return statistics.fmean(times)
            time.sleep(PAUSE_SECONDS)
        raise InputError("the table has too few subjects for so many requests")


def independence_figures(table: Table, turns: int, seconds: float = 12) -> Iterator[Measurement]:
    """Each of two sites' subjects consent to a purpose of that site's own.

    A processor stays frozen for `seconds`. By default a call to it gives up meanwhile, and is repeated.
    """
    names = [{"name": TIMED}, {"name": OTHER}]
    grants = [{"to": name, "purposes": [name]} for name in (TIMED, OTHER)]
    with simulation(table, purposes=names, processors=names, grants=grants, models=[]) as session:
        client, sites = session.client, session.client.population.sites
        groups = {name: [subject for subject in sites if sites[subject] == name] for name in (TIMED, OTHER)}
        for grant in client.folder.scenario.all_grants():
            client.enrol(groups[grant.to], grant.purposes)
            client.grant(grant)
            client.create_model(_model(grant.to, grant.to))
        client.settle()
        requests = _Unrelated(client, groups, seconds)
        requests.alone()
        frozen, alone, busy = by_turns(
            [requests.beside_frozen, requests.alone, requests.beside_training], turns
        )
    for trouble, mean in (("a frozen processor", frozen), ("a training", busy)):
        yield Measurement(f"A request beside {trouble}", mean, "s", "alone", alone, 1 / MOST_SLOWER)
    yield Measurement("That training, with its seal", statistics.median(requests.trainings), "s")


def crowd_figures(
    table: Table, *, models: int = 50, processors: int = 10, clients: int = 200
) -> Iterator[Measurement]:
    """Every subject is in every model. Each client has its own connection, and repeats no failed call."""
    sites = [f"site-{number}" for number in range(processors)]
    # One site has all the subjects, and trains with each holder in turn.
    training = {"sites": sites[:1], "masked": False}
    plans = [{"name": f"model {n}", "holder": sites[n % processors], **training} for n in range(models)]
    few = table.taken(list(range(min(10 * clients, len(table.records)))))
    with simulation(few, processors=[{"name": site} for site in sites], models=plans) as session:
        client, folder = session.client, session.client.folder
        actions.set_up(session)
        made, began = [signed_request(client, subject) for subject in session.draw(clients)], time.time()
        credential = Credential.load(folder.harness / Role.SUBJECT)
        connect = partial(SubjectClient, folder.directory, credential, lambda: 0)
        with ThreadPoolExecutor(clients) as pool:
            waits = list(pool.map(partial(_wait_for_certificate, connect, Barrier(clients), models), made))
        calls = [call for call in RunLog(folder.path).of("call") if call["time"] > began]
        memory = largest_service(client, f"Largest service, {models} models")
    setting = f"{clients} clients, {models} models at {processors} processors"
    failed = waits.count(None) + sum(call["outcome"] != "OK" or call["seconds"] >= TIMEOUT for call in calls)
    yield Measurement(f"Timed out or failed, {setting}", failed, "in all", most=0)
    yield Measurement(f"The longest wait, {setting}", max(filter(None, waits), default=PATIENCE_SECONDS), "s")
    yield memory


def _wait_for_certificate(
    connect: Callable[[], SubjectClient], ready: Barrier, models: int, made: Submission
) -> float | None:
    """The seconds that it took. `None` if a call failed, or no certificate verified so many models."""
    with connect() as subject:
        ready.wait()
        began = time.perf_counter()
        try:
            request = subject.ask(lambda s: s.RequestErasure, made)
            while request.state == RequestState.WAITING and time.perf_counter() < began + PATIENCE_SECONDS:
                request = subject.ask(
                    lambda s: s.GetRequest, RequestId(request_id=request.request_id, wait=True)
                )
        except ExpungeError:
            return None
        verified = sum(finding.verdict == Verdict.VERIFIED for finding in request.findings)
        return time.perf_counter() - began if request.certificate and verified == models else None


def _model(purpose: str, name: str, kind: str = "exact") -> ModelPlan:
    return ModelPlan(name=name, kind=kind, purpose=purpose, holder=purpose, sites=(purpose,))
