"""One model under one seed: train it, erase subjects one by one, and set it beside retraining on the way.

Two kinds of model that never saw the erased are trained. The *retrained* model has the random numbers of the
one that is measured, so the two differ only by what is left of the erased. The attacker's *reference* has
others, since a model's seed and noise are secret.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from expunge.arrays import Floats
from expunge.attacks import separation
from expunge.attacks.target import Positions
from expunge.errors import InputError
from expunge.models import capabilities
from expunge.models.calibration import Scored
from expunge.models.kind import Rows
from expunge.models.measurement import Measurement, Task, measure, task_of
from expunge.models.predictor import Predictor
from expunge.noise import Seeded, drawing_from
from expunge_operator.inputs.population import Population
from expunge_sim.comparison.results import Result, Status
from expunge_sim.served import Ordered, Served

T = TypeVar("T")

# So many erasures before each measurement are timed, with the release that each would have.
TIMED = 3
_FIRST, _REFERENCE, _DRAWS = "first training", "reference", "draws"


def randomness(seed: int, purpose: str) -> AbstractContextManager[None]:
    """Inside it, all of Expunge's noise follows from the seed and the purpose."""
    return drawing_from(Seeded(int.from_bytes(f"{seed} {purpose}".encode())))


def erasable(population: Population, *, classes: bool) -> list[str]:
    """The members in the order of their erasure, which is random. With `classes`, one of each stays."""
    labels, first = population.table.labels, dict[str, str]()
    for subject in population.members if classes else ():
        for row in population.rows[subject]:
            first.setdefault(labels[row], subject)
    staying = set(first.values())
    return [subject for subject in reversed(population.members) if subject not in staying]


class Trial:
    """`template` has the model's name and the seed. `counts` are the numbers of erasures, rising."""

    def __init__(
        self, ordered: Ordered, population: Population, template: Result, counts: Sequence[int]
    ) -> None:
        self._ordered, self._population, self._template, self._counts = ordered, population, template, counts
        self._kind, self._task = ordered.kind, task_of(ordered.kind)
        self._labels = np.array(population.table.labels)
        self._held_out = self._rows(population.held_out)
        self._erased = erasable(population, classes=self._task is Task.CLASSIFICATION)[: counts[-1]]

    def results(self) -> Iterator[Result]:
        """One for each count. Raises whatever the kind raises for data that it cannot take."""
        # Threads that wait for each other count as CPU time: on a busy machine, many times the work's own.
        with threadpool_limits(1):
            reference = self._train(len(self._erased), _REFERENCE)
        # By now the kind has loaded its libraries, so that is not timed, and the limit reaches them too.
        with threadpool_limits(1):
            yield from self._measure(reference)

    def _measure(self, reference: Served) -> Iterator[Result]:
        kind, population = self._kind, self._population
        first, seconds = _timed(lambda: self._train(0, _FIRST))
        if kind.must_retire(first.state):
            raise InputError("the model would be retired as soon as it is trained")
        if len(self._erased) < self._counts[-1]:
            raise InputError(f"only {len(self._erased):,} subjects can be erased while every class keeps one")
        template = replace(
            self._template,
            guarantee=str(kind.guarantee),
            subjects=len(population.members),
            held_out=len(population.held_out),
            metric=kind.metric,
            quality_before=self._measured(self._release(first)).quality,
            train_seconds=seconds,
            state_bytes=sum(array.nbytes for array in first.state.arrays.values()),
        )
        model, done, times = first, 0, list[float]()
        for count in self._counts:
            if isinstance(kind, capabilities.Retrains):
                # Requests that wait together share one retraining, and each retraining has a new seed.
                purpose = f"training after {count}"
                model, seconds = _timed(partial(self._train, count, purpose))
                times = [seconds]
            else:
                purpose = _FIRST
                while done < count and not kind.must_retire(model.state):
                    timed = done >= count - TIMED
                    model, seconds = _timed(partial(self._forget, model, done, release=timed))
                    done, times = done + 1, [*times, *[seconds] * timed]
            result = replace(
                template, erasures=count, erase_seconds=float(np.median(times)) if times else None
            )
            if kind.must_retire(model.state):
                yield replace(result, status=Status.SPENT, spent_at=done or count, note=self._spent())
                continue
            retrained, seconds = _timed(partial(self._train, count, purpose))
            yield self._compared(replace(result, refit_seconds=seconds), first, model, retrained, reference)

    def _train(self, erased: int, purpose: str) -> Served:
        gone = set(self._erased[:erased])
        with randomness(self._template.seed, purpose):
            return self._ordered.train([each for each in self._population.members if each not in gone])

    def _forget(self, model: Served, place: int, *, release: bool) -> Served:
        rows = self._ordered.rows_of(self._erased[place])
        after = replace(model, state=capabilities.changed(self._kind, model.state, rows))
        if release and not self._kind.must_retire(after.state):
            self._release(after)
        return after

    def _release(self, model: Served) -> Predictor:
        """Every release of a trial has the same draws, so that two of them differ only as their states do."""
        with randomness(self._template.seed, _DRAWS):
            return model.release(model.draws())

    def _spent(self) -> str:
        cause = "drift budget spent" if isinstance(self._kind, capabilities.Drifts) else "cannot be served"
        return f"{cause}: the services retrain it if they can have the records, and retire it otherwise"

    def _compared(
        self, result: Result, first: Served, model: Served, retrained: Served, reference: Served
    ) -> Result:
        erased, kind = self._rows(self._erased[: result.erasures]), self._kind
        exact, exact_before, exact_retrained = map(_without_noise, (model, first, retrained))
        served, served_before, served_retrained = map(self._release, (model, first, retrained))
        found = self._measured(served)
        result = replace(
            result,
            quality=found.quality,
            quality_retrained=self._measured(served_retrained).quality,
            auc=found.auc,
            log_loss=found.log_loss,
            distance=self._distance(exact, exact_retrained, erased),
            distance_before=self._distance(exact_before, exact_retrained, erased),
            distance_held_out=self._distance(exact, exact_retrained, self._held_out),
            drift=kind.drift(model.state) if isinstance(kind, capabilities.Drifts) else None,
        )
        # A loss needs a class that the model knows, which someone who is held out may lack.
        known = self._task is not Task.CLASSIFICATION or np.isin(self._labels[self._held_out], exact.classes)
        if not (others := self._held_out[np.broadcast_to(known, self._held_out.shape)]).size:
            return result
        rows, member = np.append(erased, others), np.repeat([True, False], [len(erased), len(others)])
        subjects, usual = (
            np.array(self._population.table.subjects)[rows],
            self._losses(_without_noise(reference), rows),
        )
        attack, before, baseline = (
            separation("reference", usual - self._losses(each, rows), member, subjects)
            for each in (served, served_before, served_retrained)
        )
        pairs = attack.members * attack.others
        return replace(
            result,
            attack_auc=attack.auc.value,
            attack_auc_before=before.auc.value,
            attack_auc_retrained=baseline.auc.value,
            attack_chance=0.5,
            attack_chance_deviation=math.sqrt((attack.members + attack.others + 1) / (12 * pairs)),
        )

    def _rows(self, subjects: Sequence[str]) -> Positions:
        return np.array([row for subject in subjects for row in self._population.rows[subject]], np.int64)

    def _scored(self, predictor: Predictor, rows: Positions) -> Scored:
        return predictor.scored(self._population.encoded[rows])

    def _measured(self, predictor: Predictor) -> Measurement:
        scored, subjects = self._scored(predictor, self._held_out), len(self._population.held_out)
        return measure(self._kind, scored, self._labels[self._held_out], subjects)

    def _losses(self, predictor: Predictor, rows: Positions) -> Floats:
        targets = self._kind.targets(Rows(np.zeros((len(rows), 0)), self._labels[rows]), predictor.classes)
        return self._kind.loss(self._scored(predictor, rows).scores, targets)

    def _distance(self, first: Predictor, second: Predictor, rows: Positions) -> float:
        """The mean share of probability that differs, or for a regression, of the label's deviation."""
        one, other = (self._scored(each, rows) for each in (first, second))
        if one.probabilities is None or other.probabilities is None:
            return float(np.abs(one.scores - other.scores).mean() / (self._labels.astype(float).std() or 1.0))
        return float(np.abs(one.probabilities - other.probabilities).sum(axis=1).mean() / 2)


def _without_noise(model: Served) -> Predictor:
    return Predictor.of(model.kind, model.layout, model.state)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.process_time()
    return work(), time.process_time() - began
