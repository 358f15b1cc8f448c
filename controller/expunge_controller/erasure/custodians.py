"""What an erasure or a join needs from the sites that are custodians: records, and then their destruction."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence import envelopes as encryption
from expunge.evidence.signing import Keyring, peek
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.store import batches
from expunge.vocabulary import RequestState, Role
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.requests import MEMBER_IS_ASKING, Requests, TrackedRequest
from expunge_controller.incidents import record_incident
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import custodians_of, leaves_by_site
from expunge_controller.subjects.record_store import ESCROW
from expunge_controller.tables import ADMITTED, CLEARED, DESTROYED, ENDING, MemberRow, PartRow

# After records that cannot be used, the auditor is not asked to check that request's again for so long.
RETRY_SECONDS = 10
_PRESENT = sa.select(MemberRow.pseudonym, MemberRow.model).where(MemberRow.present, MEMBER_IS_ASKING)


class _Unsupplied(NamedTuple):
    """How the last attempt to get a request's records failed, and when the next may be."""

    unanswered: bool = False
    not_before: float = 0.0


class Custodians:
    """Says what each site owes, and has it done. Calls about different sites may run at the same time."""

    def __init__(self, party: ControllerParty, requests: Requests) -> None:
        self._party, self._requests = party, requests
        # By request id. They are changed only within a transaction.
        self._unsupplied: dict[str, _Unsupplied] = {}
        self._unsigned: dict[str, dict[str, ExpungeError]] = {}

    @property
    def waiting(self) -> bool:
        """Whether a request lacks records because a party did not answer."""
        return any(each.unanswered for each in list(self._unsupplied.values()))

    def is_unanswered(self, request: TrackedRequest) -> bool:
        """The same, of one request."""
        return self._unsupplied.get(request.row.request_id, _Unsupplied()).unanswered

    def is_asking(self, request: TrackedRequest) -> bool:
        """Whether a request's custodians have yet to supply its records or fail to, since this start."""
        return request.wants_supply and request.row.request_id not in self._unsupplied

    def to_supply(self, models: Mapping[str, TrackedModel]) -> dict[tuple[str, ...], list[str]]:
        """The ids of the requests whose records a model waits for, by their subjects' custodians."""
        purposes, wanted = defaultdict[str, set[str]](set), defaultdict[tuple[str, ...], list[str]](list)
        with self._party.store.transaction() as tx:
            lacking = [each for each in self._requests.in_phase(ADMITTED) if each.wants_supply]
            sites = custodians_of(tx, (request.row.pseudonym for request in lacking))
            for pseudonym, name in tx.execute(_PRESENT) if sites else ():
                if name in models and not models[name].status.ending:
                    purposes[pseudonym].add(models[name].spec.purpose)
            rows = {r.row.request_id: r.row for r in lacking if purposes[r.row.pseudonym] & r.erasable}
            self._unsupplied = {key: each for key, each in self._unsupplied.items() if key in rows}
        for request_id, row in rows.items():
            wanted[tuple(sites[row.pseudonym])].append(request_id)
        return wanted

    def supply(self, sites: Sequence[str], request_ids: Sequence[str]) -> bool:
        """Get these requests' records from their custodians, or else from escrow.

        Returns whether any request has changed.
        """
        now, changed = time.monotonic(), False
        due = (key for key in request_ids if self._unsupplied.get(key, _Unsupplied()).not_before <= now)
        for batch in batches(due, limits.CHANGE_SUBJECTS):
            if lacking := self._lacking(batch):
                changed |= self._supply(lacking, sites)
        return changed

    def _lacking(self, request_ids: Iterable[str]) -> list[TrackedRequest]:
        found = self._requests.with_ids(request_ids)
        return [request for request in found if request.row.phase == ADMITTED and request.wants_supply]

    def _supply(self, batch: Sequence[TrackedRequest], sites: Sequence[str]) -> bool:
        party, rows = self._party, {request.row.request_id: request.row for request in batch}
        asked = pb.SupplyRequest(requests=[pb.Signed.FromString(row.signed) for row in rows.values()])
        unanswered, unusable, changed = False, dict[str, str](), False
        parts, lacks = defaultdict[str, list[bytes]](list), defaultdict[str, list[str]](list)
        for site in sites:
            try:
                supplied = _ask(party, site, asked, len(rows))
            except ExpungeError as error:
                unanswered |= error.transient
                supplied = [pb.Supplied(lack=error.message)] * len(rows)
            for row, answer in zip(rows.values(), supplied, strict=True):
                parts[row.request_id].append(answer.ciphertext)
                if not answer.ciphertext:
                    lacks[row.request_id].append(answer.lack[:300] or f"{site} gave no records")
        whole = {
            i: encryption.of_parts(row.pseudonym, i, parts[i]) for i, row in rows.items() if not lacks[i]
        }
        try:
            for request_id, refusal in envelopes.refusals(party, whole).items():
                names = " and ".join(self._at_fault(whole.pop(request_id)))
                unusable[request_id] = f"what {names} supplied cannot be used: {refusal}"
                lacks[request_id].append(unusable[request_id])
            escrow, bad = self._escrow({i: row.pseudonym for i, row in rows.items() if i not in whole})
            whole |= escrow
        except ExpungeError as error:
            unanswered, whole, bad = True, {}, {}
            lacks.update({request_id: [error.message] for request_id in rows})
        with party.store.transaction() as tx:
            # A request may have been cleared, or been given other records, while the sites were asked.
            for request in self._lacking(rows):
                request_id, earlier = request.row.request_id, request.report.unsupplied
                refused = [texts[request_id] for texts in (unusable, bad) if request_id in texts]
                for text in refused:
                    record_incident(party, f"for request {request_id}, {text}")
                envelope, first = whole.get(request_id), self._unsupplied.pop(request_id, None) is None
                if envelope:
                    request.row.envelope = tx.put_blob(envelope.SerializeToString())
                else:
                    not_before = time.monotonic() + RETRY_SECONDS * bool(refused)
                    self._unsupplied[request_id] = _Unsupplied(unanswered and not refused, not_before)
                request.report.unsupplied = "" if envelope else "; ".join(lacks[request_id])
                self._requests.update(request, RequestState(request.report.state), request.report.reason)
                changed |= first or bool(envelope) or request.report.unsupplied != earlier
        return changed

    def _at_fault(self, envelope: pb.Envelope) -> list[str]:
        """The custodians whose own ciphertext does not open the commitment that they signed."""
        with self._party.store.transaction() as tx:
            leaves = sorted(leaves_by_site(tx, [envelope.pseudonym]).items())
        ciphertexts = (envelope.ciphertext, *envelope.other_parts)
        parts = (encryption.of_parts(envelope.pseudonym, envelope.context, [each]) for each in ciphertexts)
        asked = pb.Envelopes(envelopes=parts)
        opened = self._party.peers.auditor.bulk(
            lambda stub: stub.CheckRecords, asked, pb.RecordChecks
        ).commitments
        return [site for site, (leaf,) in leaves if leaf.commitment not in opened] or [
            site for site, _ in leaves
        ]

    def _escrow(self, pseudonyms: Mapping[str, str]) -> tuple[dict[str, pb.Envelope], dict[str, str]]:
        """By request id, the escrow that the auditor finds good, and why any other is not."""
        with self._party.store.transaction() as tx:
            stored = ESCROW.get(tx, set(pseudonyms.values()))
        found = {i: pb.Envelope.FromString(stored[p]) for i, p in pseudonyms.items() if p in stored}
        bad = {
            i: f"the escrow cannot be used: {why}"
            for i, why in envelopes.refusals(self._party, found).items()
        }
        return {i: envelope for i, envelope in found.items() if i not in bad}, bad

    def to_destroy(self) -> dict[str, list[str]]:
        """By custodian, the ids of the cleared requests that it has yet to sign for."""
        owed = defaultdict[str, list[str]](list)
        for request in self._requests.in_phase(CLEARED):
            for site in awaited(request, self._party.keyring):
                owed[site].append(request.row.request_id)
        return owed

    def destroy(self, site: str, request_ids: Sequence[str]) -> bool:
        """Have a custodian destroy its parts for these requests. Returns whether it signed for any."""
        owed, done = self._owed(site, request_ids), False
        for correction in (False, True):
            if requests := [request for request in owed if request.row.correction == correction]:
                try:
                    self._record(site, requests, self._destructions(site, requests))
                    done = True
                except ExpungeError as error:
                    text = f"{site} has not signed for destroying the subject's records: {error}"
                    self._report(site, requests, ExpungeError(error.reason, text))
        return done

    def _owed(self, site: str, request_ids: Iterable[str]) -> list[TrackedRequest]:
        found = (request for ids in batches(request_ids) for request in self._requests.with_ids(ids))
        return [r for r in found if r.row.phase == CLEARED and site in awaited(r, self._party.keyring)]

    def _report(self, site: str, requests: Sequence[TrackedRequest], problem: ExpungeError) -> None:
        """Give each request the latest problem of every site that it waits for."""
        with self._party.store.transaction():
            for request in self._owed(site, (request.row.request_id for request in requests)):
                (errors := self._unsigned.setdefault(request.row.request_id, {}))[site] = problem
                waits = all(error.transient for error in errors.values())
                reason = "; ".join(str(errors[each]) for each in sorted(errors))
                self._requests.update(request, RequestState.WAITING if waits else RequestState.FAILED, reason)

    def _destructions(self, site: str, requests: Sequence[TrackedRequest]) -> Sequence[pb.Signed | None]:
        """What a site signs for each request. None if it has left the directory, and cannot be asked."""
        party = self._party
        if not party.keyring.has(site, Role.PROCESSOR):
            return [None] * len(requests)
        asked = pb.DestroyRequest(requests=[pb.Signed.FromString(each.row.signed) for each in requests])
        peer = party.peers.processor(site)
        signed = peer.bulk(
            lambda stub: stub.DestroyRecords, asked, pb.Destructions, LONG_TIMEOUT
        ).destructions
        scopes = [party.keyring.verify(each, pb.Destruction, Role.PROCESSOR, site).scope for each in signed]
        if scopes != [request.row.request_id for request in requests]:
            raise ExpungeError(Reason.BAD_SIGNATURE, "its statements are about other requests")
        return signed

    def _record(
        self, site: str, requests: Sequence[TrackedRequest], signed: Sequence[pb.Signed | None]
    ) -> None:
        answers = dict(zip((request.row.request_id for request in requests), signed, strict=True))
        ending = sa.update(PartRow).filter_by(site=site, state=ENDING).values(state=DESTROYED)
        with self._party.store.transaction() as tx:
            for request in (each for ids in batches(answers) for each in self._requests.with_ids(ids)):
                statement, problems = _statement_of(request), self._unsigned.pop(request.row.request_id, {})
                if others := {each: error for each, error in problems.items() if each != site}:
                    self._unsigned[request.row.request_id] = others
                for earlier in [each for each in statement.statements if each.signer == site]:
                    statement.statements.remove(earlier)
                if answer := answers[request.row.request_id]:
                    statement.statements.append(answer)
                    # The statement is the same, whichever site answers first.
                    statement.statements.sort(key=lambda each: each.signer)
                    kept = [text for each in statement.statements for text in peek(each, pb.Destruction).kept]
                    own = [text for text in statement.kept if text not in kept]
                    statement.kept[:] = dict.fromkeys([*own, *kept])
                else:
                    statement.custodians.remove(site)
                    statement.kept.append(f"whatever {site} had, since it has left and signs for nothing")
                request.row.destruction = self._party.signer.sign(statement).SerializeToString()
                if not request.row.correction:
                    tx.execute(ending.filter_by(pseudonym=request.row.pseudonym))


def awaited(request: TrackedRequest, keyring: Keyring) -> Collection[str]:
    """The custodians that have yet to sign for a cleared request with a key that is still believed."""
    sites = set((statement := _statement_of(request)).custodians)
    for signed in statement.statements:
        with suppress(ExpungeError):
            keyring.verify(signed, pb.Destruction, Role.PROCESSOR)
            sites.discard(signed.signer)
    return sites


def records_for_join(party: ControllerParty, signed: pb.Signed, order: pb.Order) -> dict[str, pb.Envelope]:
    """By pseudonym, for those of a join whose custodians all supply them.

    A site that is down supplies nobody, since every erasure would have to wait behind a join that waited.
    """
    with party.store.transaction() as tx:
        sites = custodians_of(tx, order.pseudonyms)
    parts = defaultdict[str, list[bytes]](list)
    for site in sorted({site for own in sites.values() for site in own}):
        supplied = [pb.Supplied()] * len(order.pseudonyms)
        # The channel to a site that has only just come back takes a moment to connect again.
        for pause in (0, 0.3, 0.7):
            time.sleep(pause)
            with suppress(ExpungeError):
                supplied = list(_ask(party, site, pb.SupplyRequest(order=signed), len(supplied)))
                break
        for pseudonym, answer in zip(order.pseudonyms, supplied, strict=True):
            if site in sites[pseudonym]:
                parts[pseudonym].append(answer.ciphertext)
    whole = {p: encryption.of_parts(p, order.change_id, own) for p, own in parts.items() if all(own)}
    # The auditor has no commitment for a newcomer, so the controller compares what they open with its own.
    refused = envelopes.refusals(party, whole)
    return {pseudonym: envelope for pseudonym, envelope in whole.items() if pseudonym not in refused}


def _ask(party: ControllerParty, site: str, asked: pb.SupplyRequest, count: int) -> Sequence[pb.Supplied]:
    supplied = party.peers.processor(site).bulk(lambda stub: stub.SupplyRecords, asked, pb.Supplies).supplied
    if len(supplied) != count or any(len(each.ciphertext) > limits.ENVELOPE_BYTES for each in supplied):
        raise ExpungeError(Reason.BAD_INPUT, f"{site} did not answer with one envelope a subject")
    return supplied


def _statement_of(request: TrackedRequest) -> pb.Destruction:
    return peek(pb.Signed.FromString(request.row.destruction or b""), pb.Destruction)
