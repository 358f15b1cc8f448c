"""One version of a model, and the file that keeps it."""

import json
import os
import secrets
from dataclasses import dataclass, field, replace
from hashlib import sha256

import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict
from kinds import kind_of
from wire import to_array

from expunge.v1.data_pb2 import State
from expunge.v1.statements_pb2 import ModelSpec, Signed, Version


@dataclass(frozen=True)
class Model:
    """A change replaces it whole, so a refusal changes nothing."""

    spec: ModelSpec
    stage: str  # trained, serving or retired
    classes: list = field(default_factory=list)
    weights: np.ndarray | None = None
    weights_name: str = "head.weights"
    version: Signed | None = None
    answers: dict = field(default_factory=dict)  # Signed versions, by change id.
    # The rest is for trained models only.
    state: dict = field(default_factory=dict)
    salt: bytes = b""
    draws: np.ndarray | None = None
    drawn: Signed | None = None
    manifest: bytes = b""
    leaves: dict = field(default_factory=dict)
    erased: frozenset = frozenset()

    @property
    def number(self):
        return Version.FromString(self.version.payload).number

    def shown(self):
        hidden = kind_of(self.spec).parameters if self.spec.audit == "q2" else None
        arrays = {name: to_array(values) for name, values in self.state.items() if name != hidden}
        return State(classes=self.classes, arrays=arrays)

    def with_state(self, classes, state, draw, **changes):
        """`draw(count)` gives the auditor's draws."""
        kind, salt = kind_of(self.spec), secrets.token_bytes(32)
        draws = np.zeros(kind.draw_count(state))
        if self.spec.settings.get("noise") != 0:
            given = draw(len(draws))
            draws = np.frombuffer(given.values.data, "<f8")
            changes |= {"draws": draws, "drawn": given.statement}
        weights = kind.release(state, draws)
        return replace(self, classes=classes, state=state, weights=weights, salt=salt, **changes)


# How each type that JSON lacks is written, as {"type": its name, "$": this}, and read back.
CODECS = {
    "bytes": (bytes.hex, bytes.fromhex),
    "frozenset": (sorted, frozenset),
    "ndarray": (np.ndarray.tolist, np.array),
    "ModelSpec": (MessageToDict, lambda value: ParseDict(value, ModelSpec())),
    "Signed": (MessageToDict, lambda value: ParseDict(value, Signed())),
}


def encode(value):
    name = type(value).__name__
    return {"type": name, "$": CODECS[name][0](value)}


def decode(value):
    return CODECS[value["type"]][1](value["$"]) if isinstance(value.get("type"), str) else value


def save(folder, model):
    """Replace the model's file atomically, which also destroys the version before."""
    draft = folder / "draft"
    with draft.open("w", encoding="utf-8") as file:
        json.dump(vars(model), file, default=encode)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / f"{sha256(model.spec.name.encode()).hexdigest()}.v1.json")


def load_all(folder):
    texts = (path.read_text("utf-8") for path in folder.glob("*.v1.json"))
    models = (Model(**json.loads(text, object_hook=decode)) for text in texts)
    return {model.spec.name: model for model in models}
