"""What processors report of the models that they hold."""

import secrets

from expunge.v1.controller_pb2 import EndedModels, HoldingsReport
from expunge.vocabulary import Relation
from expunge_controller.incidents import record_incident
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.states import RETIRED, ModelEvent
from expunge_controller.party import ControllerParty


def record_lost_copy(party: ControllerParty, model: TrackedModel, *, blocking: bool) -> None:
    """Record the incident that a holder lost its copy, and whether the model still waits because of it."""
    text = f"its copy of {model.name} was found damaged, or from an earlier backup"
    record_incident(party, text, blocking=blocking, owner=model.spec.holder)


def take_report(party: ControllerParty, lineage: Lineage, holder: str, report: HoldingsReport) -> EndedModels:
    """Mark damaged models for a restore order, and name those that the holder should no longer have."""
    ended, damaged = EndedModels(), set(report.damaged)
    with party.store.transaction():
        known = lineage.all()
        for name in sorted({*report.models, *damaged}):
            model = known.get(name)
            if model is None or model.status.stage is RETIRED:
                ended.models.append(name)
            elif model.spec.holder != holder:
                continue
            elif name in damaged and not model.status.restore_id:
                lineage.apply(name, ModelEvent.DAMAGED, secrets.token_hex(16))
                record_lost_copy(party, model, blocking=True)
            elif name not in damaged and model.status.restore_id and model.spec.relation == Relation.OTHER:
                # No order can mend it, so its files were put back.
                lineage.apply(name, ModelEvent.RESTORED)
                record_lost_copy(party, model, blocking=False)
    return ended
