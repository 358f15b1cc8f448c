"""The calls that concern one subject: erasure, the other rights, and holds.

A person normally has one *identity*: an id and a pseudonym. If the folder enrolled them more than once,
each call reaches all of their identities.
"""

import secrets
from collections.abc import Sequence

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.client.kits import Kit
from expunge.client.subject import submission
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.protocol import wire
from expunge.vocabulary import Exemption, Ground, RequestState, Right
from expunge_operator.client.connection import FolderConnection
from expunge_operator.folder.pseudonyms import Identity

# In the id of a hold on a person's second identity.
_COPY = "-copy-"


def request_id_for(key: str, pseudonym: str) -> str:
    """The id of the request that `request_erasure` makes for one identity, given this key."""
    return tagged_hash("request id", key.encode(), pseudonym.encode())[:16].hex()


class RightsCalls(FolderConnection):
    def request_erasure(
        self,
        subject: str,
        ground: Ground = Ground.CONSENT_WITHDRAWN,
        purposes: Sequence[str] = (),
        *,
        by_controller: bool = False,
        records: bool = False,
        key: str | None = None,
    ) -> pb.Request:
        """Submit a request and return at once. Without a usable kit, the controller signs it.

        With `records`, a folder without kits sends the subject's rows from `population`, in place of escrow.
        With a `key`, the request's id is `request_id_for` it, so a repeat after a crash makes no second one.
        """
        with self.folder.subjects.locked():
            self.follow_schema()
            identities = self.identities(subject)
            if len(identities) > 1:
                left = [each for each in identities if self._not_erased(each, purposes)]
                identities = sorted(left or identities[:1], key=lambda each: each.subject == subject)
            made = [
                self._request_erasure(each, ground, purposes, by_controller, records, key)
                for each in identities
            ]
        return made[-1]

    def submit(self, made: pb.Submission) -> pb.Request:
        """Send a request that is already signed."""
        request = self.as_subject.ask(lambda s: s.RequestErasure, made)
        self.accepted.append(request.request_id)
        return request

    def erase(
        self,
        subject: str,
        ground: Ground = Ground.CONSENT_WITHDRAWN,
        purposes: Sequence[str] = (),
        *,
        by_controller: bool = False,
    ) -> pb.Request:
        """Request an erasure, and return its state once nothing more can be done for now."""
        identities = self.identities(subject)
        request_id = self.request_erasure(subject, ground, purposes, by_controller=by_controller).request_id
        self.wait_for(pseudonyms=[each.pseudonym for each in identities])
        request = self.request(request_id)
        complete = []
        for each in identities:
            own = request if each.pseudonym == request.pseudonym else self._latest(each)
            if own and own.complete:
                self.kits.strip(each.subject, own)
                complete.append(own)
        self.discard_erased(complete)
        return request

    def request(self, request_id: str, *, wait: bool = False) -> pb.Request:
        return self._of_person(super().request(request_id, wait=wait))

    def requests(self) -> list[pb.Request]:
        return list(map(self._of_person, super().requests()))

    def latest_request(self, subject: str) -> pb.Request:
        return self._latest_requests(subject)[-1]

    def extend(self, subject: str, cause: str = "complexity") -> pb.Request:
        """Art. 12(3): add two months to the deadline of the subject's latest request."""
        latest = self._latest_requests(subject)
        latest += (each for each in self._corrections_of(subject) if each.state == RequestState.WAITING)
        unanswered = [
            request for request in latest if not OperatorClient.request(self, request.request_id).certificate
        ] or latest
        extensions = [pb.Extension(request_id=request.request_id, cause=cause) for request in unanswered]
        return [self.ask(lambda s: s.ExtendDeadline, extension) for extension in extensions][-1]

    def exercise(self, subject: str, right: Right) -> pb.Access:
        """Access, restrict or unrestrict: from the subject's kit, or through the operator without one."""
        with self.folder.subjects.locked():
            answer, *others = [self._exercise(each, right) for each in self.identities(subject)]
        for other in others:
            other.epsilon_spent += answer.epsilon_spent
            other.delta_spent += answer.delta_spent
            answer.MergeFrom(other)
        return answer

    def hand_out(self, subject: str, *, records: bool = False) -> Kit:
        """A subject's kit, for their own device. It has their records if asked, or if escrow lacks them.

        Raises `InputError` if it is lost, or if records are asked for and cannot be had.
        """
        self.follow_schema()
        *_, identity = self.identities(subject)
        if records and self.sites:
            raise InputError(
                f"the records of subject {subject!r} stay at their site, which alone can hand them out; "
                "a kit without records is enough for an erasure"
            )
        kit = self._erasing_kit(identity, records=records)
        if kit is None:
            raise InputError(f"this folder has no key for subject {subject!r}", Reason.NOT_FOUND)
        if records and not kit.records:
            raise InputError(f"the records of subject {subject!r} are erased or lost", Reason.NOT_FOUND)
        if records or not (self.access(identity.pseudonym) or pb.Access()).escrow_held:
            kit.trim(self.folder.terms)
        else:
            kit.strip()
        return kit

    def hold(
        self,
        subject: str,
        exemption: Exemption,
        reason: str,
        *,
        purposes: Sequence[str] = (),
        days: int | None = None,
        hold_id: str | None = None,
    ) -> pb.Hold:
        """Art. 17(3): have the controller refuse this subject's erasure, for `days` or until it is lifted."""
        hold_id, until, placed = hold_id or secrets.token_hex(4), wire.pack_time(self._in_days(days)), []
        for place, identity in enumerate(self.identities(subject)):
            hold = pb.Hold(
                hold_id=hold_id + f"{_COPY}{place}" * (place > 0),
                pseudonym=identity.pseudonym,
                purposes=purposes,
                exemption=exemption,
                reason=reason,
                until=until,
            )
            placed.append(self.ask(lambda s: s.PlaceHold, hold))
        return placed[0]

    def lift(self, hold_id: str) -> pb.Hold:
        """End a hold. An erasure that it refused then resumes."""
        lifted = self.ask(lambda s: s.LiftHold, pb.HoldId(hold_id=hold_id))
        if lifted.pseudonym in self.folder.subjects.enrolled.copies:
            for hold in self.ask(lambda s: s.GetRegister, pb.Empty()).holds:
                if hold.hold_id.startswith(hold_id + _COPY):
                    self.ask(lambda s: s.LiftHold, pb.HoldId(hold_id=hold.hold_id))
        return lifted

    def _kit(self, identity: Identity) -> Kit | None:
        """The kit that can sign for this identity."""
        files = self.folder.subjects
        if (kit := files.usable_kit(identity.subject)) is None or kit.pseudonym == identity.pseudonym:
            return kit and self.kits.follow(kit)
        if Identity(kit.subject, kit.pseudonym) not in files.enrolled.identities(kit.subject):
            files.note_damage(kit.subject, InputError("holds a key that was never enrolled"))
        return None

    def _erasing_kit(self, identity: Identity, *, records: bool) -> Kit | None:
        return self.derived.erasing_kit(identity, records=records) if self.derived else self._kit(identity)

    def _request_erasure(
        self,
        identity: Identity,
        ground: Ground,
        purposes: Sequence[str],
        by_controller: bool,
        records: bool,
        key: str | None,
    ) -> pb.Request:
        request_id = request_id_for(key, identity.pseudonym) if key else secrets.token_hex(16)
        if by_controller or (kit := self._erasing_kit(identity, records=records)) is None:
            order = pb.ErasureRequest(
                request_id=request_id, pseudonym=identity.pseudonym, ground=ground, purposes=purposes
            )
            request = self.ask(lambda s: s.OrderErasure, order)
            self.accepted.append(request.request_id)
            return request
        try:
            opening = self.kits.opening(kit)
        except InputError as error:
            self.folder.subjects.note_damage(kit.subject, error)
            opening = None
        made = submission(
            self.folder.directory, kit.signer, kit.pseudonym, opening, ground, purposes, request_id
        )
        return self.submit(made)

    def _exercise(self, identity: Identity, right: Right) -> pb.Access:
        if kit := self._kit(identity):
            try:
                return self.as_subject.exercise(kit, right)
            finally:
                kit.write(self.folder.kit_path(kit.subject))
        return self.ask(lambda s: s.ExerciseRight, pb.RightRequest(pseudonym=identity.pseudonym, right=right))

    def _latest(self, identity: Identity) -> pb.Request | None:
        access = self.access(identity.pseudonym)
        return self.request(access.request_ids[-1]) if access and access.request_ids else None

    def _latest_requests(self, subject: str) -> list[pb.Request]:
        """The last erasure request of each identity, or else the last correction."""
        found = [request for each in self.identities(subject) if (request := self._latest(each))]
        if not (found := found or self._corrections_of(subject)[-1:]):
            raise ExpungeError(Reason.NOT_FOUND, f"subject {subject!r} has no erasure request")
        return sorted(found, key=lambda request: request.received.seconds)

    def _corrections_of(self, subject: str) -> list[pb.Request]:
        accesses = filter(None, (self.access(each.pseudonym) for each in self.identities(subject)))
        return [self.request(request_id) for access in accesses for request_id in access.correction_ids]

    def _not_erased(self, identity: Identity, purposes: Sequence[str], *, ever: bool = False) -> bool:
        """Whether an identity has one of these purposes, or any, that is not erased now, or never was."""
        if (access := self.access(identity.pseudonym)) is None:
            return False
        requests = map(super().request, access.request_ids)
        erased = {p for request in requests if request.state == RequestState.ERASED for p in request.purposes}
        return any(
            basis.purpose not in erased or not (ever or basis.HasField("ended"))
            for basis in access.bases
            if basis.purpose in (purposes or [basis.purpose])
        )

    def _of_person(self, request: pb.Request) -> pb.Request:
        """The controller answers for a pseudonym. A person is erased only once all of theirs are."""
        copies = self.folder.subjects.enrolled.copies.get(request.pseudonym, [])
        for copy in copies if request.state == RequestState.ERASED else ():
            if copy.pseudonym != request.pseudonym and self._not_erased(copy, request.purposes, ever=True):
                request.state, request.certificate, request.complete = RequestState.WAITING, "", False
                request.reason = (
                    f"this person is enrolled more than once, and their copy as {copy.subject!r} is not "
                    "erased yet; an erasure that is requested now covers every copy"
                )
        return request
