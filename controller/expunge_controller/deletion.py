"""Destroying the raw records, once every model is sealed."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.v1.statements_pb2 import Destruction, Signed
from expunge.vocabulary import ModelState
from expunge_controller.consent import Controller
from expunge_controller.holds import Holds
from expunge_controller.lineage import Lineage
from expunge_controller.shelves import RAW
from expunge_controller.tables import subjects


def delete_records(party: Controller, lineage: Lineage, holds: Holds) -> Signed:
    """Spare the subjects whose data must be kept: under a hold (Art. 17(3)), or restricted (Art. 18(2))."""
    with party.store.transaction() as tx:
        for model in lineage.all().values():
            unsealed = model.trained and model.state in (ModelState.PENDING, ModelState.SEALING)
            if unsealed or (model.row.join_wanted and model.state is ModelState.SERVING):
                raise ExpungeError(Reason.WRONG_STATE, f"{model.name} still needs the raw records")
        restricted = tx.values(sa.select(subjects.c.pseudonym).filter_by(restricted=True))
        spared = {
            "subjects under a hold": RAW.get(tx, {hold.pseudonym for hold in holds.all() if not hold.ended}),
            "restricted subjects": RAW.get(tx, set(restricted)),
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
