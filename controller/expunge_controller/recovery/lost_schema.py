"""Taking back from the auditor a change of schema that a restore of the controller lost.

The auditor knows the new schema's digest and layout, and its members' commitments. That is enough to erase
them. The rest comes when the operator makes the change again.
"""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction, batches
from expunge.vocabulary import Relation
from expunge_controller.config import SchemaTerms
from expunge_controller.incidents import record_incident
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.schemas import replacing
from expunge_controller.subjects import outdated, schemas
from expunge_controller.tables import SubjectRow


def take_schema(
    party: ControllerParty,
    tx: Transaction,
    lineage: Lineage,
    known: Mapping[str, TrackedModel],
    behind: Sequence[pb.ModelHistory],
) -> set[str]:
    """Call it once the models that were `behind` are recorded. `known` is the models as they were before.

    Returns the subjects whose records the controller no longer has.
    """
    config, current = party.config, schemas.current_digests(tx, party.config)
    trained = [m for m in behind if m.spec.relation == Relation.TRAINED and m.members and not m.retired]
    newer = [m for m in trained if m.spec.schema.digest not in current and _has_changed(m.spec, known)]
    if not newer or config.schema_digest is None:
        return set()
    spec = newer[-1].spec
    layout, digest = wire.unpack_layout(spec.layout), spec.schema.digest
    under_it = [model for model in newer if model.spec.schema.digest == digest]
    members = {each.pseudonym: each.commitment for m in under_it for each in m.members if each.commitment}
    enrolled = dict(tx.execute(sa.select(SubjectRow.pseudonym, SubjectRow.commitment)).all())
    old = {p: commitment for p, commitment in enrolled.items() if commitment}
    unchanged = sum(old.get(pseudonym) == commitment for pseudonym, commitment in members.items())
    earlier = schemas.read(tx, schemas.PROPOSED)
    same_encoding = layout.blocks == config.blocks and unchanged == len(members)
    terms = SchemaTerms(
        blocks=layout.blocks,
        expansion=layout.expansion,
        schema_digest=digest,
        drafted_from_subjects=spec.schema.drafted_from_subjects,
        schema_forgotten=True,
    )
    change_id = earlier.change_id if earlier and earlier.terms.schema_digest == digest else ""
    change = schemas.SchemaChange(change_id=change_id, terms=terms, alike=current if same_encoding else ())
    schemas.drop_proposal(tx)
    schemas.write(tx, schemas.IN_FORCE, change)
    record_incident(party, schemas.FORGOTTEN, blocking=True)
    if same_encoding:
        return set()
    live = (model for model in lineage.all().values() if model.trained and not model.status.ending)
    others = [model.name for model in live if model.spec.schema.digest != digest]
    outdated.mark_everyone(tx, others)
    replacing.mark_old_encoding(tx, others)
    replacing.leave_everyone_out(tx, but_for=members)
    for batch in batches(members.items()):
        tx.update_all(SubjectRow, [{"pseudonym": p, "commitment": held} for p, held in batch])
    return set(old)


def _has_changed(spec: pb.ModelSpec, known: Mapping[str, TrackedModel]) -> bool:
    return spec.name not in known or known[spec.name].spec.schema.digest != spec.schema.digest
