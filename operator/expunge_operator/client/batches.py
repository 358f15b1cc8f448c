"""Sending many enrolments, a message at a time."""

from collections.abc import Callable, Iterator, Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.errors import InputError, Reason

BATCH_SUBJECTS = 1_000

Signing = tuple[Kit, pb.Enrollee]
Progress = Callable[[int], None]


def lost_kit(subject: str) -> InputError:
    """The error for someone whose consent cannot be signed."""
    return InputError(f"subject {subject!r} has lost their kit, so cannot sign a consent", Reason.NOT_FOUND)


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
