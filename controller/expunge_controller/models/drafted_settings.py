"""The settings that the controller drafts from the labels, where a model's order leaves them out."""

import numpy as np

from expunge.models.releases import ScalesToLabels
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.v1 import ModelSpec
from expunge_controller.models import cohorts
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.eligibility import trainable
from expunge_controller.tables import SubjectRow

# Pseudonyms are random, so the first of them are a fair sample.
_SAMPLE = 20_000


def left_out(spec: ModelSpec) -> frozenset[str]:
    """The names of the settings that are to be drafted for this order."""
    kind = wire.unpack_kind(spec)
    wanted = kind.drafted if isinstance(kind, ScalesToLabels) and kind.noise else frozenset()
    return wanted.difference(spec.settings)


def draft(party: ControllerParty, tx: Transaction, spec: ModelSpec) -> dict[str, float]:
    """Those that the subjects who may be trained on allow. Raises `InputError` for an unusable label."""
    if not (isinstance(kind := wire.unpack_kind(spec), ScalesToLabels) and (names := left_out(spec))):
        return {}
    sample = list(
        tx.scalars(trainable(spec, party.clock.now()).order_by(SubjectRow.pseudonym).limit(_SAMPLE))
    )
    batches = cohorts.openings(party.store, sample) if sample else ()
    labels = np.array([opening.records.labels[0] for batch in batches for opening in batch], np.str_)
    return {name: value for name, value in kind.settings_from(labels).items() if name in names}
