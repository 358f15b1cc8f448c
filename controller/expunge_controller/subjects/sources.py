"""Where the records for a retraining can be had."""

from dataclasses import dataclass

from expunge.v1 import ModelSpec
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import HELD_AT_SITES
from expunge_controller.subjects.eligibility import count, trainable
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import RecordBlobRow, SubjectRow


@dataclass(frozen=True)
class Missing:
    """Those whom a successor should be trained on, and whose records cannot be had."""

    pseudonyms: set[str]
    among: int

    def __bool__(self) -> bool:
        return bool(self.pseudonyms)

    def __str__(self) -> str:
        return f"the records of {len(self.pseudonyms):,} of {self.among:,} subjects have been deleted"


def missing(party: ControllerParty, spec: ModelSpec) -> Missing:
    """Who is missing for a successor."""
    with party.store.transaction() as tx:
        everyone = trainable(spec, party.clock.now())
        readable = RAW.pseudonyms.where(RecordBlobRow.blob.not_in(RAW.damaged(tx)))
        lacking = SubjectRow.pseudonym.not_in(readable) & SubjectRow.pseudonym.not_in(HELD_AT_SITES)
        return Missing(set(tx.scalars(everyone.where(lacking))), count(tx, everyone))
