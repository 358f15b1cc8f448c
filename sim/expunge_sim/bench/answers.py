"""That a customer's check never accuses an honest holder, and how much time it adds to a prediction."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Semaphore
from typing import Any

import numpy as np

from expunge import limits
from expunge.client import AnswerWithheld, CannotCheck, Checked
from expunge.client.answer_checks import CHECK_SHARE
from expunge.data.bundled import bundled_table
from expunge.models.catalogue import kind_class, setting_names
from expunge.vocabulary import Relation, RequestState
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.bench.audit import SETUPS, Setup
from expunge_sim.fleets.processes import Fleet
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.scenario import Scenario
from expunge_sim.session import RunSession

PASSED, SIGNED, FALSE_ALARM, UNCHECKED = "passed", "signature only", "false alarm", "could not be checked"

_DATA = "breast-cancer"
_ANSWERS_AN_ERASURE = 40
_ANSWERS_A_RUN = 200 * _ANSWERS_AN_ERASURE
_ROWS = (1, 1, 10, 100)
# For each figure of a `Timing`: whether to check, and the share of random checks.
_WAYS = ((False, 0.0), (True, 0.0), (True, CHECK_SHARE))


@dataclass(frozen=True)
class Timing:
    """The mean seconds of a prediction of so many rows."""

    rows: int
    unsigned: float
    """With `check=False`."""
    signed: float
    """With a signature that is verified, and no random checks."""
    checked: float
    """By default."""


def try_answers(count: int, seed: int, setups: tuple[Setup, ...] = SETUPS) -> dict[Setup, Counter[str]]:
    """What came of `count` answers for each setup, all checked, while another thread erases subjects.

    The answers come in turn from a trained model, its replica and its distilled student.
    """
    tallies: dict[Setup, Counter[str]] = {setup: Counter() for setup in setups}
    models = {setup: _models(setup) for setup in setups}
    while left := count - tallies[setups[0]].total():
        plans = [plan for plans in models.values() for plan in plans]
        with _run(plans, seed + left, ThreadFleet) as session, _erasing(session) as erase_one:
            session.client.as_customer.check_share = 1
            for made in range(min(left, max(_ANSWERS_A_RUN // len(setups), 1)) * len(setups)):
                if made % _ANSWERS_AN_ERASURE == 0:
                    erase_one.release()
                turn, setup = made // len(setups), setups[made % len(setups)]
                tallies[setup][_ask(session, models[setup][turn % 3]["name"], _ROWS[turn % len(_ROWS)])] += 1
    return tallies


def time_checks(count: int, seed: int) -> list[Timing]:
    """`count` predictions of each size from an exact model in its own process, in the three ways by turns."""
    with _run([{"name": "model"}], seed, Fleet) as session:
        client, timings = session.client, []
        for rows in (1, 100, limits.PREDICTION_ROWS):
            encoded = np.resize(client.population.encoded, (rows, client.folder.schema.layout.width))
            seconds = np.zeros(len(_WAYS))
            for _ in range(count):
                for way, (check, share) in enumerate(_WAYS):
                    client.as_customer.check_share = share
                    began = time.perf_counter()
                    client.predict("model", encoded, check=check)
                    seconds[way] += time.perf_counter() - began
            timings.append(Timing(rows, *(seconds / count).tolist()))
    return timings


def _models(setup: Setup) -> list[dict[str, Any]]:
    """Its budgets are lifted, so that it outlasts the erasures."""
    name, budgets = (
        " ".join(setup),
        {"drift_budget", "move_budget"} & set(setting_names(kind_class(setup[0]))),
    )
    trained = {"name": name, "kind": setup[0], "audit": setup[1], "settings": dict.fromkeys(budgets, 1e9)}
    derived = (Relation.REPLICA, Relation.DISTILLED)
    return [
        trained,
        *({"name": f"{name} {r}", "source": name, "relation": r, "holder": "holder"} for r in derived),
    ]


@contextmanager
def _run(models: list[dict[str, Any]], seed: int, fleet: type[Fleet]) -> Iterator[RunSession]:
    plan = {"data": {"bundled": _DATA, "holdout": 0}, "processors": [{"name": "holder"}], "models": models}
    scenario = Scenario.parse(plan | {"seed": seed}, "the benchmark")
    with harness.temporary(scenario, bundled_table(_DATA), fleet) as session:
        actions.set_up(session)
        yield session


@contextmanager
def _erasing(session: RunSession) -> Iterator[Semaphore]:
    """Erase one subject for each release of the semaphore. Raises `RuntimeError` if one is not certified."""
    wanted, ended = Semaphore(0), False

    def erase(subjects: list[str]) -> None:
        for subject in subjects:
            if wanted.acquire() and ended:
                return
            if (request := session.client.erase(subject)).state != RequestState.ERASED:
                raise RuntimeError(f"an honest erasure is {request.state}: {request.reason}")

    with ThreadPoolExecutor(1) as pool:
        erasures = pool.submit(erase, session.draw(_ANSWERS_A_RUN // _ANSWERS_AN_ERASURE))
        try:
            yield wanted
        finally:
            ended = True
            wanted.release()
        erasures.result()


def _ask(session: RunSession, model: str, rows: int) -> str:
    encoded = session.client.population.encoded
    try:
        chosen = encoded[session.rng.integers(len(encoded), size=rows)]
        checked = session.client.as_customer.answers("holder", model, chosen).checked
    except AnswerWithheld:
        return FALSE_ALARM
    except CannotCheck:
        return UNCHECKED
    return PASSED if checked is Checked.SCORES else SIGNED
