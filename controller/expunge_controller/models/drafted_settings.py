"""The settings that the controller drafts from the subjects, where a model's order leaves them out."""

import math

import numpy as np

from expunge import limits
from expunge.features.layout import Shape
from expunge.models.capabilities import Penalised, guarantee_of
from expunge.models.kind import Guarantee
from expunge.models.releases import AddsNoise, ScalesToLabels
from expunge.protocol import wire
from expunge.v1 import DraftedSettings, EscrowOrder, ModelSpec, SettingsRequest
from expunge_controller.config import ControllerConfig
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, escrow_keys, sources
from expunge_controller.subjects.eligibility import trainable
from expunge_controller.tables import SubjectRow

# Pseudonyms are random, so the first of them are a fair sample.
_SAMPLE = limits.ESCROW_SUBJECTS
_PENALTY = "l2"
# Fewer dense features than this are some columns of a table, and no picture.
_LEAST_FEATURES = 64
_PER_FEATURE, _MOST = 40, 128


def left_out(spec: ModelSpec) -> frozenset[str]:
    """The names of the settings that are to be drafted for this order."""
    kind = wire.unpack_kind(spec)
    wanted = set(kind.drafted if isinstance(kind, ScalesToLabels) and kind.noise else ())
    additive = isinstance(kind, Penalised) and isinstance(kind, AddsNoise) and kind.noise > 0
    if additive and guarantee_of(kind, adopted=spec.adopted) == Guarantee.EXACT:
        wanted.add(_PENALTY)
    return frozenset(wanted.difference(spec.settings))


def draft(party: ControllerParty, spec: ModelSpec, subjects: int) -> dict[str, float]:
    """Those that the `subjects` who may be trained on allow. Raises `InputError` for an unusable label."""
    return _from_labels(party, spec) | penalty(party.config, spec, subjects)


def penalty(config: ControllerConfig, spec: ModelSpec, subjects: int) -> dict[str, float]:
    """λ for pictures or embeddings: the power of two nearest 40 × features / subjects, from 2 to 128.

    A query's noise is σ√(φᵀH⁻¹φ). With few subjects for so many features, a new query lies largely in
    directions that no record has, where H is λ alone, and with λ = 1 the noise would drown the answer.
    """
    dense = sum(block.size for block in config.blocks if block.shape is Shape.DENSE)
    dense -= int(config.text_features(config.layout).sum())
    if dense < _LEAST_FEATURES or not subjects or _PENALTY not in left_out(spec):
        return {}
    power = round(math.log2(_PER_FEATURE * dense / subjects))
    return {_PENALTY: min(2.0**power, _MOST)} if power > 0 else {}


def _from_labels(party: ControllerParty, spec: ModelSpec) -> dict[str, float]:
    """Each custodian drafts from its own labels. The largest value is taken, as it gives the most noise."""
    kind = wire.unpack_kind(spec)
    if not (isinstance(kind, ScalesToLabels) and (names := left_out(spec) & kind.drafted)):
        return {}
    absent = sources.missing(party, spec).pseudonyms if spec.replaces else set()
    query = trainable(spec, party.clock.now()).order_by(SubjectRow.pseudonym).limit(_SAMPLE)
    with party.store.transaction() as tx:
        parts = custody.leaves_by_site(tx, sample := set(tx.scalars(query)) - absent)
    batches = sources.openings(
        party, spec, sample - {leaf.pseudonym for own in parts.values() for leaf in own}
    )
    labels = np.array([opening.records.labels[0] for batch in batches for opening in batch], np.str_)
    drafts = [kind.settings_from(labels)]
    for site, leaves in parts.items():
        peer, asked = party.peers.processor(site), SettingsRequest(model=spec, parts=leaves)
        if wanted := sources.escrow_for(party, order := EscrowOrder(model=spec), site, leaves):
            asked.escrow.CopyFrom(escrow_keys.release(party, order, site, wanted))
        drafts.append(dict(peer.bulk(lambda stub: stub.DraftSettings, asked, DraftedSettings).settings))
    found = {name: [each[name] for each in drafts if name in each] for name in names}
    return {name: max(values) for name, values in found.items() if values}
