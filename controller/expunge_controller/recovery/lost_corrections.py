"""Taking back from the auditor the corrections that a restore of the controller lost.

The restored records are the old ones. They are destroyed again, whether or not the new ones can be found.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.evidence import certificates, dsse
from expunge.evidence.commitments import subject_tag
from expunge.evidence.corrections import is_correction
from expunge.evidence.signing import peek
from expunge.runtime.storage.store import Transaction
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.requests import Requests
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.tables import ADMITTED, RECEIVED, OutdatedRow, RequestRow, SubjectRow


class LostCorrections:
    """Records them again, within one transaction."""

    def __init__(
        self, party: ControllerParty, tx: Transaction, requests: Requests, admission: CorrectionAdmission
    ) -> None:
        self._party, self._tx, self._requests, self._admission = party, tx, requests, admission
        self.corrected: set[str] = set()
        """The subjects whose corrections had been lost."""

    def take(self, history: pb.History, behind: Sequence[pb.ModelHistory]) -> None:
        """Call it after the models that were `behind`, and the certified erasures, are recorded."""
        certified = {
            certificates.tag_of(dsse.Envelope.model_validate_json(text)) for text in history.certificates
        }
        left = [kept for kept in history.requests if is_correction(kept.request)]
        # Each can be taken only after the one before it.
        while taken := [kept for kept in left if self._take(kept, certified, restored=bool(behind))]:
            left = [kept for kept in left if kept not in taken]
        whose = self.corrected | set(self._tx.scalars(sa.select(OutdatedRow.pseudonym)))
        for model in behind:
            for member in (each for each in model.members if each.pseudonym in whose and each.commitment):
                outdated.set_held(self._tx, model.spec.name, member.pseudonym, member.commitment)

    def find_records(self) -> None:
        """Give each of those corrections the new records, if the unlisted blobs had them."""
        for own in self._tx.by_pseudonym(RequestRow, self.corrected).values():
            for row in (row for row in own if row.correction and row.phase == ADMITTED and not row.envelope):
                envelopes.replace(self._party, row.request_id)

    def _take(self, kept: pb.KeptRequest, certified: set[str], *, restored: bool) -> bool:
        tx, asked = self._tx, peek(kept.request, pb.Correction)
        subject, row = tx.get(SubjectRow, asked.pseudonym), tx.get(RequestRow, asked.request_id)
        if subject is None or subject.commitment not in (asked.replaces, asked.commitment):
            return False
        # After a mere crash, one that is still received is admitted as usual, with its records checked.
        acted_on = restored or subject_tag(asked.request_id, asked.pseudonym) in certified
        if row and (row.phase != RECEIVED or not acted_on):
            return False
        if row is None:
            self._requests.store(kept.request, asked, None, received=kept.received.seconds)
        row = tx.get_one(RequestRow, asked.request_id)
        if subject.commitment == asked.replaces:
            old = next(self._admission.old_records(tx, row), None)
            self._admission.enrol(tx, row.request_id, self._admission.submitted(tx, row), old)
        else:
            # They enrolled after the backup, and were taken back with the corrected commitment.
            tx.drop_blobs(row.envelope, row.submission)
            row.phase, row.envelope, row.submission = ADMITTED, None, None
        self.corrected.add(asked.pseudonym)
        return True
