"""The given arrays of a model's training, which the controller keeps only until the model is sealed.

Beside the operator's arrays lies the secret seed of the model's offsets, if it has any. The lead must not
choose those: it could hide a second copy of someone's record in them. Once a model with custodians is
trained, the same blob has its sites' closed rounds.
"""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Arrays
from expunge.features.layout import Layout
from expunge.models.capabilities import Retrains, given_for, layout_for
from expunge.models.kind import OFFSET, Kind
from expunge.models.offsets import all_offsets, offset_marks
from expunge.models.seeds import SEED, fresh_seed
from expunge.noise import Keyed
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.v1 import KeptForSeal
from expunge_controller.config import ControllerConfig
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.tables import ModelRow

# The number of subjects is that at the order, so that every attempt and the seal draw the same offsets.
_SEED, _SUBJECTS = OFFSET + "seed", OFFSET + "subjects"


def to_store(config: ControllerConfig, kind: Kind, given: Arrays, subjects: int) -> bytes:
    """What to keep for a new model, which may be nothing. Raises `InputError` if it would expose text."""
    layout = layout_for(kind, config.layout)
    if offset_marks(kind, layout, config.text_features(layout)):
        seed = np.array(list(secrets.token_bytes(32)), np.float64)
        given = given | {_SEED: seed, _SUBJECTS: np.array(float(subjects))}
    if isinstance(kind, Retrains):
        # Two versions with one seed would differ only by who has left.
        given = given | {SEED: fresh_seed()}
    return KeptForSeal(given=wire.pack_arrays(given)).SerializeToString()


def without_offsets(party: ControllerParty, model: TrackedModel) -> Arrays:
    """The arrays that the operator gave, and those that follow from the layout."""
    stored = {name: array for name, array in _stored(party, model).items() if not name.startswith(OFFSET)}
    return given_for(wire.unpack_kind(model.spec), wire.unpack_layout(model.spec.layout)) | stored


def with_marker(party: ControllerParty, model: TrackedModel) -> Arrays:
    """The same, for whoever adds up masked sums: a site adds any offsets, so this has only their size."""
    arrays = without_offsets(party, model)
    if offset_seed(party, model):
        arrays |= offset_marks(*_shape(party, model), offset_subjects(party, model))
    return arrays


def offsets(party: ControllerParty, model: TrackedModel, classes: Sequence[str]) -> Arrays:
    """The model's offsets as given arrays. They are the same for the training and for the seal."""
    if not (seed := offset_seed(party, model)):
        return {}
    return all_offsets(*_shape(party, model), classes, Keyed(seed), offset_subjects(party, model))


def offset_subjects(party: ControllerParty, model: TrackedModel) -> int:
    """The number of subjects that the model's offsets are sized for."""
    return int(_stored(party, model).get(_SUBJECTS, 0))


def offset_seed(party: ControllerParty, model: TrackedModel) -> bytes:
    """What the model's offsets are drawn from. It is empty if the model has none."""
    return _stored(party, model).get(_SEED, np.zeros(0)).astype(np.uint8).tobytes()


def keep_rounds(tx: Transaction, row: ModelRow, rounds: Mapping[str, bytes]) -> None:
    """Store each site's closed rounds beside the model's given arrays."""
    kept = KeptForSeal(given=_kept(tx, row).given, rounds=rounds)
    tx.drop_blobs(row.given)
    row.given = tx.put_blob(kept.SerializeToString())


def closed_rounds(party: ControllerParty, model: TrackedModel) -> dict[str, bytes]:
    """By site, what `keep_rounds` stored. It is empty unless the sites are to answer the model's seal."""
    with party.store.transaction() as tx:
        return dict(_kept(tx, model.row).rounds)


def _shape(party: ControllerParty, model: TrackedModel) -> tuple[Kind, Layout, NDArray[np.bool_]]:
    layout = wire.unpack_layout(model.spec.layout)
    return wire.unpack_kind(model.spec), layout, party.config.text_features(layout)


def _stored(party: ControllerParty, model: TrackedModel) -> Arrays:
    with party.store.transaction() as tx:
        return wire.unpack_arrays(_kept(tx, model.row).given)


def _kept(tx: Transaction, row: ModelRow) -> KeptForSeal:
    return KeptForSeal.FromString(tx.get_blob(row.given) if row.given else b"")
