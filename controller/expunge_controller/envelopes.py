"""The records that each request is carried out with: from the kit, from escrow, or from the raw records."""

from collections.abc import Mapping, Sequence

from expunge.errors import ExpungeError
from expunge.evidence.commitments import MISMATCH
from expunge.v1.auditor_pb2 import Envelopes, RecordChecks
from expunge.v1.data_pb2 import Envelope, Opening
from expunge_controller.consent import Controller, seal_to_auditor, subject_row
from expunge_controller.requests import Case, Requests
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.tables import requests
from expunge_controller.troubles import note_trouble


class RequestEnvelopes:
    def __init__(self, party: Controller, known: Requests) -> None:
        self._party, self._requests = party, known

    def read(self, cases: Sequence[Case]) -> dict[str, Envelope]:
        """By request id. A request whose envelope is damaged is left out, and gets any other records."""
        found = {}
        with self._party.store.transaction() as tx:
            for case in (case for case in cases if case.row.envelope):
                try:
                    found[case.row.request_id] = Envelope.FromString(tx.get_blob(case.row.envelope))
                except ExpungeError:
                    text = (
                        f"the records that came with request {case.row.request_id} are damaged; "
                        "unless it finds others, the subject must ask again with their kit"
                    )
                    note_trouble(self._party, text, blocking=False)
                    self.replace(case.row.request_id)
        return found

    def refusals(self, sealed: Mapping[str, Envelope]) -> dict[str, str]:
        """Why each envelope cannot erase its subject, as the auditor finds. Good ones are left out."""
        if not sealed:
            return {}
        asked = Envelopes(envelopes=sealed.values())
        checks = self._party.peers.auditor.bulk(lambda stub: stub.CheckRecords, asked, RecordChecks)
        refused = {}
        with self._party.store.transaction() as tx:
            for (key, envelope), refusal, opened in zip(
                sealed.items(), checks.refusals, checks.commitments, strict=True
            ):
                # The enrolled commitment covers a model that is not sealed yet.
                if refusal or subject_row(tx, envelope.pseudonym).commitment not in (None, opened):
                    refused[key] = refusal or MISMATCH
        return refused

    def replace(self, request_id: str, *, escrow: bool = True) -> None:
        """Destroy a request's envelope, and give it one from escrow or the raw records if they exist."""
        with self._party.store.transaction() as tx:
            row = tx.row(requests, request_id=request_id)
            data = ESCROW.get(tx, [row.pseudonym]).get(row.pseudonym) if escrow else None
            if data is None and (raw := RAW.get(tx, [row.pseudonym])):
                opening = Opening.FromString(raw[row.pseudonym])
                data = seal_to_auditor(self._party, opening, request_id).SerializeToString()
            tx.drop_blobs(row.envelope)
            tx.update(requests, {"envelope": tx.put_blob(data) if data else None}, request_id=request_id)

    def share(self, case: Case) -> None:
        """Give all of a subject's admitted requests this one's records, or give it another's."""
        with self._party.store.transaction() as tx:
            if len(rows := self._requests.admitted(case.pseudonym)) < 2:
                return
            cases = {row.request_id: self._requests.case(row.request_id) for row in rows}
            own = cases.pop(case.row.request_id)
            if found := self.read([own]) or self.read(list(cases.values())):
                data = next(iter(found.values())).SerializeToString()
                for row in self._requests.admitted(case.pseudonym):
                    if row.request_id not in found:
                        tx.drop_blobs(row.envelope)
                        tx.update(requests, {"envelope": tx.put_blob(data)}, request_id=row.request_id)
