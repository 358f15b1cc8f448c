"""Deciding what a request erases, and starting the erasures that expiry calls for."""

from collections import defaultdict

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError
from expunge.evidence.commitments import MISMATCH
from expunge.v1.auditor_pb2 import Envelopes, RecordChecks
from expunge.v1.data_pb2 import Opening
from expunge.v1.statements_pb2 import ErasureRequest
from expunge.vocabulary import Ground, RequestState
from expunge_controller import law
from expunge_controller.consent import Controller, in_force, purpose_named, seal_to_auditor, subject_row
from expunge_controller.requests import ADMITTED, CLOSED, RECEIVED, UNDER_WAY, Case, Requests
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.tables import bases, subjects


class Admission:
    def __init__(self, party: Controller, requests: Requests) -> None:
        self._party, self._requests = party, requests

    def expire(self) -> bool:
        """End the bases whose time is up. A purpose with none left is no longer necessary (Art. 17(1)(a))."""
        now = self._party.clock.now()
        lapsed = bases.c.ended.is_(None) & (bases.c.expires <= now)
        # Art. 18(1)(c): someone may have asked for restriction just so that their data is kept.
        lapsed &= ~sa.exists().where(subjects.c.pseudonym == bases.c.pseudonym, subjects.c.restricted)
        with self._party.store.transaction() as tx:
            pseudonyms = set(
                tx.values(sa.select(bases.c.pseudonym).where(lapsed).limit(limits.CHANGE_SUBJECTS))
            )
            for pseudonym in sorted(pseudonyms):
                own = sa.select(bases.c.purpose).filter_by(pseudonym=pseudonym)
                over = set(tx.values(own.where(lapsed))) - set(tx.values(own.where(in_force(now))))
                tx.run(
                    bases.update().filter_by(pseudonym=pseudonym).where(lapsed).values(ended=bases.c.expires)
                )
                if over:
                    ground = Ground.NO_LONGER_NECESSARY
                    self._requests.order(
                        ErasureRequest(pseudonym=pseudonym, ground=ground, purposes=sorted(over))
                    )
        return bool(pseudonyms)

    def admit(self) -> bool:
        """The auditor checks the records first, so that a request with false ones changes nothing."""
        cases = self._requests.cases(RECEIVED, limit=limits.CHANGE_SUBJECTS)
        sealed = {case.row.request_id: self._requests.envelope(case) for case in cases if case.row.envelope}
        refusals, opened = {}, {}
        if sealed:
            try:
                request = Envelopes(envelopes=sealed.values())
                checks = self._party.peers.auditor.bulk(lambda stub: stub.CheckRecords, request, RecordChecks)
            except ExpungeError as error:
                for case in cases:
                    self._requests.update(case, RequestState.WAITING, error.message)
                return False
            refusals = dict(zip(sealed, checks.refusals, strict=True))
            opened = dict(zip(sealed, checks.commitments, strict=True))
        with self._party.store.transaction() as tx:
            for case in cases:
                if refusal := refusals.get(case.row.request_id):
                    self._refuse(case, refusal)
                elif case.row.envelope and subject_row(tx, case.pseudonym).commitment not in (
                    None,
                    opened[case.row.request_id],
                ):
                    self._refuse(case, MISMATCH)
                else:
                    self._decide(case)
        return bool(cases)

    def _refuse(self, case: Case, reason: str) -> None:
        self._requests.update(case, RequestState.REFUSED, reason, phase=CLOSED, envelope=None)

    def _decide(self, case: Case) -> None:
        party, now, report = self._party, self._party.clock.now(), case.report
        with party.store.transaction() as tx:
            rows = [
                row
                for row in tx.rows(bases, pseudonym=case.pseudonym)
                if row.purpose in (report.purposes or [row.purpose])
            ]
            remaining: defaultdict[str, list[str]] = defaultdict(list)
            for row in (row for row in rows if not row.erased):
                marketing = purpose_named(party, row.purpose).direct_marketing
                ends = row.basis in law.bases_ended_by(Ground(report.ground), direct_marketing=marketing)
                live = row.ended is None and (row.expires is None or row.expires > now)
                remaining[row.purpose] += [row.basis] if live and not ends else []
                if row.ended is None and (ends or not live):
                    tx.update(
                        bases, {"ended": now}, pseudonym=case.pseudonym, purpose=row.purpose, basis=row.basis
                    )
            report.purposes[:] = sorted(purpose for purpose, left in remaining.items() if not left)
            for purpose, left in sorted(remaining.items()):
                if left:
                    report.retained.add(purpose=purpose, bases=sorted(left))
            if report.purposes:
                envelope = case.row.envelope or self._records_held(case)
                self._requests.update(
                    case, RequestState.WAITING, UNDER_WAY, phase=ADMITTED, envelope=envelope
                )
                self._requests.share_envelope(case.pseudonym)
            elif report.retained:
                kept = "; ".join(f"{r.purpose} rests on {' and '.join(r.bases)}" for r in report.retained)
                self._refuse(case, f"another legal basis remains, so Art. 17(1) does not apply: {kept}")
            else:
                self._refuse(
                    case,
                    "the subject was erased already"
                    if rows
                    else "the subject never enrolled for this purpose",
                )

    def _records_held(self, case: Case) -> str | None:
        """Without a kit, an envelope from escrow or from raw records that are not yet deleted."""
        with self._party.store.transaction() as tx:
            if escrow := ESCROW.get(tx, [case.pseudonym]):
                return tx.put_blob(escrow[case.pseudonym])
            if raw := RAW.get(tx, [case.pseudonym]):
                envelope = seal_to_auditor(
                    self._party, Opening.FromString(raw[case.pseudonym]), case.row.request_id
                )
                return tx.put_blob(envelope.SerializeToString())
        return None
