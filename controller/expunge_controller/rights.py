"""Rights other than erasure: access (Art. 15), restriction (Art. 18) and portability (Art. 20)."""

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.vocabulary import Right, parse
from expunge_controller import notices
from expunge_controller.access import read_access
from expunge_controller.models.lineage import Lineage
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.portability import held_records

_RESTRICTING = (Right.RESTRICT, Right.UNRESTRICT)


def petition(party: ControllerParty, lineage: Lineage, signed: pb.Signed) -> pb.Access:
    """Exercise the right that a subject signed for. An old petition cannot lift a later restriction."""
    asked = verify(signed, pb.Petition, [peek(signed, pb.Petition).public_key])
    pseudonym, right = pseudonym_of(asked.public_key), parse(Right, asked.right)
    with party.store.transaction() as tx:
        subject = subject_row(tx, pseudonym)
        if not (latest := subject.petition_sequence) <= asked.sequence < 2**63:
            raise ExpungeError(Reason.WRONG_STATE, "this petition is older than the subject's latest one")
        subject.petition_sequence = asked.sequence
        if right in _RESTRICTING:
            return exercise(party, lineage, pseudonym, right if asked.sequence > latest else Right.ACCESS)
    return exercise(party, lineage, pseudonym, right)


def exercise(party: ControllerParty, lineage: Lineage, pseudonym: str, right: Right) -> pb.Access:
    """Set or lift a restriction, if that is the right, and return all that is known of the subject."""
    records = held_records(party, pseudonym) if right is Right.PORTABILITY else None
    with party.store.transaction() as tx:
        subject, restricted = subject_row(tx, pseudonym), right is Right.RESTRICT
        if subject.restricted != restricted and right in _RESTRICTING:
            subject.restricted = restricted
            notices.post(tx, lineage, f"{right}ed", [(pseudonym, ())])
        access = read_access(party, tx, lineage, [pseudonym])[pseudonym]
        if records is not None:
            # An erasure may have ended while the auditor was asked.
            access.held.CopyFrom(pb.HeldRecords(erased=True) if subject.commitment is None else records)
        return access
