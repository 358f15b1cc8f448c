"""Deciding what a request erases, and starting the erasures that expiry calls for."""

from collections import defaultdict

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError
from expunge.v1.statements_pb2 import ErasureRequest
from expunge.vocabulary import Ground, RequestState
from expunge_controller import law
from expunge_controller.consent import Controller, in_force, purpose_named
from expunge_controller.envelopes import RequestEnvelopes
from expunge_controller.requests import ADMITTED, CLOSED, RECEIVED, UNDER_WAY, Case, Requests
from expunge_controller.tables import bases, subjects


class Admission:
    def __init__(self, party: Controller, requests: Requests, envelopes: RequestEnvelopes) -> None:
        self._party, self._requests, self._envelopes = party, requests, envelopes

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
        """A signed request counts whatever records come with it. With bad ones, it is as for a lost kit."""
        cases = self._requests.cases(RECEIVED, limit=limits.CHANGE_SUBJECTS)
        try:
            refusals = self._envelopes.refusals(self._envelopes.read(cases))
        except ExpungeError as error:
            for case in cases:
                self._requests.update(case, RequestState.WAITING, error.message)
            return False
        with self._party.store.transaction():
            for request_id in (case.row.request_id for case in cases):
                self._decide(self._requests.case(request_id), refusals.get(request_id, ""))
        return bool(cases)

    def _refuse(self, case: Case, reason: str) -> None:
        self._requests.update(case, RequestState.REFUSED, reason, phase=CLOSED, envelope=None)

    def _decide(self, case: Case, bad_records: str) -> None:
        party, now, report = self._party, self._party.clock.now(), case.report
        report.bad_records = bad_records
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
                self._requests.update(case, RequestState.WAITING, UNDER_WAY, phase=ADMITTED)
                if bad_records or not case.row.envelope:
                    self._envelopes.replace(case.row.request_id)
                self._envelopes.share(case)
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
