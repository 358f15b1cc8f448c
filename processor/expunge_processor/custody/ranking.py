"""A custodian's part in a ranking: it scores its own subjects, for the auditor's eyes only."""

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import harms
from expunge.models.capabilities import Rankable, require
from expunge.models.cohort import trainable_classes
from expunge.models.ranking import OwnRecords, blurred
from expunge.protocol import wire
from expunge.runtime.storage.store import batches
from expunge.vocabulary import Role, check_id
from expunge_processor.custody import sources
from expunge_processor.custody.custodian import Custodian


def score_harms(custodian: Custodian, task: pb.HarmTask) -> pb.SiteHarms:
    """How much each of these parts harms the model. One whose records cannot be had gets 0."""
    party = custodian.party
    order = party.keyring.verify(task.order, pb.EscrowOrder, Role.CONTROLLER)
    spec, ranking_id = order.model, check_id(order.ranking_id, "ranking id")
    if party.name not in spec.sites:
        raise ExpungeError(Reason.NOT_AUTHORISED, f"{party.name} is not a site of {spec.name}")
    party.check_chain(task.chain, party.name, spec.purpose)
    kind, layout = require(wire.unpack_kind(spec), Rankable), wire.unpack_layout(spec.layout)
    terms = wire.unpack_state(task.terms)
    if terms.arrays.keys() != {"weights", "gradient"}:
        raise InputError("the terms of a ranking are weights and a gradient")
    found, scores = sources.readable(custodian, task.parts, task.escrow), dict[str, float]()
    custodian.file.forget()
    labels = {label for records in found.values() for label in records.labels}
    if trainable_classes(kind, layout, labels.union(terms.classes)) != terms.classes:
        raise InputError(f"the classes of {spec.name} are not those of its subjects")
    if found:
        own = [
            wire.unpack_subjects(each, layout) for each in batches(found.values(), limits.COMMITTED_SUBJECTS)
        ]
        harm = blurred(OwnRecords(kind, layout, terms.classes, own).harm(**terms.arrays))
        scores = dict(zip(found, harm.tolist(), strict=True))
    party.journal.record("ranking", model=spec.name, subjects=len(found))
    ordered = np.array([scores.get(leaf.pseudonym, 0.0) for leaf in task.parts])
    return pb.SiteHarms(
        ciphertext=harms.encrypt(ordered, ranking_id, party.directory.auditor.envelope_key),
        unread=[leaf.pseudonym for leaf in task.parts if leaf.pseudonym not in found],
    )
