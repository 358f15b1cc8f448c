"""Taking in subjects' records under a proposed schema. Nothing uses them until the switch."""

from collections.abc import Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_parts, commit_records
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.runtime.worker import at_once
from expunge.vocabulary import Role
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import consent, custody, holds, schemas
from expunge_controller.subjects.eligibility import with_any_basis
from expunge_controller.subjects.record_store import STAGED
from expunge_controller.subjects.schemas import SchemaChange
from expunge_controller.tables import SubjectRow


def enrolled(party: ControllerParty, among: Sequence[str] | None = None) -> dict[str, bytes]:
    """By pseudonym, the commitment of everyone whose records may be encoded again. It may be empty."""
    query = with_any_basis(party.clock.now()).add_columns(SubjectRow.commitment)
    # New records would destroy those that a hold keeps.
    query = query.where(SubjectRow.pseudonym.not_in(holds.HELD))
    if among is not None:
        query = query.where(SubjectRow.pseudonym.in_(among))
    with party.store.transaction() as tx:
        return {p: commitment or b"" for p, commitment in tx.execute(query.order_by(SubjectRow.pseudonym))}


def proposal(tx: Transaction, change_id: str) -> SchemaChange:
    """Raises `WRONG_STATE` unless this is the change that is proposed."""
    if (change := schemas.read(tx, schemas.PROPOSED)) and change.change_id == change_id:
        return change
    message = "this change of schema is no longer proposed: it has lapsed, or another has taken its place"
    raise ExpungeError(Reason.WRONG_STATE, message)


def stage(party: ControllerParty, batch: pb.StagedRecords) -> list[str]:
    """Store these records, and return whose were taken. `party` has the proposed schema's settings.

    Someone is passed over if they have no basis, or have other records than those that are to be replaced.
    """
    items = {each.pseudonym: each for each in batch.records}
    if not len(items) == len(batch.records) <= limits.COMMITTED_SUBJECTS:
        raise InputError(f"a batch has at most {limits.COMMITTED_SUBJECTS:,} subjects, each once")
    for each in batch.records:
        if each.custodies:
            parts = parts_of(party, each)
            if party.config.escrow:
                custody.escrow_of(parts)
        else:
            consent.check_opening(
                party, pb.Enrollee(opening=each.opening), each.pseudonym, commitment_of(each)
            )
    wire.unpack_encoded(b"".join(each.opening.records.steps for each in batch.records), party.config.layout)
    with party.store.transaction() as tx:
        proposal(tx, batch.change_id)
        present, sites = enrolled(party, list(items)), custody.custodians_of(tx, items)
        taken = [pseudonym for pseudonym, each in items.items() if present.get(pseudonym) == each.replaces]
        if any(sites[p] != sorted(signed.signer for signed in items[p].custodies) for p in taken):
            message = (
                "a subject's new records must come from each of their custodians, and from no other site"
            )
            raise InputError(message, Reason.NOT_ALLOWED)
        STAGED.put(tx, {pseudonym: items[pseudonym].SerializeToString() for pseudonym in taken})
    party.journal.record("holds", what="records under a proposed schema", subjects=len(taken))
    return taken


def tell_sites(party: ControllerParty) -> None:
    """Have each custodian destroy what it staged for a proposal that has ended. Any call makes it ask.

    Raises once all that can be reached have been told, if one cannot.
    """
    with party.store.transaction() as tx:
        if not (ended := tx.fact(schemas.UNTOLD)):
            return
        sites = [each.site for each in custody.summary(tx) if each.subjects]

    def tell(site: str) -> None:
        party.peers.processor(site).bulk(lambda stub: stub.FindParts, pb.Pseudonyms(), pb.Custodies)

    at_once(tell, (site for site in sites if party.keyring.has(site, Role.PROCESSOR)))
    with party.store.transaction() as tx:
        if tx.fact(schemas.UNTOLD) == ended:
            tx.set_fact(schemas.UNTOLD, "")


def commitment_of(new: pb.NewRecords) -> bytes:
    """What the subject's commitment will be."""
    if new.custodies:
        return commit_parts(peek(signed, pb.Custody).commitment for signed in new.custodies)
    return commit_records(new.opening)


def parts_of(party: ControllerParty, new: pb.NewRecords) -> custody.Parts:
    """What the subject's custodians signed. Raises unless that is about this subject."""
    signed = pb.Enrollee(custodies=new.custodies, opening=new.opening if new.HasField("opening") else None)
    return custody.read_parts(party, signed, new.pseudonym, commitment_of(new))
