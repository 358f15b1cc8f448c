"""What processors report of the models that they hold."""

import secrets

from expunge.v1.controller_pb2 import EndedModels, HoldingsReport
from expunge.vocabulary import ModelState, Relation
from expunge_controller.consent import Controller
from expunge_controller.lineage import Lineage, Model
from expunge_controller.troubles import note_trouble


def lost_copy(model: Model) -> str:
    return f"its copy of {model.name} was found damaged, or from an earlier backup"


def take_report(party: Controller, lineage: Lineage, holder: str, report: HoldingsReport) -> EndedModels:
    """Mark damaged models for a restore order, and name those that the holder should no longer have."""
    ended, damaged = EndedModels(), set(report.damaged)
    with party.store.transaction():
        known = lineage.all()
        for name in sorted({*report.models, *damaged}):
            model = known.get(name)
            if model is None or model.state is ModelState.RETIRED:
                ended.models.append(name)
            elif model.spec.holder != holder:
                continue
            elif name in damaged and not model.row.restoring:
                lineage.update(name, restoring=secrets.token_hex(16))
                note_trouble(party, lost_copy(model), blocking=True, owner=holder)
            elif name not in damaged and model.row.restoring and model.spec.relation == Relation.OTHER:
                # No order can mend it, so its files were put back.
                lineage.update(name, restoring=None)
                note_trouble(party, lost_copy(model), blocking=False, owner=holder)
    return ended
