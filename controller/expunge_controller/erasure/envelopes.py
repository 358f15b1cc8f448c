"""The encrypted records that a request is carried out with: from its subject, escrow or the raw records."""

from collections.abc import Collection, Iterable, Mapping

from expunge.evidence.commitments import MISMATCH
from expunge.v1 import Envelope, Envelopes, Opening, RecordChecks
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.subjects.record_store import ESCROW, RAW
from expunge_controller.tables import ADMITTED, RequestRow, SubjectRow


def read(party: ControllerParty, rows: Iterable[RequestRow]) -> dict[str, Envelope]:
    """By request id. A request whose envelope is damaged is left out, and gets any other records."""
    found = {}
    with party.store.transaction() as tx:
        for row in rows:
            if data := row.envelope and tx.find_blob(row.envelope):
                found[row.request_id] = Envelope.FromString(data)
            elif row.envelope:
                text = (
                    f"the records that came with request {row.request_id} are damaged; "
                    "unless it finds others, the subject must ask again with their kit"
                )
                record_incident(party, text)
                replace(party, row.request_id)
    return found


def refusals(party: ControllerParty, envelopes: Mapping[str, Envelope]) -> dict[str, str]:
    """Why each envelope cannot erase its subject, as the auditor finds. Good ones are left out."""
    if not envelopes:
        return {}
    asked = Envelopes(envelopes=envelopes.values())
    checks = party.peers.auditor.bulk(lambda stub: stub.CheckRecords, asked, RecordChecks)
    with party.store.transaction() as tx:
        subjects = tx.by_pseudonym(SubjectRow, (envelope.pseudonym for envelope in asked.envelopes))
    return {
        key: refusal or MISMATCH
        for key, refusal, commitment in zip(envelopes, checks.refusals, checks.commitments, strict=True)
        # The enrolled commitment covers a model that is not sealed yet.
        if refusal or subjects[envelopes[key].pseudonym][0].commitment not in (None, commitment)
    }


def replace(party: ControllerParty, request_id: str, *, escrow: bool = True) -> None:
    """Destroy a request's envelope, and give it one from escrow or the raw records if they exist.

    A subject's custodians come before escrow, so such a request is left for `Custodians.supply`.
    """
    with party.store.transaction() as tx:
        row = tx.get_one(RequestRow, request_id)
        escrow = escrow and not custodians_of(tx, [row.pseudonym])
        data = ESCROW.get(tx, [row.pseudonym]).get(row.pseudonym) if escrow else None
        if data is None and (raw := RAW.get(tx, [row.pseudonym])):
            opening = Opening.FromString(raw[row.pseudonym])
            data = party.encrypt_to_auditor(opening, request_id).SerializeToString()
        tx.drop_blobs(row.envelope)
        row.envelope = tx.put_blob(data) if data else None


def share(party: ControllerParty, pseudonyms: Collection[str]) -> None:
    """Give all of a subject's admitted requests the records of the newest one that has any."""
    with party.store.transaction() as tx:
        for own in tx.by_pseudonym(RequestRow, pseudonyms).values():
            rows = sorted((row for row in own if row.phase == ADMITTED), key=lambda row: -row.position)
            if len(rows) < 2 or not (found := read(party, rows)):
                continue
            newest = next(iter(found.values()))
            for row in rows:
                if found.get(row.request_id) != newest:
                    tx.drop_blobs(row.envelope)
                    row.envelope = tx.put_blob(newest.SerializeToString())
