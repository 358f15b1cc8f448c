"""The files in which a customer keeps signed answers, for a dispute."""

import secrets
from pathlib import Path

from google.protobuf import json_format

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.storage.files import replace_file
from expunge.v1 import Evidence, SavedAnswer

FOLDER = "answers"
FORMAT = 1
# The rows and the scores of one call, in base64.
_LARGEST = 4 * limits.MESSAGE_BYTES


class AnswerWithheld(ExpungeError):
    """An answer failed its check. `answer` is what a dispute takes, and `path` its file, if it has one."""

    def __init__(self, answer: SavedAnswer) -> None:
        text = f"{answer.holder}'s answer from {answer.model} is withheld: {answer.failure}"
        super().__init__(Reason.AUDIT_FAILED, text)
        self.answer = answer
        self.path: Path | None = None


def shows_records(evidence: Evidence) -> bool:
    """Whether the auditor could read the customer's records in it. The vectors a, b and q give them too."""
    return evidence.HasField("rows") or len(evidence.vectors) > 2


def save_answer(answer: SavedAnswer, folder: Path) -> Path:
    """Write a new file that only its owner can read, and return its path."""
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"answer-{secrets.token_hex(6)}.json"
    replace_file(path, json_format.MessageToJson(answer, preserving_proto_field_name=True) + "\n", 0o600)
    return path


def read_answer(path: Path) -> SavedAnswer:
    """Raises `InputError` unless the file is one that `save_answer` wrote."""
    with path.open("rb") as file:
        data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise InputError(f"{path} is too large to be a saved answer", Reason.TOO_LARGE)
    try:
        answer = json_format.Parse(data.decode("utf-8-sig"), SavedAnswer(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError):
        raise InputError(f"{path} is damaged, or is not a saved answer") from None
    if answer.format > FORMAT:
        raise InputError(f"{path} has format {answer.format}, which needs a later release of Expunge")
    if not (answer.format and answer.HasField("evidence")):
        raise InputError(f"{path} is not a saved answer")
    return answer
