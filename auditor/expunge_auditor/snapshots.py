"""What the auditor keeps of a model, and what a holder shows of it."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from expunge.arrays import Floats
from expunge.evidence.commitments import commit_state
from expunge.models.kind import State
from expunge.models.predictor import Predictor
from expunge.protocol import wire
from expunge.v1 import Signed, Version, data_pb2

# The names under which a snapshot's values, probes and updates are stored.
_STORED = ("audit.values", "audit.probes", "audit.steps")


@dataclass
class Snapshot:
    """A model as the auditor last verified it, or as a change must leave it."""

    state: State
    values: Floats = field(default_factory=lambda: np.zeros(0))
    """Under Q1 an approximate model's weights, and under Q2 the probes' scores."""
    probes: Floats = field(default_factory=lambda: np.zeros(0))
    """Under Q2, φ of each probe."""
    updates: Floats = field(default_factory=lambda: np.zeros(0))
    """In the snapshot that a change must lead to, the size of each subject's share of the values' change."""
    predictor: Future[Predictor] | None = None
    """Under Q1, the predictor that follows from exact sums. It is never stored."""

    def flatten(self) -> State:
        """Everything that is stored, as one state."""
        own = dict(zip(_STORED, (self.values, self.probes, self.updates), strict=True))
        return State(self.state.classes, self.state.arrays | own)

    @classmethod
    def parse(cls, blob: bytes) -> "Snapshot":
        """The reverse of `flatten`, from its serialised form."""
        flat = wire.unpack_state(data_pb2.State.FromString(blob))
        arrays = dict(flat.arrays)
        values, probes, updates = map(arrays.pop, _STORED)
        return cls(State(flat.classes, arrays), values, probes, updates)


@dataclass(frozen=True)
class ShownVersion:
    """A holder's answer to `Show`, whose signature has been checked."""

    signed: Signed
    version: Version
    salt: bytes
    state: State
    """The state that the version commits to. It is empty if the auditor did not ask for it."""

    def commits_to(self, state: State) -> bool:
        return self.version.commitment == commit_state(self.salt, state)
