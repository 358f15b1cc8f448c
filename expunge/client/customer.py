"""A customer's calls: asking a served model, checking its answers, and disputing a false one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.client import saved_answers
from expunge.client.answer_checks import CHECK_SHARE, Checked, ModelChecks
from expunge.client.connection import Connection
from expunge.client.saved_answers import AnswerWithheld, read_answer, save_answer, shows_records
from expunge.client.terms import Terms
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.calibration import Scored
from expunge.runtime.config import Directory
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import LONG_TIMEOUT, prediction_batches
from expunge.v1 import Ruling, SavedAnswer
from expunge.vocabulary import Role

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Answers(Scored):
    """A model's `classes`, `scores` and `probabilities`, and how far the least checked row was checked."""

    checked: Checked
    kept: tuple[SavedAnswer, ...] = ()
    """If asked for, each call's signed answer with its records."""
    generation: int | None = None
    """Of the model that gave a checked answer. Its kind and schema change only with this."""


class CustomerClient(Connection):
    """Asks the processor that holds a model for its scores, and has the auditor check them."""

    role = Role.CUSTOMER

    def __init__(
        self, directory: Directory, credential: Credential, retry_seconds: Callable[[], float] = lambda: 15
    ) -> None:
        super().__init__(directory, credential, retry_seconds)
        self.check_share = CHECK_SHARE
        """The chance that an answer is checked when no check is due."""
        self.answers_folder: Path | None = None
        """Where a withheld answer is saved. Without one, only the error has it."""
        self._checks: dict[str, ModelChecks] = {}

    @classmethod
    def from_keys(cls, folder: Path | str) -> Self:
        client = super().from_keys(folder)
        client.answers_folder = Path(folder, saved_answers.FOLDER)
        return client

    def predict(
        self,
        holder: str,
        model: str,
        encoded: "Encoded | pd.DataFrame",
        *,
        terms: Terms | None = None,
        check: bool = True,
    ) -> tuple[tuple[str, ...], Floats]:
        """The model's classes, and a score for each row and class.

        The rows come from `Schema.encode`, or are a data frame, which needs the controller's `terms`.
        Raises `AnswerWithheld` for an answer that fails its check, and `CannotCheck` if none can be made.
        """
        answers = self.answers(holder, model, encoded, terms=terms, check=check)
        return answers.classes, answers.scores

    def answers(
        self,
        holder: str,
        model: str,
        encoded: "Encoded | pd.DataFrame",
        *,
        terms: Terms | None = None,
        check: bool = True,
        keep: bool = False,
    ) -> Answers:
        """As `predict`, and says how far it checked. With `keep`, it also gives what a dispute would take.

        Given `terms`, it raises `InputError` if the model is served under another schema than theirs.
        """
        schema = terms.schema.digest if terms else ""
        if keep and not check:
            raise InputError("an unchecked answer has no signature, so there is nothing to keep")
        if not isinstance(encoded, np.ndarray):
            if terms is None:
                raise InputError('a data frame needs the schema: pass terms=read_terms("scenario.toml")')
            encoded = terms.encode(encoded)
        if not check:
            given = self.retry(lambda: self.peers.predict(holder, model, encoded, schema=schema))
            return Answers(given.classes, given.scores, given.calibration, Checked.NOTHING)
        try:
            return self._checked_answers(holder, model, encoded, keep, schema)
        except AnswerWithheld as withheld:
            self._save(withheld)
            raise

    def dispute(self, answer: SavedAnswer | Path | str, *, show_records: bool = False) -> Ruling:
        """Hand an answer, or its file, to the auditor. Raises `BAD_PROOF` unless that finds it false."""
        evidence = (answer if isinstance(answer, SavedAnswer) else read_answer(Path(answer))).evidence
        if shows_records(evidence) and not show_records:
            raise InputError(
                "to dispute this answer, the auditor must see the records that it is about; "
                "`--show-records`, or `show_records=True` in Python, sends them"
            )
        return self.retry(lambda: self.peers.auditor.call(lambda s: s.Dispute, evidence, LONG_TIMEOUT))

    def _checked_answers(self, holder: str, model: str, encoded: Encoded, keep: bool, schema: str) -> Answers:
        if not (checks := self._checks.get(model)):
            checks = self._checks[model] = self.retry(lambda: ModelChecks(self, model))
        if holder != checks.served.holder:
            message = f"{model} is held by {checks.served.holder}, not by {holder[:64]!r}"
            raise ExpungeError(Reason.NOT_FOUND, message)
        batches = prediction_batches(encoded.astype(np.int16, copy=False))
        # What is kept shows its blinds, so a check must spend them.
        share = 1 if keep else self.check_share
        signed, levels = zip(
            *(self.retry(partial(checks.ask, b, share, schema)) for b in batches), strict=True
        )
        if any(answer.classes != signed[0].classes for answer in signed):
            raise ExpungeError(Reason.UNAVAILABLE, f"the classes of {model} changed while it was answering")
        generation, *others = {answer.rows.request.checking.generation for answer in signed}
        if others:
            raise ExpungeError(Reason.UNAVAILABLE, f"{model} was retrained while it was answering")
        return Answers(
            signed[0].classes,
            np.concatenate([answer.rows.scores for answer in signed]),
            signed[-1].calibration,
            Checked.SIGNATURE if Checked.SIGNATURE in levels else Checked.SCORES,
            tuple(checks.saved(answer.with_records()) for answer in signed) if keep else (),
            generation,
        )

    def _save(self, withheld: AnswerWithheld) -> None:
        if self.answers_folder is None:
            return
        try:
            withheld.path = save_answer(withheld.answer, self.answers_folder)
            withheld.message += f". It is saved as {withheld.path}"
        except OSError as error:
            withheld.message += f". It could not be saved in {self.answers_folder}: {error.strerror}"
