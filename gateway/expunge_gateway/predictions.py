"""Predictions. Calls that arrive together share one checked call to the model's holder."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np

from expunge import limits
from expunge.arrays import Encoded
from expunge.client import AnswerWithheld, CannotCheck
from expunge.client.customer import Answers
from expunge.client.saved_answers import FOLDER, save_answer, shows_records
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge.v1 import Model, ModelSpec
from expunge.vocabulary import ModelState
from expunge_gateway.connections import Connections
from expunge_gateway.records import Value, encode_each
from expunge_gateway.refusals import Refusal, not_found, unavailable
from expunge_operator.folder import schemas

Json = dict[str, Any]
Records = Sequence[Mapping[str, Value]]

# For how long the controller's list of models is relied on: while all goes well, and for a call that fails.
LISTED_SECONDS, DOUBTED_SECONDS = 10.0, 0.25
# For how long to wait for the controller to list a model as the auditor has it, after a retraining.
CATCH_UP_SECONDS = 5.0


@dataclass(frozen=True)
class _Call:
    records: Records
    reply: asyncio.Future[Json]


class Predictions:
    """A withheld answer is saved under `folder`, once for each model, unless it would show records."""

    def __init__(self, connections: Connections, folder: Path) -> None:
        self._connections, self._folder = connections, folder
        self._waiting: dict[str, deque[_Call]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._models: dict[str, Model] = {}
        self._listed = -math.inf
        self._schemas: dict[str, tuple[str, Schema]] = {}
        self._saved: dict[str, Path] = {}

    def models(self, seconds: float = DOUBTED_SECONDS) -> Mapping[str, Model]:
        """By name, as the controller had them at most so long ago, or else when it last answered."""
        if time.monotonic() > self._listed + seconds:
            try:
                listed = self._connections.operator.register().models
                self._models = {model.spec.name: model for model in listed if not model.spec.replaces}
            except ExpungeError:
                if not self._models:
                    raise
            self._listed = time.monotonic()
        return self._models

    def schema_of(self, spec: ModelSpec) -> Schema:
        """The schema that a model's records are encoded with."""
        digest, known = spec.schema.digest, self._schemas.get(spec.name)
        if not known or known[0] != digest:
            known = digest, schemas.with_digest(self._connections.folder, digest)
            if digest not in ("", known[1].digest):
                raise unavailable(f"{spec.name} is served under a schema that the operator's folder lacks")
            self._schemas[spec.name] = known
        return known[1]

    async def predict(self, model: str, records: Records) -> Json:
        """The answer for these records. One call's bad record, or its way of writing, affects no other."""
        if model not in self._waiting:
            self._waiting[model] = deque()
            self._tasks.add(task := asyncio.create_task(self._answer_waiting(model)))
            task.add_done_callback(self._tasks.discard)
        self._waiting[model].append(call := _Call(records, asyncio.get_running_loop().create_future()))
        return await call.reply

    async def _answer_waiting(self, model: str) -> None:
        waiting = self._waiting[model]
        while waiting:
            calls, rows = list[_Call](), 0
            while waiting and rows < limits.PREDICTION_ROWS:
                calls.append(waiting.popleft())
                rows += len(calls[-1].records)
            try:
                outcomes = await asyncio.to_thread(self._answer, model, [call.records for call in calls])
            except Exception as error:
                outcomes = [error] * len(calls)
            for call, outcome in zip(calls, outcomes, strict=True):
                if call.reply.cancelled():
                    continue
                call.reply.set_exception(outcome) if isinstance(
                    outcome, Exception
                ) else call.reply.set_result(outcome)
        del self._waiting[model]

    def _answer(self, model: str, calls: Sequence[Records]) -> Sequence[Json | Exception]:
        """A retraining can change the kind and the schema, so an answer must be of the listed generation."""
        deadline, listed = time.monotonic() + CATCH_UP_SECONDS, self.models(LISTED_SECONDS).get(model)
        while time.monotonic() < deadline:
            try:
                outcomes = self._attempt(_serving(listed), calls)
            except ExpungeError as error:
                outcomes = [error] * len(calls)
            if outcomes is None:
                time.sleep(DOUBTED_SECONDS)
            elif not any(isinstance(each, Exception) for each in outcomes):
                return outcomes
            used, listed = listed, self.models().get(model)
            if outcomes is not None and _standing(used) == _standing(listed):
                return outcomes
        raise unavailable(f"{model} has just been retrained, and the controller does not list it so yet")

    def _attempt(self, spec: ModelSpec, calls: Sequence[Records]) -> list[Json | Exception] | None:
        """`None` if the model is of another generation than this."""
        schema, options = self.schema_of(spec), self._connections.folder.scenario.data.read
        found = encode_each(calls, schema, options)
        outcomes: list[Json | Exception] = [each if isinstance(each, Exception) else {} for each in found]
        encoded = {place: each for place, each in enumerate(found) if not isinstance(each, Exception)}
        if not encoded:
            return outcomes
        try:
            answers = self._checked(spec, np.vstack(list(encoded.values())))
        except InputError:
            # The records do not fit the model's present layout.
            return None
        if answers.generation != spec.generation:
            return None
        by_row: dict[str, list[Any]] = {
            "predictions": wire.described_kind(spec).predictions(answers.classes, answers.decision_scores),
            "scores": answers.scores.tolist(),
        }
        if (probabilities := answers.probabilities) is not None:
            by_row["probabilities"] = probabilities.tolist()
        start = 0
        for place, rows in encoded.items():
            own = {key: values[start : start + len(rows)] for key, values in by_row.items()}
            outcomes[place] = {
                "model": spec.name,
                "classes": answers.classes,
                **own,
                "checked": answers.checked,
            }
            start += len(rows)
        return outcomes

    def _checked(self, spec: ModelSpec, encoded: Encoded) -> Answers:
        try:
            return self._connections.customer.answers(spec.holder, spec.name, encoded)
        except AnswerWithheld as withheld:
            if spec.name not in self._saved and not shows_records(withheld.answer.evidence):
                self._saved[spec.name] = save_answer(withheld.answer, self._folder / FOLDER)
            path = self._saved.get(spec.name)
            where = (
                f". The gateway has saved a proof for `expunge dispute`, as {FOLDER}/{path.name}"
                if path
                else ""
            )
            raise Refusal(HTTPStatus.BAD_GATEWAY, withheld.reason, withheld.message + where) from None
        except CannotCheck as error:
            raise unavailable(f"the answer cannot be checked, so it is withheld: {error.why}") from None
        except ExpungeError as error:
            if error.reason is Reason.MODEL_RETIRED:
                raise Refusal(HTTPStatus.GONE, error.reason, error.message) from None
            raise


def _standing(model: Model | None) -> object:
    return model and (model.state, model.spec.generation)


def _serving(model: Model | None) -> ModelSpec:
    if model is None:
        raise not_found("there is no such model; GET /v1/models lists them")
    if model.state in (ModelState.RETIRING, ModelState.RETIRED):
        raise Refusal(HTTPStatus.GONE, Reason.MODEL_RETIRED, f"{model.spec.name} is {model.state}")
    if model.state != ModelState.SERVING:
        raise Refusal(HTTPStatus.CONFLICT, Reason.WRONG_STATE, f"{model.spec.name} is not served yet")
    return model.spec
