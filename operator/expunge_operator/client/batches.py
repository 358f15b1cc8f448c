"""Sending many enrolments, a message at a time, so that the client and the controller work at once."""

import gc
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeVar

from expunge import limits
from expunge import v1 as pb
from expunge.client import SubjectClient
from expunge.client.kits import Kit
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.signing import peek
from expunge.runtime.worker import begin
from expunge_operator.folder.hashed_subjects import HashedSubjects
from expunge_operator.folder.pseudonyms import Identity
from expunge_operator.folder.subject_files import SubjectFiles

T = TypeVar("T")

BATCH_SUBJECTS = 1_000
# The most batches that are sent before the folder's lock is let go, even if no other command waits for it.
BATCHES_A_TURN = 50

Signing = tuple[Kit, pb.Enrollee]
Message = Sequence[Signing]
Progress = Callable[[int], None]
# Given a refused message, what to send in its place.
CatchUp = Callable[[Message], Message]


def lost_kit(subject: str) -> InputError:
    """The error for someone whose consent cannot be signed."""
    return InputError(f"subject {subject!r} has lost their kit, so cannot sign a consent", Reason.NOT_FOUND)


def just_erased(subject: str) -> ExpungeError:
    """The error for a consent that was prepared before its subject's erasure ended."""
    return ExpungeError(Reason.WRONG_STATE, f"subject {subject!r} has just been erased")


class Keeper(ABC):
    """Writes what a folder keeps of enrolments. All its other methods are called under `locked`."""

    def __init__(self, files: SubjectFiles) -> None:
        self.files = files

    def locked(self) -> AbstractContextManager[None]:
        """Hold the folder's lock."""
        return self.files.locked()

    def before(self, message: Message) -> None:  # noqa: B027
        """The controller is about to hear of these."""

    @abstractmethod
    def after(self, message: Message, receipts: Sequence[pb.Signed]) -> None:
        """The controller has enrolled these."""

    def commit(self) -> None:  # noqa: B027
        """Make all that was enrolled durable, and drop what was refused."""


class KitKeeper(Keeper):
    """A refusal changes no kit. After any other failure the controller may have them, so they stay."""

    def before(self, message: Message) -> None:
        self.files.begin([kit for kit, _ in message])

    def after(self, message: Message, receipts: Sequence[pb.Signed]) -> None:
        for (kit, signed), receipt in zip(message, receipts, strict=True):
            kit.receipts.append(receipt.SerializeToString())
            highest = kit.enrolments
            kit.unanswered = highest > 1 and peek(signed.enrolment, pb.Enrolment).sequence < highest
        self.files.write([kit for kit, _ in message])

    def commit(self) -> None:
        self.files.commit()


class NameKeeper(Keeper):
    """For a folder without kits, which only lists its subjects. `names` has their names, by pseudonym."""

    def __init__(self, files: SubjectFiles, hashed: HashedSubjects, names: Mapping[str, str]) -> None:
        super().__init__(files)
        self._hashed, self._names = hashed, names

    def locked(self) -> AbstractContextManager[None]:
        return self._hashed.locked()

    def after(self, message: Message, receipts: Sequence[pb.Signed]) -> None:
        self._hashed.add(Identity(self._names[kit.pseudonym], kit.pseudonym) for kit, _ in message)


class _Answered(NamedTuple):
    message: Message
    receipts: Sequence[pb.Signed]


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would otherwise walk the whole table after every few batches."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Sender:
    """While the controller works on one message, it keeps the one before and signs the next.

    `catch_up` is tried once on a message that is refused for what the controller already has.
    """

    def __init__(
        self, client: SubjectClient, keeper: Keeper, catch_up: CatchUp | None, progress: Progress
    ) -> None:
        self._client, self._keeper, self._catch_up, self._progress = client, keeper, catch_up, progress
        self._sent: tuple[Message, Future[pb.Receipts]] | None = None

    def send_all(self, batches: Iterable[Sequence[T]], sign: Callable[[T], Signing | None]) -> None:
        """Enrol these in their order, but for those whom `sign` passes over.

        Each is signed under the lock, so that no other command enrols or forgets them before they are sent.
        """
        left = deque(batches)
        while left:
            with self._keeper.locked(), without_collection():
                for _ in range(min(len(left), BATCHES_A_TURN)):
                    for message in _messages(self._signed(left.popleft(), sign)):
                        self._send(message)
                    if self._keeper.files.lock_wanted():
                        break
                self._finish()

    def _signed(self, batch: Sequence[T], sign: Callable[[T], Signing | None]) -> Message:
        try:
            signings = [signing for each in batch if (signing := sign(each))]
        except ExpungeError:
            self._finish()
            raise
        self._progress(len(batch) - len(signings))
        return signings

    def _send(self, message: Message) -> None:
        request = pb.EnrolRequest(enrollees=[signed for _, signed in message])
        self._keeper.before(message)
        if (answered := self._wait()) is None:
            # The commit after a refusal has dropped this one too.
            self._keeper.before(message)
        self._sent = message, begin(lambda: self._client.enrol(request))
        self._keep(answered)

    def _finish(self) -> None:
        self._keep(self._wait())
        self._keeper.commit()

    def _keep(self, answered: _Answered | None) -> None:
        if answered and answered.message:
            self._keeper.after(*answered)
            self._progress(len(answered.message))

    def _wait(self) -> _Answered | None:
        """The answer to any message that is under way. `None` if it was refused, and has been caught up."""
        if self._sent is None:
            return _Answered((), ())
        (message, reply), self._sent = self._sent, None
        try:
            return _Answered(message, reply.result().receipts)
        except ExpungeError as error:
            if not error.transient:
                self._keeper.commit()
            if not self._catch_up or error.reason not in (Reason.WRONG_STATE, Reason.RECORDS_MISMATCH):
                raise
        again = Sender(self._client, self._keeper, None, lambda done: None)
        again.send_all([self._catch_up(message)], lambda signing: signing)
        self._progress(len(message))
        return None


def _messages(signings: Message) -> Iterator[Message]:
    """Parts that each fit one message."""
    start = size = 0
    for place, (_, signed) in enumerate(signings):
        size += signed.ByteSize()
        if place > start and size > limits.MESSAGE_BYTES * 3 // 4:
            yield signings[start:place]
            start, size = place, signed.ByteSize()
    if signings:
        yield signings[start:]
