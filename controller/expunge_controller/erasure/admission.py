"""Deciding which purposes a request erases, and starting the erasures that expiry calls for."""

from collections import defaultdict

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError
from expunge.v1 import ErasureRequest
from expunge.vocabulary import Ground, RequestState
from expunge_controller import law
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.requests import UNDER_WAY, Requests, TrackedRequest
from expunge_controller.party import ControllerParty
from expunge_controller.tables import ADMITTED, CLOSED, RECEIVED, BasisRow, SubjectRow

# Art. 18(1)(c): someone may have asked for restriction just so that their data is kept.
_RESTRICTED = sa.exists().where(SubjectRow.pseudonym == BasisRow.pseudonym, SubjectRow.restricted)
_EXPIRED = BasisRow.ended.is_(None) & (BasisRow.expires <= sa.bindparam("now")) & ~_RESTRICTED
_EXPIRING = sa.select(BasisRow.pseudonym).where(_EXPIRED).limit(limits.CHANGE_SUBJECTS)


def admit(party: ControllerParty, requests: Requests) -> bool:
    """Admit or refuse the oldest received requests, and return whether any was.

    A signed request counts whatever records come with it. Bad ones are treated as if none had come.
    """
    if not (received := requests.in_phase(RECEIVED, limit=limits.CHANGE_SUBJECTS, corrections=False)):
        return False
    try:
        refusals = envelopes.refusals(party, envelopes.read(party, (request.row for request in received)))
    except ExpungeError as error:
        for request in received:
            requests.update(request, RequestState.WAITING, error.message)
        return False
    with party.store.transaction() as tx:
        received = requests.with_ids(request.row.request_id for request in received)
        bases = tx.by_pseudonym(BasisRow, (request.row.pseudonym for request in received))
        for request in received:
            row = request.row
            # The records of a correction that is not admitted yet are of no use, and are no fault either.
            bad = refusals.get(row.request_id, "")
            request.report.bad_records = "" if bad and envelopes.of_correction(tx, row.pseudonym) else bad
            if refusal := _decide(party, request, bases[row.pseudonym]):
                tx.drop_blobs(row.envelope)
                row.phase, row.envelope = CLOSED, None
                requests.update(request, RequestState.REFUSED, refusal)
                continue
            row.phase = ADMITTED
            requests.update(request, RequestState.WAITING, UNDER_WAY)
            if bad or not row.envelope:
                envelopes.replace(party, row.request_id)
        envelopes.share(party, bases.keys())
    return True


def _decide(party: ControllerParty, request: TrackedRequest, bases: list[BasisRow]) -> str:
    """End the bases that the request's ground ends, and report the purposes to erase. Returns any refusal."""
    now, report = party.clock.now(), request.report
    asked = [row for row in bases if not report.purposes or row.purpose in report.purposes]
    remaining = defaultdict[str, list[str]](list)
    for row in (row for row in asked if not row.erased):
        marketing = party.config.purpose(row.purpose).direct_marketing
        ends = row.basis in law.bases_ended_by(Ground(report.ground), direct_marketing=marketing)
        stays = row.in_force(now) and not ends
        remaining[row.purpose] += [row.basis] if stays else []
        if row.ended is None and not stays:
            row.ended = now
    report.purposes[:] = sorted(purpose for purpose, left in remaining.items() if not left)
    for purpose, left in sorted(remaining.items()):
        if left:
            report.retained.add(purpose=purpose, bases=sorted(left))
    if report.purposes:
        return ""
    if report.retained:
        kept = "; ".join(f"{r.purpose} rests on {' and '.join(r.bases)}" for r in report.retained)
        return f"another legal basis remains, so Art. 17(1) does not apply: {kept}"
    return "the subject was erased already" if asked else "the subject never enrolled for this purpose"


def expire(party: ControllerParty, requests: Requests) -> bool:
    """End the bases whose time is up. A purpose with none left is no longer necessary (Art. 17(1)(a))."""
    now, ground = party.clock.now(), Ground.NO_LONGER_NECESSARY
    with party.store.transaction() as tx:
        if not (pseudonyms := set(tx.scalars(_EXPIRING, {"now": now}))):
            return False
        for pseudonym, bases in sorted(tx.by_pseudonym(BasisRow, pseudonyms).items()):
            expired = [row for row in bases if row.ended is None and not row.in_force(now)]
            for row in expired:
                row.ended = row.expires
            if over := {row.purpose for row in expired} - {row.purpose for row in bases if row.in_force(now)}:
                request = ErasureRequest(pseudonym=pseudonym, ground=ground, purposes=sorted(over))
                requests.start_as_controller(request)
    return True
