"""What the auditor keeps of a model, and what a holder shows of it."""

from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np

from expunge.arrays import Floats
from expunge.evidence.commitments import commit_state
from expunge.evidence.signing import peek
from expunge.models.kind import State
from expunge.models.predictor import Erasure, Release
from expunge.protocol import wire
from expunge.v1 import Drawn, Signed, Version, data_pb2

# The names under which a snapshot's arrays other than its state's are stored.
_STORED = ("audit.values", "audit.probes", "audit.steps", "audit.draws", "audit.slow")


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
    draws: Floats = field(default_factory=lambda: np.zeros(0))
    """The random numbers of the release. A version without any is served exactly."""
    slow: Floats = field(default_factory=lambda: np.zeros(0))
    """The part of the draws that the next version's are correlated with, where it is known."""
    erasure: Erasure | None = field(default=None, kw_only=True, repr=False)
    """The erasure that leads to it, until work on its release has begun. It is never stored."""
    commitments: dict[bytes, Future[bytes]] = field(default_factory=dict, init=False)
    """The state's hash, by a salt that the holder is likely to take. It is never stored."""
    release: Future[Release] | None = field(default=None, init=False)
    """Under Q1, the release that follows from the state and the draws. It is never stored."""

    def flatten(self) -> State:
        """Everything that is stored, as one state."""
        own = dict(zip(_STORED, (self.values, self.probes, self.updates, self.draws, self.slow), strict=True))
        return State(self.state.classes, self.state.arrays | own)

    @classmethod
    def parse(cls, blob: bytes) -> "Snapshot":
        """The reverse of `flatten`, from its serialised form."""
        flat = wire.unpack_state(data_pb2.State.FromString(blob))
        arrays = dict(flat.arrays)
        own = [arrays.pop(name, np.zeros(0)) for name in _STORED]
        return cls(State(flat.classes, arrays), *own)


@dataclass(frozen=True)
class ShownVersion:
    """A holder's answer to `Show`, whose signature has been checked."""

    signed: Signed
    version: Version
    salt: bytes
    state: State
    """The state that the version commits to. It is empty if the auditor did not ask for it."""
    draws: Floats
    """Those that the version names, which the auditor itself once gave. Empty if it names none."""

    def drawn_for(self, change_id: str) -> bool:
        """Whether the draws were given for this order."""
        return bool(self.draws.size) and peek(self.version.drawn, Drawn).change_id == change_id

    def as_drawn(self, expected: Snapshot, change_id: str | None) -> Snapshot:
        """The expected snapshot with these draws, if they were given for this change and since forgotten."""
        if change_id and self.drawn_for(change_id) and not np.array_equal(self.draws, expected.draws):
            return replace(expected, draws=self.draws, slow=np.zeros(0))
        return expected

    def commits_to_snapshot(self, kept: Snapshot) -> bool:
        """As `commits_to` for its state, whose hash may have been worked out already."""
        known = kept.commitments.get(self.salt)
        return self.version.commitment == known.result() if known else self.commits_to(kept.state)

    def commits_to(self, state: State) -> bool:
        return self.version.commitment == commit_state(self.salt, state)
