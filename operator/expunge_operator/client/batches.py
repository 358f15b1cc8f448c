"""Sending many enrolments, a message at a time."""

from collections.abc import Callable, Iterator, Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.client import SubjectClient
from expunge.client.kits import Kit
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.signing import peek
from expunge_operator.folder.subject_files import SubjectFiles

BATCH_SUBJECTS = 1_000

Signing = tuple[Kit, pb.Enrollee]
Progress = Callable[[int], None]


def lost_kit(subject: str) -> InputError:
    """The error for someone whose consent cannot be signed."""
    return InputError(f"subject {subject!r} has lost their kit, so cannot sign a consent", Reason.NOT_FOUND)


def just_erased(subject: str) -> ExpungeError:
    """The error for a consent that was prepared before its subject's erasure ended."""
    return ExpungeError(Reason.WRONG_STATE, f"subject {subject!r} has just been erased")


def messages(signings: Sequence[Signing]) -> Iterator[Sequence[Signing]]:
    """Parts that each fit one message."""
    start = size = 0
    for place, (_, signed) in enumerate(signings):
        size += signed.ByteSize()
        if place > start and size > limits.MESSAGE_BYTES * 3 // 4:
            yield signings[start:place]
            start, size = place, signed.ByteSize()
    if signings:
        yield signings[start:]


def send_and_keep(client: SubjectClient, files: SubjectFiles, message: Sequence[Signing]) -> None:
    """Enrol, and write each kit with its receipt. The caller holds the folder's lock.

    A refusal changes no kit. After any other failure the controller may have them, so they stay.
    """
    kits = [kit for kit, _ in message]
    files.begin(kits)
    try:
        receipts = client.enrol(pb.EnrolRequest(enrollees=[signed for _, signed in message])).receipts
    except ExpungeError as error:
        if not error.transient:
            files.cancel()
        raise
    for (kit, signed), receipt in zip(message, receipts, strict=True):
        kit.receipts.append(receipt.SerializeToString())
        kit.unanswered = kit.enrolments > 1 and peek(signed.enrolment, pb.Enrolment).sequence < kit.enrolments
    files.finish(kits)
