"""What an erasure or a join needs from the sites that are custodians: records, and then their destruction."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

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


class Custodians:
    """A bool result says whether anything was done."""

    def __init__(self, party: ControllerParty, requests: Requests) -> None:
        self._party, self._requests = party, requests
        self._not_before: dict[str, float] = {}
        self.waiting = False
        """Whether, in the last `supply`, a request lacked records because a party did not answer."""

    def supply(self, models: Mapping[str, TrackedModel]) -> bool:
        """Get records for each request that a model waits on: from its custodians, or else from escrow."""
        self.waiting = False
        if not (
            lacking := [
                each for each in self._requests.in_phase(ADMITTED, corrections=False) if not each.row.envelope
            ]
        ):
            return False
        with self._party.store.transaction() as tx:
            sites, purposes = (
                custodians_of(tx, (r.row.pseudonym for r in lacking)),
                defaultdict[str, set[str]](set),
            )
            for pseudonym, name in tx.execute(_PRESENT) if sites else ():
                if name in models and not models[name].status.ending:
                    purposes[pseudonym].add(models[name].spec.purpose)
        wanted = [r for r in lacking if sites[r.row.pseudonym] and purposes[r.row.pseudonym] & r.erasable]
        self._not_before = {key: due for key, due in self._not_before.items() if due > time.monotonic()}
        wanted = [request for request in wanted if request.row.request_id not in self._not_before]
        supplied = [self._supply(batch, sites) for batch in batches(wanted, limits.CHANGE_SUBJECTS)]
        return any(supplied)

    def _supply(self, batch: Sequence[TrackedRequest], sites: Mapping[str, list[str]]) -> bool:
        party, rows = self._party, {request.row.request_id: request.row for request in batch}
        parts, lacks = defaultdict[str, list[bytes]](list), defaultdict[str, list[str]](list)
        for site in sorted({site for row in rows.values() for site in sites[row.pseudonym]}):
            own = [row for row in rows.values() if site in sites[row.pseudonym]]
            asked = pb.SupplyRequest(requests=[pb.Signed.FromString(row.signed) for row in own])
            try:
                supplied = _ask(party, site, asked, len(own))
            except ExpungeError as error:
                self.waiting |= error.transient
                supplied = [pb.Supplied(lack=error.message)] * len(own)
            for row, answer in zip(own, supplied, strict=True):
                parts[row.request_id].append(answer.ciphertext)
                if not answer.ciphertext:
                    lacks[row.request_id].append(answer.lack[:300] or f"{site} gave no records")
        whole = {
            i: encryption.of_parts(row.pseudonym, i, parts[i]) for i, row in rows.items() if not lacks[i]
        }
        try:
            for request_id, refusal in envelopes.refusals(party, whole).items():
                names = " and ".join(self._at_fault(whole.pop(request_id)))
                lacks[request_id].append(text := f"what {names} supplied cannot be used: {refusal}")
                self._refuse(request_id, text)
            whole |= self._escrow({i: row.pseudonym for i, row in rows.items() if i not in whole})
        except ExpungeError as error:
            self.waiting, whole = True, {}
            lacks.update({request_id: [error.message] for request_id in rows})
        with party.store.transaction() as tx:
            for request in self._requests.with_ids(rows):
                if envelope := whole.get(request.row.request_id):
                    request.row.envelope = tx.put_blob(envelope.SerializeToString())
                request.report.unsupplied = "" if envelope else "; ".join(lacks[request.row.request_id])
                self._requests.update(request, RequestState(request.report.state), request.report.reason)
        return bool(whole)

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

    def _escrow(self, pseudonyms: Mapping[str, str]) -> dict[str, pb.Envelope]:
        """By request id. The controller did not make these, so it has the auditor check them."""
        with self._party.store.transaction() as tx:
            stored = ESCROW.get(tx, set(pseudonyms.values()))
        found = {i: pb.Envelope.FromString(stored[p]) for i, p in pseudonyms.items() if p in stored}
        for request_id, refusal in envelopes.refusals(self._party, found).items():
            self._refuse(request_id, f"the escrow cannot be used: {refusal}")
            del found[request_id]
        return found

    def _refuse(self, request_id: str, text: str) -> None:
        record_incident(self._party, f"for request {request_id}, {text}")
        self._not_before[request_id] = time.monotonic() + RETRY_SECONDS

    def destroy(self) -> bool:
        """Have each custodian of a cleared request destroy its part, and add what it signs to the request."""
        owed, problems = (
            defaultdict[tuple[str, bool], list[TrackedRequest]](list),
            defaultdict[str, list[ExpungeError]](list),
        )
        for request in self._requests.in_phase(CLEARED):
            for site in awaited(request, self._party.keyring):
                owed[site, request.row.correction].append(request)
        done = False
        for (site, _), requests in sorted(owed.items()):
            try:
                self._record(site, requests, self._destructions(site, requests))
                done = True
            except ExpungeError as error:
                for request in requests:
                    text = f"{site} has not signed for destroying the subject's records: {error}"
                    problems[request.row.request_id].append(ExpungeError(error.reason, text))
        for request in self._requests.with_ids(problems) if problems else ():
            errors = problems[request.row.request_id]
            state = RequestState.WAITING if all(error.transient for error in errors) else RequestState.FAILED
            self._requests.update(request, state, "; ".join(map(str, errors)))
        return done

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
                statement = _statement_of(request)
                for earlier in [each for each in statement.statements if each.signer == site]:
                    statement.statements.remove(earlier)
                if answer := answers[request.row.request_id]:
                    statement.statements.append(answer)
                    kept = peek(answer, pb.Destruction).kept
                    statement.kept.extend([each for each in kept if each not in statement.kept])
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
