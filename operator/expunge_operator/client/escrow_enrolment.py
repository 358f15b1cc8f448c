"""Enrolling subjects from a folder without kits. Their records go into escrow, and are never written here.

A person's key and salt are derived, so an enrolment that is interrupted is the same when it is repeated.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from expunge import v1 as pb
from expunge.batches import in_batches
from expunge.client.kits import Kit
from expunge.client.subject import enrollee
from expunge.errors import InputError
from expunge_operator.client.batches import (
    BATCH_SUBJECTS,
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
from expunge_operator.folder.hashed_subjects import ROW_CHECKS, row_check
from expunge_operator.folder.pseudonyms import Identity


class _Waiting(NamedTuple):
    """An enrolment that is still to be signed. Among a million, the kits themselves would fill the memory."""

    pseudonym: str
    name: str
    subject: str
    check: str


class EscrowEnrolment:
    """Raises `InputError` if the controller keeps no escrow, since nobody would then have the records."""

    def __init__(
        self, client: FolderConnection, kits: DerivedKits, consents: Sequence[pb.Consent], progress: Progress
    ) -> None:
        self._client, self._kits, self._consents, self._progress = client, kits, consents, progress
        require_escrow(client)

    def enrol(self, subjects: Sequence[str]) -> None:
        """Sign the first enrolment of each who is not listed or forgotten. None is ever taken twice."""
        files, waiting = self._kits.files, []
        listed = files.pseudonyms
        for subject in subjects:
            if (name := files.name(subject)) not in listed and (kit := files.kit(subject, name)):
                waiting.append(self._first(kit, name))
        self._progress(len(subjects) - len(waiting))
        self._send_all(waiting, first=True)

    def consent(self, subjects: Sequence[str]) -> None:
        """Enrol new subjects and renew the others. Everyone is checked before anyone is enrolled."""
        waiting = []
        for person in map(self._kits.look_up, subjects):
            if (present := next((each for each in person.enrolled if not each.erased), None)) is None:
                waiting.append(self._first(person.next_kit, person.next_name))
            elif present.kit and present.kit.salt:
                kit = self._kits.completed(present.kit, present.access, records=True)
                waiting.append(_Waiting(kit.pseudonym, present.name, kit.subject, row_check(kit)))
            else:
                raise lost_kit(person.next_kit.subject)
        self._send_all(waiting, first=False)

    def _first(self, kit: Kit, name: str) -> _Waiting:
        self._kits.fill(kit)
        return _Waiting(kit.pseudonym, name, kit.subject, row_check(kit))

    def _send_all(self, waiting: list[_Waiting], *, first: bool) -> None:
        """In the order of pseudonyms, which hides the order of the data."""
        folder, files = self._client.folder, self._kits.files
        waiting.sort()
        if folder.scenario.data.subject is None and waiting:
            folder.add_to_note(ROW_CHECKS, {each.name: each.check for each in waiting})
        names = {each.pseudonym: each.name for each in waiting}
        keeper = NameKeeper(folder.subjects, files, names)

        def catch_up(message: Message) -> Message:
            """The controller has later enrolments of some, which this copy of the folder lacks."""
            known = {kit.pseudonym for kit, _ in message if self._client.access(kit.pseudonym)}
            files.add(Identity(names[pseudonym], pseudonym) for pseudonym in sorted(known))
            return [signing for signing in message if signing[0].pseudonym not in known]

        sender = Sender(self._client.as_subject, keeper, catch_up if first else None, self._progress)
        sender.send_all(in_batches(waiting, BATCH_SUBJECTS), partial(self._sign, first=first))

    def _sign(self, waiting: _Waiting, *, first: bool) -> Signing | None:
        if (kit := self._kits.files.kit(waiting.subject, waiting.name)) is None:
            if first:
                return None
            raise just_erased(waiting.subject)
        opening, kit.enrolments = self._kits.fill(kit), 1 if first else self._kits.next_sequence(kit)
        if kit.enrolments > 1:
            kit.site = ""  # They keep the site that they have.
        return kit, enrollee(kit, opening, self._consents)


def require_escrow(client: FolderConnection) -> None:
    """Raise `InputError` unless the controller puts new subjects' records in escrow."""
    if not (register := client.register()).escrow:
        raise InputError(
            f"{register.controller} keeps no escrow, so without kits in {client.folder.path} nobody would "
            "have the records that an erasure needs. Set escrow = true in its party.toml and start it again. "
            "Only a folder that is made from a scenario with escrow = false keeps kits"
        )
