"""How often each cheat is caught, and that honest parties never are.

Every trial goes through the real services, with a subject drawn at random.
Cheats are tried on 60 of the iris records, and honest parties on the breast cancer records.
"""

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any, cast, get_args

from expunge.client.saved_answers import AnswerWithheld, shows_records
from expunge.data.bundled import bundled_table
from expunge.data.tables import Table
from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.models.capabilities import Drifts
from expunge.models.catalogue import kind_class
from expunge.models.kind import Kind
from expunge.models.summation.exact import Exact
from expunge.v1 import Order, Request
from expunge.vocabulary import Action, Audit, ModelState, Relation, RequestState, Role, Verdict
from expunge_auditor.service import Auditor
from expunge_controller.service import Controller
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim import harness
from expunge_sim.bench.leads import CURIOUS
from expunge_sim.cheats import CHEATS, OF_CORRECTIONS, OF_CUSTODY, OF_RETRAINING
from expunge_sim.cheats.processor import Dishonest
from expunge_sim.cheats.subject import FalseKit, submit_falsely
from expunge_sim.client import Client
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.scenario import Scenario
from expunge_sim.session import RunSession

CAUGHT, INCONCLUSIVE, CERTIFIED, REVOKED = "caught", "inconclusive", "certified", "revoked"

Setup = tuple[str, str]
"""A kind of model and an audit."""
SETUPS: tuple[Setup, ...] = tuple(product(("exact", "logistic"), map(str, Audit)))

_SUBJECTS: dict[str, FalseKit] = {f"{how}-records": how for how in get_args(FalseKit)}
# A curious lead cheats on no erasure, and has a benchmark of its own. No site here is a custodian, and
# no model is corrected or retrained.
_UNTRIED = (*CURIOUS, *OF_CORRECTIONS, *OF_CUSTODY, *OF_RETRAINING)
_CHEATS = [name for names in CHEATS.values() for name in names if name not in _UNTRIED]
EXPECTED = dict.fromkeys((*_CHEATS, *_SUBJECTS), CAUGHT)
# These pass every audit, and a customer's check shows them.
_TO_CUSTOMERS = {"two-faced", "lies-about-single-rows", "lies-about-calibration"}
EXPECTED |= dict.fromkeys(("rolls-back", *sorted(_TO_CUSTOMERS)), REVOKED)

# The cheats that show at the seal, and those that take a second processor.
_AT_THE_SEAL = {name for name, where in CHEATS[Role.PROCESSOR].items() if where == "training"}
_WITH_TWO_PROCESSORS = {"forges-answer", "stale-replica", "stops-early"}
# This breaks every later request of their run, so each trial needs a run to itself.
_LASTING = {"rewrites-log"}
# These show in the audit of one order, which can be undone and tried again.
_IN_THE_AUDIT = CHEATS[Role.PROCESSOR].keys() - _AT_THE_SEAL - _TO_CUSTOMERS
_IN_THE_AUDIT -= {"rolls-back", "serves-retired", "stale-replica", "ignores-drift"}
# Other kinds have no drift to ignore, or a calibration that no erasure changes.
_ONLY_FOR: dict[str, type] = {
    "ignores-drift": Drifts,
    "keeps-calibration": Exact,
    "lies-about-calibration": Exact,
}
_TRIALS_A_MODEL = 20
_MODELS_A_RUN = 8
_SUBJECTS_A_RUN = 60


@cache
def _data(name: str) -> tuple[Table, Schema]:
    table = bundled_table(name)
    # These records are public, so a private kind may use a schema that is drafted from them.
    return table, table.draft().schema.model_copy(update={"drafted_from_subjects": False})


def setups_for(kinds: tuple[str, ...]) -> tuple[Setup, ...]:
    """Each of these kinds with each audit that it supports."""
    return tuple((kind, audit) for kind in kinds for audit in kind_class(kind).audits)


def try_cheat(
    cheat: str, trials: int, seed: int, setups: tuple[Setup, ...] = SETUPS
) -> dict[Setup, Counter[str]]:
    """What came of each trial, for each setup that the cheat applies to."""
    tallies: defaultdict[Setup, Counter[str]] = defaultdict(Counter)
    each = _TRIALS_A_MODEL if cheat in _IN_THE_AUDIT else 1
    suited = _ONLY_FOR.get(cheat, Kind)
    pending = [setup for setup in setups if issubclass(kind_class(setup[0]), suited)] * math.ceil(
        trials / each
    )
    # False records harm no model, so they share one of each setup. Their subjects do leave it.
    size = 1 if cheat in _LASTING else _TRIALS_A_MODEL if cheat in _SUBJECTS else _MODELS_A_RUN
    for start in range(0, len(pending), size):
        batch = pending[start : start + size]
        names = [
            f"p{setups.index(setup) if cheat in _SUBJECTS else place}" for place, setup in enumerate(batch)
        ]
        plan = _cheating(cheat, sorted(set(names)))
        with _run(plan, seed + start, "iris", limit=_SUBJECTS_A_RUN) as session:
            for setup, purpose in zip(batch, names, strict=True):
                count = min(each, trials - tallies[setup].total())
                tallies[setup].update(_trials(session, cheat, setup, purpose, count))
    return dict(tallies)


def try_honest(erasures: int, seed: int, setups: tuple[Setup, ...] = SETUPS) -> dict[Setup, Counter[str]]:
    """The verdicts on erasures made one to nine at a time. A model that retires is trained afresh."""
    tallies: dict[Setup, Counter[str]] = {setup: Counter() for setup in setups}
    while left := erasures - tallies[setups[0]].total():
        with _run({"processors": [{"name": "holder"}]}, seed + left, "breast-cancer") as session:
            client, live = session.client, dict[Setup, str]()
            waiting, staying = session.draw(min(left, 250)), set(client.population.members)
            while waiting:
                if retired := [setup for setup in setups if setup not in live]:
                    with _records_held(client, staying):
                        live |= {
                            each: _train(client, each, f"{each[0]} {each[1]} {len(waiting)}")
                            for each in retired
                        }
                group = [waiting.pop() for _ in range(min(len(waiting), int(session.rng.integers(1, 10))))]
                staying.difference_update(group)
                for setup, verdict in _erase_honestly(client, group, dict(live)):
                    tallies[setup][verdict] += 1
                    if verdict in (Verdict.RETIRED, Verdict.FAILED) and setup in live:
                        client.change_model(live.pop(setup), "retire")
    return tallies


def _erase_honestly(
    client: Client, subjects: list[str], models: dict[Setup, str]
) -> Iterator[tuple[Setup, str]]:
    ids = [client.request_erasure(subject).request_id for subject in subjects]
    client.settle()
    for request_id in ids:
        found = {finding.model: finding.verdict for finding in client.request(request_id).findings}
        yield from ((setup, found.get(name, Verdict.FAILED)) for setup, name in models.items())


def _cheating(cheat: str, purposes: list[str]) -> dict[str, Any]:
    holder, middle = {"name": "holder"}, {"name": "middle"}
    plan: dict[str, Any] = {"purposes": [{"name": name} for name in purposes], "processors": [holder]}
    if cheat in _WITH_TWO_PROCESSORS:
        plan["processors"] = [middle, holder]
        plan["grants"] = [{"to": "middle", "sub_processors": ["holder"]}, {"from": "middle", "to": "holder"}]
    if cheat in CHEATS[Role.PROCESSOR]:
        (middle if cheat == "forges-answer" else holder)["cheat"] = cheat
    roles = (Role.CONTROLLER, Role.AUDITOR)
    return plan | {role: {"name": role, "cheat": cheat} for role in roles if cheat in CHEATS[role]}


@contextmanager
def _run(plan: dict[str, Any], seed: int, name: str, limit: int | None = None) -> Iterator[RunSession]:
    table, schema = _data(name)
    plan |= {"data": {"bundled": name, "holdout": 0, "limit": limit}, "schema": schema, "seed": seed}
    plan |= {"models": [], "keep_records": True, "recheck_seconds": 86_400}
    with harness.temporary(Scenario.parse(plan, "the benchmark"), table, ThreadFleet) as session:
        session.client.population.sites.clear()
        actions.set_up(session)
        yield session


@contextmanager
def _records_held(client: Client, subjects: Collection[str], *purposes: str) -> Iterator[None]:
    """The records are deleted afterwards, so that a model past its drift budget cannot be retrained."""
    client.consent(sorted(subjects), purposes)
    yield
    client.delete_records()


def _train(client: Client, setup: Setup, name: str, **more: Any) -> str:
    sites = [plan.name for plan in client.folder.scenario.processors]
    plan = {"name": name, "kind": setup[0], "audit": setup[1], "holder": "holder", "sites": sites}
    client.create_model(ModelPlan.model_validate(plan | more))
    client.settle()
    return name


def _trials(session: RunSession, cheat: str, setup: Setup, purpose: str, count: int) -> list[str]:
    """Trials on one new model. The last is a whole request, from the subject to the certificate."""
    client, model = session.client, purpose
    budgets = {"drift_budget": 1e-9 if cheat == "ignores-drift" else 1e9, "move_budget": 1e9}
    settings = {name: value for name, value in budgets.items() if hasattr(kind_class(setup[0]), name)}
    if cheat == "stale-replica":
        source = _train(
            client, setup, "source of " + model, purpose=purpose, settings=settings, holder="middle"
        )
        client.create_model(ModelPlan(name=model, source=source, relation=Relation.REPLICA, holder="holder"))
        client.settle()
    elif cheat == "ignores-drift":
        with _records_held(client, client.population.members, purpose):
            _train(client, setup, model, purpose=purpose, settings=settings)
    else:
        # Sites that mask would refuse a lead that leaves one of them out, and the seal would not be tried.
        _train(client, setup, model, purpose=purpose, settings=settings, masked=cheat != "stops-early")
    if (made := client.model(model)).state != ModelState.SERVING:
        if cheat not in _AT_THE_SEAL or "the seal is refused" not in made.reason:
            raise RuntimeError(f"{cheat} could not be tried on {setup}: {made.reason or made.failure}")
        return [CAUGHT]
    outcomes: list[str] = []
    for subject in session.rng.choice(client.population.members, count - 1, replace=False).tolist():
        if (verdict := verdict_on_erasing(client, model, subject)) != Verdict.FAILED:
            missed = INCONCLUSIVE if verdict == Verdict.INCONCLUSIVE else CERTIFIED
            # The auditor has moved on, so this model is used up and the rest count as missed too.
            return outcomes + [missed] * (count - len(outcomes))
        outcomes.append(CAUGHT)
    return [*outcomes, _whole_request(session, cheat, purpose)]


def _whole_request(session: RunSession, cheat: str, purpose: str) -> str:
    client, model = session.client, purpose
    if cheat == "serves-retired":
        client.change_model(model, "retire")
    if cheat == "rewrites-log":
        client.erase(session.draw(1)[0], purposes=[purpose])
    request = _request(session, cheat, purpose)
    # The anchor's noise can hide the first small steps, and until drift shows there is nothing to ignore.
    while cheat == "ignores-drift" and request.state == RequestState.ERASED and not client.model(model).drift:
        request = _request(session, cheat, purpose)
    if request.state != RequestState.ERASED or request.bad_records:
        return CAUGHT
    verdicts = {finding.model: finding.verdict for finding in request.findings}
    if verdicts[model] == Verdict.INCONCLUSIVE:
        return INCONCLUSIVE
    client.recheck()
    if cheat in _TO_CUSTOMERS:
        _ask_and_dispute(session, model)
    client.settle()
    return CERTIFIED if client.request(request.request_id).state == RequestState.ERASED else REVOKED


def _ask_and_dispute(session: RunSession, model: str) -> None:
    """A customer asks once, about one record, and disputes without showing it."""
    encoded = session.client.population.encoded
    try:
        session.client.predict(model, encoded[session.rng.integers(len(encoded), size=1)])
    except AnswerWithheld as withheld:
        if not shows_records(withheld.answer.evidence):
            session.client.as_customer.dispute(withheld.answer)


def _request(session: RunSession, cheat: str, purpose: str) -> Request:
    client, [subject] = session.client, session.draw(1)
    if cheat not in _SUBJECTS:
        return client.erase(subject, purposes=[purpose])
    request_id = submit_falsely(client, subject, _SUBJECTS[cheat]).request_id
    client.settle()
    return client.request(request_id)


def verdict_on_erasing(client: Client, name: str, subject: str) -> str:
    """Have the real holder and auditor erase a subject, then put both back for the next trial."""
    servicers = {party: server.servicer for party, server in cast(ThreadFleet, client.fleet).servers.items()}
    controller, auditor = cast(Controller, servicers["controller"]), cast(Auditor, servicers["auditor"])
    model, kit = controller.engine.lineage.get(name), client.folder.kit(subject)
    if not (opening := kit and client.kits.opening(kit)):
        raise InputError(f"subject {subject} has no records")
    holder, sealed = servicers[model.spec.holder], auditor.registry.get(name)
    order = Order(change_id=secrets.token_hex(16), action=Action.ERASE, pseudonyms=[opening.pseudonym])
    if isinstance(holder, Dishonest):
        holder.overlay.forged[name] = None
    envelope = controller.party.encrypt_to_auditor(opening, order.change_id)
    outcome = controller.engine.orders.carry_out(model, order, [envelope])
    if isinstance(holder, Dishonest):
        holder.overlay.undo(name)
    if outcome.version == 0:
        auditor.registry.save(sealed)
    return outcome.findings[0].verdict
