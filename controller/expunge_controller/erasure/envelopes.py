"""The encrypted records that a request is carried out with: from its subject, escrow or the raw records."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from expunge.evidence.commitments import MISMATCH
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Envelope, Envelopes, Opening, RecordChecks
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty, encrypt_to_auditor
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
    whose = SubjectRow.pseudonym.in_(envelope.pseudonym for envelope in asked.envelopes)
    with party.store.transaction() as tx:
        enrolled = {row.pseudonym: row.commitment for row in tx.scalars(sa.select(SubjectRow).where(whose))}
    return {
        key: refusal or MISMATCH
        for key, refusal, commitment in zip(envelopes, checks.refusals, checks.commitments, strict=True)
        # The enrolled commitment covers a model that is not sealed yet.
        if refusal or enrolled[envelopes[key].pseudonym] not in (None, commitment)
    }


def replace(party: ControllerParty, request_id: str, *, escrow: bool = True) -> None:
    """Destroy a request's envelope, and give it one from escrow or the raw records if they exist."""
    with party.store.transaction() as tx:
        row = tx.get_one(RequestRow, request_id)
        data = ESCROW.get(tx, [row.pseudonym]).get(row.pseudonym) if escrow else None
        if data is None and (raw := RAW.get(tx, [row.pseudonym])):
            opening = Opening.FromString(raw[row.pseudonym])
            data = encrypt_to_auditor(party, opening, request_id).SerializeToString()
        tx.drop_blobs(row.envelope)
        row.envelope = tx.put_blob(data) if data else None


def share(party: ControllerParty, pseudonyms: Collection[str]) -> None:
    """Give all of a subject's admitted requests the records of the newest one that has any."""
    with party.store.transaction() as tx:
        for rows in (rows for rows in admitted(tx, pseudonyms).values() if len(rows) > 1):
            if not (found := read(party, rows)):
                continue
            newest = next(iter(found.values()))
            for row in rows:
                if found.get(row.request_id) != newest:
                    tx.drop_blobs(row.envelope)
                    row.envelope = tx.put_blob(newest.SerializeToString())


def admitted(tx: Transaction, pseudonyms: Collection[str]) -> dict[str, list[RequestRow]]:
    """Each of these subjects' admitted requests, newest first."""
    query = sa.select(RequestRow).where(RequestRow.pseudonym.in_(pseudonyms))
    found = defaultdict[str, list[RequestRow]](list)
    # Asked for the phase too, SQLite would go through everyone's.
    for row in tx.scalars(query.order_by(RequestRow.position.desc())):
        if row.phase == ADMITTED:
            found[row.pseudonym].append(row)
    return found
