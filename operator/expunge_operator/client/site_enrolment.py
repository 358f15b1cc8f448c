"""Enrolling subjects whose records stay at the sites. Each signs for the commitments that their sites make.

A person's key is derived from their id, and a site repeats its commitment, so an enrolment that is
interrupted is the same when it is repeated.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from expunge import v1 as pb
from expunge.batches import in_batches
from expunge.client.kits import Kit
from expunge.client.subject import later_than, site_enrollee
from expunge.data.subject_ids import person_of
from expunge.errors import InputError, Reason
from expunge.runtime.worker import ahead
from expunge_operator.client.batches import (
    BATCH_SUBJECTS,
    Keeper,
    KitKeeper,
    Message,
    NameKeeper,
    Progress,
    Sender,
    Signing,
    just_erased,
    lost_kit,
)
from expunge_operator.client.connection import FolderConnection
from expunge_operator.client.derived_kits import DerivedKits
from expunge_operator.client.sites import FolderSites
from expunge_operator.folder.pseudonyms import PseudonymList
from expunge_operator.inputs.roster import SiteLists

# The sites commit to this many batches while those before are enrolled.
_BATCHES_AHEAD = 5


class _Waiting(NamedTuple):
    """An enrolment that is still to be signed. `name` is what the folder lists its subject by.

    The sites are told `sequence`. A consent may be signed with a higher one, if another came in between.
    """

    pseudonym: str
    subject: str
    name: str
    sequence: int


# For each subject whose sites have all committed, their signed statements.
_Committed = dict[_Waiting, list[pb.Signed]]


class _Keys(ABC):
    """Where a folder has its subjects' keys."""

    def __init__(self, client: FolderConnection) -> None:
        self._client = client

    @abstractmethod
    def first(self, subjects: Sequence[str]) -> Iterator[_Waiting]:
        """For those of whom the folder has no finished enrolment, and no erasure."""

    @abstractmethod
    def next(self, subject: str) -> _Waiting:
        """For someone who consents now. Raises `InputError` if their key is lost."""

    @abstractmethod
    def kit(self, waiting: _Waiting, *, first: bool) -> Kit | None:
        """The kit that signs, as it is under the lock. `None` if another command has forestalled this one."""

    @abstractmethod
    def next_sequence(self, kit: Kit) -> int:
        """The number of a consent that this kit signs now. It is the latest while the lock is held."""

    @abstractmethod
    def keeper(self, names: dict[str, str]) -> Keeper:
        """What writes down these subjects' enrolments. `names` is by pseudonym."""


class _KeptKeys(_Keys):
    """A simulation's kits, which hold a key and receipts."""

    def first(self, subjects: Sequence[str]) -> Iterator[_Waiting]:
        enrolled = self._client.folder.subjects.enrolled
        for subject in (_as_enrolled(enrolled, subject) for subject in subjects):
            if kit := self._unenrolled(subject):
                yield _Waiting(kit.pseudonym, subject, subject, 1)

    def next(self, subject: str) -> _Waiting:
        files = self._client.folder.subjects
        with files.locked():
            kept = files.kit(subject := _as_enrolled(files.enrolled, subject))
            sequence = self.next_sequence(kit := kept or files.new_kit(subject))
        if sequence > 1 and kept is None:
            raise lost_kit(subject)
        return _Waiting(kit.pseudonym, subject, subject, sequence)

    def kit(self, waiting: _Waiting, *, first: bool) -> Kit | None:
        files, subject = self._client.folder.subjects, waiting.subject
        return self._unenrolled(subject) if first else files.kit(subject) or files.new_kit(subject)

    def next_sequence(self, kit: Kit) -> int:
        return later_than(kit.enrolments) if self._client.access(kit.pseudonym) else 1

    def keeper(self, names: dict[str, str]) -> Keeper:
        return KitKeeper(self._client.folder.subjects)

    def _unenrolled(self, subject: str) -> Kit | None:
        files = self._client.folder.subjects
        if files.is_new(subject):
            return files.new_kit(subject)
        return kit if (kit := files.usable_kit(subject)) and not kit.receipts else None


class _DerivedKeys(_Keys):
    """A deployment's key tree."""

    def __init__(self, client: FolderConnection, kits: DerivedKits) -> None:
        super().__init__(client)
        self._kits, self._files = kits, kits.files

    def first(self, subjects: Sequence[str]) -> Iterator[_Waiting]:
        listed = self._files.pseudonyms
        for subject in subjects:
            if (name := self._files.name(subject)) not in listed and (kit := self._files.kit(subject, name)):
                yield _Waiting(kit.pseudonym, subject, name, 1)

    def next(self, subject: str) -> _Waiting:
        person = self._kits.look_up(subject)
        if (present := next((each for each in person.enrolled if not each.erased), None)) is None:
            return _Waiting(person.next_kit.pseudonym, subject, person.next_name, 1)
        if present.kit is None:
            raise lost_kit(subject)
        latest = self._kits.completed(present.kit, present.access, records=False).enrolments
        return _Waiting(present.pseudonym, subject, present.name, later_than(latest))

    def kit(self, waiting: _Waiting, *, first: bool) -> Kit | None:
        return self._files.kit(waiting.subject, waiting.name)

    def next_sequence(self, kit: Kit) -> int:
        return self._kits.next_sequence(kit)

    def keeper(self, names: dict[str, str]) -> Keeper:
        return NameKeeper(self._client.folder.subjects, self._files, names)


class SiteEnrolment:
    """Subjects are sent in the order of their pseudonyms, which hides the order of the files."""

    def __init__(
        self, client: FolderConnection, sites: FolderSites, consents: Sequence[pb.Consent], progress: Progress
    ) -> None:
        self._client, self._sites, self._consents, self._progress = client, sites, consents, progress
        self._keys = _DerivedKeys(client, client.derived) if client.derived else _KeptKeys(client)

    def enrol(self, subjects: Sequence[str]) -> None:
        """Sign the first enrolment of each who never had one. Neither a site nor the controller takes two."""
        lists, waiting = self._sites.lists(), sorted(self._keys.first(_once_each(subjects)))
        self._progress(len(subjects) - len(waiting))
        batches = list(in_batches(waiting, BATCH_SUBJECTS))
        commitments = (self._commit(batch, lists, first=True) for batch in batches)
        together = ahead(in_batches(commitments, _BATCHES_AHEAD))
        for group, found in zip(in_batches(batches, _BATCHES_AHEAD), together, strict=True):
            committed = {each: custodies for batch in found for each, custodies in batch.items()}
            self._progress(sum(map(len, group)) - len(committed))
            self._send(committed, first=True)

    def consent(self, subjects: Sequence[str]) -> None:
        """Enrol new subjects and renew the others. The sites commit to everyone before anyone is enrolled."""
        lists, subjects = self._sites.lists(), _once_each(subjects)
        for subject in subjects:
            lists.sites_of(subject)
        self._send(self._commit(sorted(map(self._keys.next, subjects)), lists, first=False), first=False)

    def _commit(self, waiting: Sequence[_Waiting], lists: SiteLists, *, first: bool) -> _Committed:
        """Sites go by turns, so that none is told of someone whom an earlier one has refused.

        Each gets all of its subjects together: calls split by people's other sites would show those.
        """
        committed: _Committed = {each: [] for each in waiting}
        for site in self._sites.names:
            own = {each: ids[site] for each in committed if site in (ids := lists.sites_of(each.subject))}
            bindings = [
                pb.Binding(id=own[each], pseudonym=each.pseudonym, sequence=each.sequence, again=not first)
                for each in own
            ]
            for each, answer in zip(own, self._sites.commit(site, bindings), strict=True):
                if answer.HasField("custody"):
                    committed[each].append(answer.custody)
                    continue
                reason = Reason.__members__.get(answer.reason, Reason.BAD_INPUT)
                if not (first and (reason is Reason.ALREADY_ERASED or self._client.access(each.pseudonym))):
                    raise InputError(f"subject {each.subject!r} cannot be enrolled: {answer.refusal}", reason)
                del committed[each]
        return committed

    def _send(self, committed: _Committed, *, first: bool) -> None:
        """Their sites have answered already, so the lock is never held while a site is waited for."""
        keeper = self._keys.keeper({each.pseudonym: each.name for each in committed})
        sender = Sender(self._client.as_subject, keeper, self._unknown if first else None, self._progress)
        sender.send_all(
            in_batches(committed, BATCH_SUBJECTS), lambda each: self._sign(each, committed[each], first=first)
        )

    def _unknown(self, message: Message) -> Message:
        """The controller has later enrolments or erasures of the others, which this folder lacks."""
        return [each for each in message if self._client.access(each[0].pseudonym) is None]

    def _sign(self, waiting: _Waiting, custodies: list[pb.Signed], *, first: bool) -> Signing | None:
        if (kit := self._keys.kit(waiting, first=first)) is None:
            if first:
                return None
            raise just_erased(waiting.subject)
        kit.enrolments = max(waiting.sequence, 1 if first else self._keys.next_sequence(kit))
        kit.unanswered = True
        return kit, site_enrollee(kit, custodies, self._consents)


def _as_enrolled(enrolled: PseudonymList, subject: str) -> str:
    known = enrolled.identities(subject)
    return known[0].subject if known else subject


def _once_each(subjects: Sequence[str]) -> list[str]:
    return list({person_of(subject): subject for subject in subjects}.values())
