"""A subject's rights other than erasure: access (Art. 15) and restriction (Art. 18)."""

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.vocabulary import Right, parse
from expunge_controller import notices
from expunge_controller.access import read_access
from expunge_controller.models.lineage import Lineage
from expunge_controller.party import ControllerParty, subject_row


def petition(party: ControllerParty, lineage: Lineage, signed: pb.Signed) -> pb.Access:
    """Exercise the right that a subject signed for. An old petition cannot lift a later restriction."""
    asked = verify(signed, pb.Petition, [peek(signed, pb.Petition).public_key])
    pseudonym, right = pseudonym_of(asked.public_key), parse(Right, asked.right)
    with party.store.transaction() as tx:
        subject = subject_row(tx, pseudonym)
        if not (latest := subject.petition_sequence) <= asked.sequence < 2**63:
            raise ExpungeError(Reason.WRONG_STATE, "this petition is older than the subject's latest one")
        subject.petition_sequence = asked.sequence
        return exercise(party, lineage, pseudonym, right if asked.sequence > latest else Right.ACCESS)


def exercise(party: ControllerParty, lineage: Lineage, pseudonym: str, right: Right) -> pb.Access:
    """Set or lift a restriction, if that is the right, and return all that is known of the subject."""
    with party.store.transaction() as tx:
        subject, restricted = subject_row(tx, pseudonym), right is Right.RESTRICT
        if subject.restricted != restricted and right is not Right.ACCESS:
            subject.restricted = restricted
            notices.post(tx, lineage, f"{right}ed", [(pseudonym, ())])
        return read_access(party, tx, lineage, [pseudonym])[pseudonym]
