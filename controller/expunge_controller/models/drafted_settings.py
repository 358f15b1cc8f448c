"""The settings that the controller drafts from the labels, where a model's order leaves them out."""

import numpy as np

from expunge import limits
from expunge.models.releases import ScalesToLabels
from expunge.protocol import wire
from expunge.v1 import DraftedSettings, EscrowOrder, ModelSpec, SettingsRequest
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, escrow_keys, sources
from expunge_controller.subjects.eligibility import trainable
from expunge_controller.tables import SubjectRow

# Pseudonyms are random, so the first of them are a fair sample.
_SAMPLE = limits.ESCROW_SUBJECTS


def left_out(spec: ModelSpec) -> frozenset[str]:
    """The names of the settings that are to be drafted for this order."""
    kind = wire.unpack_kind(spec)
    wanted = kind.drafted if isinstance(kind, ScalesToLabels) and kind.noise else frozenset()
    return wanted.difference(spec.settings)


def draft(party: ControllerParty, spec: ModelSpec) -> dict[str, float]:
    """Those that the subjects who may be trained on allow. Raises `InputError` for an unusable label.

    Each custodian drafts from its own labels. The largest value is taken, since it gives the most noise.
    """
    if not (isinstance(kind := wire.unpack_kind(spec), ScalesToLabels) and (names := left_out(spec))):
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
