"""Asking the auditor for the keys of escrow. No key is kept, so each use asks again."""

from collections.abc import Collection, Iterator, Mapping

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.evidence import escrow
from expunge.evidence.escrow import EscrowedPart
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.store import Transaction, batches
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.record_store import ESCROW
from expunge_controller.tables import FormerEnrolmentRow, RequestRow, SubjectRow

CONVERTED = (
    "some escrow was in its first form, which has no keys, so the auditor has opened it once to convert it. "
    "It will not have to again"
)


def parts(party: ControllerParty, reader: str, whose: Collection[str]) -> Iterator[dict[str, EscrowedPart]]:
    """By pseudonym, and a batch at a time, the parts in these subjects' escrow that are for this reader."""
    stored = (item for page in ESCROW.pages(party.store, whose) for item in page.items())
    for batch in map(dict, batches(stored, limits.COMMITTED_SUBJECTS)):
        found = {pseudonym: pb.Envelope.FromString(data) for pseudonym, data in batch.items()}
        if first_form := {p: batch[p] for p, envelope in found.items() if not envelope.keys}:
            found |= _convert(party, first_form)
        yield {p: part for p in found for part in escrow.parts_of(found[p]) if part.key.reader == reader}


def refusals(
    party: ControllerParty, order: pb.EscrowOrder, reader: str, wanted: Mapping[str, EscrowedPart]
) -> dict[str, str]:
    """By pseudonym, the reason for each key that the auditor would refuse. None is released."""
    return dict(_ask(party, order, reader, wanted, check_only=True).refusals) if wanted else {}


def release(
    party: ControllerParty, order: pb.EscrowOrder, reader: str, wanted: Mapping[str, EscrowedPart]
) -> pb.ReleasedEscrow:
    """What the reader needs to open these parts. Those whose keys are refused are left out."""
    if not wanted:
        return pb.ReleasedEscrow()
    reply = _ask(party, order, reader, wanted, check_only=False)
    ciphertexts = {p: part.ciphertext for p, part in wanted.items() if p not in reply.refusals}
    return pb.ReleasedEscrow(keys=reply.keys, ciphertexts=ciphertexts)


def _ask(
    party: ControllerParty,
    order: pb.EscrowOrder,
    reader: str,
    wanted: Mapping[str, EscrowedPart],
    *,
    check_only: bool,
) -> pb.ReleasedKeys:
    keys = {pseudonym: part.key for pseudonym, part in wanted.items()}
    request = pb.KeyRequest(order=party.signer.sign(order), reader=reader, keys=keys, check_only=check_only)
    with party.store.transaction() as tx:
        request.enrolments.extend(_enrolments(tx, wanted))
    return party.peers.auditor.bulk(lambda stub: stub.ReleaseKeys, request, pb.ReleasedKeys, LONG_TIMEOUT)


def _enrolments(tx: Transaction, pseudonyms: Collection[str]) -> list[pb.Signed]:
    """All that were signed by those who ever asked to be erased. They show who has consented again."""
    asking, found = sa.select(RequestRow.pseudonym), list[bytes]()
    for table in (SubjectRow, FormerEnrolmentRow):
        query = sa.select(table.enrolment).where(table.pseudonym.in_(asking))
        for batch in batches(pseudonyms):
            found += filter(None, tx.scalars(query.where(table.pseudonym.in_(batch))))
    return [pb.Signed.FromString(signed) for signed in found]


def _convert(party: ControllerParty, stored: Mapping[str, bytes]) -> dict[str, pb.Envelope]:
    """Have the auditor put this escrow under keys, and store it so, unless it was replaced meanwhile."""
    request = pb.ConversionRequest(escrow=map(pb.Envelope.FromString, stored.values()))
    with party.store.transaction() as tx:
        request.enrolments.extend(_enrolments(tx, stored))
    reply = party.peers.auditor.bulk(lambda stub: stub.ConvertEscrow, request, pb.Envelopes, LONG_TIMEOUT)
    with party.store.transaction() as tx:
        same = {pseudonym for pseudonym, data in ESCROW.get(tx, stored).items() if data == stored[pseudonym]}
        converted = {each.pseudonym: each for each in reply.envelopes if each.pseudonym in same}
        ESCROW.put(tx, {pseudonym: each.SerializeToString() for pseudonym, each in converted.items()})
    if converted:
        record_incident(party, CONVERTED)
    return converted
