"""The given arrays of a model's training, which the controller keeps only until the model is sealed.

Beside the operator's arrays lies the secret seed of the model's offsets, if it has any. The lead must not
choose those: it could hide a second copy of someone's record in them.
"""

import secrets
from collections.abc import Sequence

import numpy as np

from expunge.arrays import Arrays
from expunge.models.capabilities import given_for
from expunge.models.kind import OFFSET, Kind
from expunge.models.text_noise import given_offsets, needs_offsets
from expunge.noise import Keyed
from expunge.protocol import wire
from expunge.v1 import State
from expunge_controller.config import ControllerConfig
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty

# The number of subjects is that at the order, so that every attempt and the seal draw the same offsets.
_SEED, _SUBJECTS = OFFSET + "seed", OFFSET + "subjects"


def to_store(config: ControllerConfig, kind: Kind, given: Arrays, subjects: int) -> bytes:
    """What to keep for a new model, which may be nothing. Raises `InputError` if it would expose text."""
    if needs_offsets(kind, config.text_features):
        seed = np.array(list(secrets.token_bytes(32)), np.float64)
        given = given | {_SEED: seed, _SUBJECTS: np.array(float(subjects))}
    return State(arrays=wire.pack_arrays(given)).SerializeToString()


def without_offsets(party: ControllerParty, model: TrackedModel) -> Arrays:
    """The arrays that the operator gave, and those that follow from the layout."""
    stored = {name: array for name, array in _stored(party, model).items() if not name.startswith(OFFSET)}
    return given_for(wire.unpack_kind(model.spec), party.config.layout) | stored


def offsets(party: ControllerParty, model: TrackedModel, classes: Sequence[str]) -> Arrays:
    """The model's offsets as given arrays. They are the same for the training and for the seal."""
    if _SEED not in (stored := _stored(party, model)):
        return {}
    kind, source = wire.unpack_kind(model.spec), Keyed(stored[_SEED].astype(np.uint8).tobytes())
    return given_offsets(kind, party.config.text_features, classes, source, float(stored[_SUBJECTS]))


def _stored(party: ControllerParty, model: TrackedModel) -> Arrays:
    with party.store.transaction() as tx:
        stored = State.FromString(tx.get_blob(model.row.given) if model.row.given else b"")
    return wire.unpack_arrays(stored.arrays)
