"""Enrolling subjects. However often it is interrupted or repeated, each person is enrolled once."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

from expunge import v1 as pb
from expunge.batches import in_batches
from expunge.client.kits import Kit
from expunge.client.subject import later_than
from expunge.data.subject_ids import DIFFERENCE, both, person_of
from expunge.errors import InputError
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.signing import Signer
from expunge.protocol import wire
from expunge_operator.client.batches import (
    BATCH_SUBJECTS,
    KitKeeper,
    Message,
    Progress,
    Sender,
    Signing,
    lost_kit,
    without_collection,
)
from expunge_operator.client.escrow_enrolment import EscrowEnrolment
from expunge_operator.client.rights import RightsCalls
from expunge_operator.client.site_enrolment import SiteEnrolment
from expunge_operator.folder.pseudonyms import Identity


class EnrolmentCalls(RightsCalls):
    def consent(
        self,
        subjects: Sequence[str],
        purposes: Sequence[str] = (),
        expires_days: int | None = None,
        progress: Progress = lambda done: None,
        *,
        compare: bool = False,
    ) -> None:
        """Enrol subjects, new or returning, for these purposes or for all of the scenario's.

        Someone whose kit has records keeps those. With `compare`, they must be the same as in `population`.
        Every subject is checked before any is enrolled.
        """
        self.follow_schema()
        if self.sites:
            SiteEnrolment(self, self.sites, self._consents(purposes, expires_days), progress).consent(
                subjects
            )
            return
        files, subjects = self.folder.subjects, self._spelt_once(subjects)
        if self.derived:
            EscrowEnrolment(self, self.derived, self._consents(purposes, expires_days), progress).consent(
                subjects
            )
            return
        self._strip_erased(subjects)
        for subject in subjects:
            if files.is_new(subject) or not self.kits.opening(kit := self._returning(subject)):
                self.kits.rows_of(subject)
            elif compare:
                self.kits.refuse_changed(kit)
        self._enrol_all(subjects, self._consents(purposes, expires_days), progress, first=False)

    def enrol(
        self,
        subjects: Sequence[str],
        purposes: Sequence[str] = (),
        progress: Progress = lambda done: None,
        *,
        expires_days: int | None = None,
    ) -> None:
        """Enrol those of these subjects who have never been enrolled, and leave the rest as they are.

        It signs only a first enrolment, which the controller never takes twice. So it cannot bring back
        someone who has withdrawn or been erased, whatever this folder knows of them.
        """
        self.follow_schema()
        consents = self._consents(purposes, expires_days)
        if self.sites:
            SiteEnrolment(self, self.sites, consents, progress).enrol(subjects)
        elif self.derived:
            EscrowEnrolment(self, self.derived, consents, progress).enrol(self._spelt_once(subjects))
        else:
            self._enrol_all(self._spelt_once(subjects), consents, progress, first=True)

    def renew(self, subjects: Sequence[str], consent: pb.Consent) -> None:
        """Have each of these subjects' kits sign exactly this consent, and send its records again."""
        self._enrol_all(subjects, [consent], lambda done: None, first=False)

    def _consents(self, purposes: Sequence[str], expires_days: int | None) -> list[pb.Consent]:
        notices = {purpose.name: purpose.notice_version for purpose in self.folder.scenario.purposes}
        expires = wire.pack_time(self._in_days(expires_days))
        return [
            pb.Consent(purpose=p, notice_version=notices.get(p, "1"), expires=expires)
            for p in purposes or notices
        ]

    def _spelt_once(self, subjects: Sequence[str]) -> list[str]:
        """The subjects without repeats. Refuses an id that is another spelling of one here or enrolled."""
        enrolled, spellings = self.folder.subjects.enrolled, dict[str, str]()
        for subject in subjects:
            other = spellings.setdefault(person_of(subject), subject)
            if subject not in enrolled.pseudonyms and (known := enrolled.identities(subject)):
                other = known[0].subject
            if other != subject:
                raise InputError(
                    f"the subjects {both(other, subject)} {DIFFERENCE}, so they are one person; "
                    f"write their id as {other!r}"
                )
        return list(spellings.values())

    def _enrol_all(
        self, subjects: Sequence[str], consents: list[pb.Consent], progress: Progress, *, first: bool
    ) -> None:
        """In the order of pseudonyms, which hides the order of the data and lets indexes just grow."""
        files = self.folder.subjects
        known, order = files.enrolled.pseudonyms, list[tuple[str, str, Signer | None]]()
        with without_collection():
            for subject in dict.fromkeys(subjects):
                signer = None if subject in known else files.signer(subject)
                order.append((pseudonym_of(signer.public_key) if signer else known[subject], subject, signer))
        order.sort(key=itemgetter(0))

        def sign(waiting: tuple[str, str, Signer | None]) -> Signing | None:
            _, subject, signer = waiting
            if signer and files.is_new(subject):
                return self._sign(Kit.with_key(subject, signer), 1, consents)
            return self._sign_from_disk(subject, consents, first)

        catch_up = partial(self._catch_up, consents=consents, first=first)
        sender = Sender(self.as_subject, KitKeeper(files), catch_up, progress)
        sender.send_all(in_batches(order, BATCH_SUBJECTS), sign)

    def _sign(self, kit: Kit, sequence: int, consents: list[pb.Consent]) -> Signing:
        highest, kit.enrolments, kit.unanswered = max(kit.enrolments, sequence), sequence, True
        signed = self.kits.enrolment(kit, consents)
        kit.enrolments = highest
        return kit, signed

    def _sign_from_disk(self, subject: str, consents: list[pb.Consent], first: bool) -> Signing | None:
        self._spelt_once([subject])
        if not first:
            kit = self._returning(subject)
            return self._sign(kit, kit.enrolments + 1, consents)
        if (found := self.folder.subjects.usable_kit(subject)) is None:
            found = self._unused_kit(subject)
        elif not (found.unanswered and found.records and not found.receipts):
            return None
        return self._sign(found, 1, consents) if found else None

    def _strip_erased(self, subjects: Sequence[str]) -> None:
        """An erasure may have ended since the last command, and its records and salt are not used again."""
        enrolled = self.folder.subjects.enrolled
        known = {
            each.pseudonym: each.subject for subject in subjects for each in enrolled.identities(subject)
        }
        complete = [r for r in (self.requests() if known else ()) if r.complete and r.pseudonym in known]
        for request in complete:
            self.kits.strip(known[request.pseudonym], request)
        self.kits.destroy_misplaced(complete)

    def _returning(self, subject: str) -> Kit:
        if (kit := self.folder.kit(subject) or self._unused_kit(subject)) is None:
            raise lost_kit(subject)
        return self.kits.follow(kit)

    def _unused_kit(self, subject: str) -> Kit | None:
        """A new kit, unless the subject has enrolled with one that is lost."""
        files = self.folder.subjects
        kit, known = files.new_kit(subject), files.enrolled.identities(subject)
        own = Identity(subject, kit.pseudonym)
        return kit if not known or (known == [own] and self.access(kit.pseudonym) is None) else None

    def _catch_up(self, message: Message, consents: list[pb.Consent], *, first: bool) -> Message:
        """After a refusal, allow for enrolments that the controller has and this copy of the folder lacks."""
        files = self.folder.subjects
        known = {kit.subject for kit, _ in message if self.access(kit.pseudonym)}
        lost = [kit for kit, _ in message if kit.subject in known and not files.path(kit.subject).exists()]
        files.add(Identity(kit.subject, kit.pseudonym) for kit in lost)
        if first:
            return [signing for signing in message if signing[0].subject not in known]
        if lost:
            raise lost_kit(lost[0].subject)
        return [
            self._sign(kit, later_than(kit.enrolments), consents) if kit.subject in known else (kit, signed)
            for kit, signed in message
        ]
