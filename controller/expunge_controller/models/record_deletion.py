"""Destroying the raw records, once every model is sealed."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.v1 import Destruction, Signed
from expunge_controller.models.lineage import Lineage
from expunge_controller.models.states import SERVING
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import holds
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import SubjectRow


def delete_records(party: ControllerParty, lineage: Lineage) -> Signed:
    """Spare those under a hold (Art. 17(3)) or restricted (Art. 18(2)), and return a signed Destruction."""
    with party.store.transaction() as tx:
        for model in lineage.all().values():
            if model.unsealed or (model.row.join_wanted and model.status.stage is SERVING):
                raise ExpungeError(Reason.WRONG_STATE, f"{model.name} still needs the raw records")
        restricted = set(tx.scalars(sa.select(SubjectRow.pseudonym).filter_by(restricted=True)))
        spared = {
            "subjects under a hold": RAW.get(tx, {hold.pseudonym for hold in holds.listed(party)}),
            "restricted subjects": RAW.get(tx, restricted),
        }
        RAW.clear(tx)
        for pseudonym, records in {p: r for group in spared.values() for p, r in group.items()}.items():
            RAW.put(tx, {pseudonym: records})
        kept = [f"the raw records of {who}" for who, records in spared.items() if records]
        signed = party.signer.sign(Destruction(scope="controller", destroyed=["raw records"], kept=kept))
        tx.set_fact("deletion", signed.SerializeToString().hex())
    party.store.destroy_unlisted()
    party.journal.record("destroyed", what="records")
    return signed
