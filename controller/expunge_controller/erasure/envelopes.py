"""The encrypted records that a request is carried out with: from its subject, escrow or the raw records."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from expunge.evidence.commitments import MISMATCH
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Envelope, Envelopes, Opening, RecordChecks
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.subjects.record_store import ESCROW, RAW
from expunge_controller.tables import ADMITTED, RECEIVED, OutdatedRow, RequestRow, SubjectRow


def read(party: ControllerParty, rows: Iterable[RequestRow]) -> dict[str, Envelope]:
    """By request id. A request whose envelope is damaged is left out, and gets any other records.

    No other thread may have changed the rows since they were read.
    """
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


def of_admitted(party: ControllerParty, pseudonyms: Collection[str]) -> dict[str, Envelope]:
    """As `read`, for these subjects' admitted requests as they are now."""
    with party.store.transaction() as tx:
        rows = (row for own in tx.by_pseudonym(RequestRow, pseudonyms).values() for row in own)
        return read(party, sorted((row for row in rows if row.phase == ADMITTED), key=lambda r: r.position))


def refusals(party: ControllerParty, envelopes: Mapping[str, Envelope]) -> dict[str, str]:
    """Why each envelope cannot erase its subject, as the auditor finds. Good ones are left out."""
    if not envelopes:
        return {}
    whose, refused = [each.pseudonym for each in envelopes.values()], {}
    with party.store.transaction() as tx:
        # These are read first, since a model may be corrected as soon as the auditor has answered.
        subjects, old = tx.by_pseudonym(SubjectRow, whose), tx.by_pseudonym(OutdatedRow, whose)
    checks = _check(party, envelopes.values())
    for key, p, refusal, commitment in zip(
        envelopes, whose, checks.refusals, checks.commitments, strict=True
    ):
        # The enrolled commitment covers a model that is not sealed yet. An outdated one has its own records.
        if subjects[p][0].commitment not in (None, b"", commitment) or (refusal and not old[p]):
            refused[key] = refusal or MISMATCH
    return refused


def commitments(party: ControllerParty, envelopes: Iterable[Envelope]) -> Sequence[bytes]:
    """The commitment that each opens, as the auditor finds. It is empty for one that cannot be read."""
    return _check(party, envelopes).commitments


def discard_unusable(
    party: ControllerParty, found: Mapping[str, Envelope], model: str, pseudonyms: Collection[str]
) -> bool:
    """After a model's order for these subjects was refused: destroy each bad envelope, and say if any was.

    `found` has their requests' envelopes, by request id.
    """
    for request_id, refusal in (refused := refusals(party, found)).items():
        with party.store.transaction():
            # It may have been cleared, or been given other records, while the auditor was asked.
            if of_admitted(party, [found[request_id].pseudonym]).get(request_id) == found[request_id]:
                record_incident(party, f"the records for request {request_id} cannot be used: {refusal}")
                replace(party, request_id, escrow=False)
    with party.store.transaction() as tx:
        old = [envelope for envelope in outdated.envelopes(tx, model, pseudonyms).values() if envelope]
    opened = commitments(party, old) if old else ()
    with party.store.transaction() as tx:
        rows = outdated.in_model(tx, model)
        bad = [row for each in old if (row := rows.get(each.pseudonym)) and row.commitment not in opened]
        for row in bad:
            outdated.discard_envelope(tx, row)
    return bool(refused or bad)


def of_correction(tx: Transaction, pseudonym: str) -> bytes | None:
    """The enrolled records that came with the subject's next correction to be admitted, if any did."""
    own = sa.select(RequestRow.envelope).filter_by(pseudonym=pseudonym, correction=True, phase=RECEIVED)
    blob = tx.scalars(own.order_by(RequestRow.position)).first()
    return tx.find_blob(blob) if blob else None


def _check(party: ControllerParty, envelopes: Iterable[Envelope]) -> RecordChecks:
    asked = Envelopes(envelopes=envelopes)
    return party.peers.auditor.bulk(lambda stub: stub.CheckRecords, asked, RecordChecks)


def replace(party: ControllerParty, request_id: str, *, escrow: bool = True) -> None:
    """Destroy a request's envelope, and give it one from escrow or the raw records if they exist.

    Failing those, an erasure gets what came with a correction. Without `escrow`, only the raw records do.
    A subject's custodians come before escrow, so such a request is left for `Custodians.supply`.
    """
    with party.store.transaction() as tx:
        row = tx.get_one(RequestRow, request_id)
        from_escrow = escrow and not custodians_of(tx, [row.pseudonym])
        data = ESCROW.get(tx, [row.pseudonym]).get(row.pseudonym) if from_escrow else None
        if data is None and (raw := RAW.get(tx, [row.pseudonym])):
            opening = Opening.FromString(raw[row.pseudonym])
            data = party.encrypt_to_auditor(opening, request_id).SerializeToString()
        if data is None and escrow and not row.correction:
            data = of_correction(tx, row.pseudonym)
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
