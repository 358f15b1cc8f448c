"""The calls that concern one subject: consent, erasure, the other rights, and holds."""

import secrets
from collections.abc import Callable, Sequence

from expunge import wire
from expunge.alongside import ahead
from expunge.errors import ExpungeError, Reason
from expunge.v1 import controller_pb2 as pb
from expunge.v1.statements_pb2 import Consent, ErasureRequest
from expunge.vocabulary import Exemption, Ground, Right
from expunge_sim.client.connection import Connection
from expunge_sim.subjects import submission


class Rights(Connection):
    def consent(
        self,
        subjects: Sequence[str],
        purposes: Sequence[str] = (),
        expires_days: int | None = None,
        progress: Callable[[int], None] = lambda done: None,
    ) -> None:
        """Enrol subjects for these purposes, or for all of the scenario's."""
        notices = {purpose.name: purpose.notice_version for purpose in self.folder.scenario.purposes}
        expires = wire.pack_time(self._in_days(expires_days))
        consents = [
            Consent(purpose=p, notice_version=notices.get(p, "1"), expires=expires)
            for p in purposes or notices
        ]
        for batch in ahead(self.devices.enrolments(subjects, consents)):
            self.devices.keep(batch, self._enrol(pb.EnrolRequest(enrollees=[entry for _, entry in batch])))
            progress(len(batch))

    def request_erasure(
        self,
        subject: str,
        ground: Ground = Ground.CONSENT_WITHDRAWN,
        purposes: Sequence[str] = (),
        *,
        by_controller: bool = False,
    ) -> pb.Request:
        """Submit a request and return at once. For a subject without a kit, the controller signs it."""
        kit = None if by_controller else self.folder.kit(subject)
        if kit is None:
            order = ErasureRequest(
                request_id=secrets.token_hex(16),
                pseudonym=self.pseudonym(subject),
                ground=ground,
                purposes=purposes,
            )
            return self._accept(lambda: self.operator.controller.call(lambda s: s.OrderErasure, order))
        opening = self.devices.opening(kit)
        return self.submit(
            submission(self.folder.directory, kit.signer, kit.pseudonym, opening, ground, purposes)
        )

    def submit(self, made: pb.Submission) -> pb.Request:
        return self._accept(lambda: self.subject.controller.call(lambda s: s.RequestErasure, made))

    def erase(
        self,
        subject: str,
        ground: Ground = Ground.CONSENT_WITHDRAWN,
        purposes: Sequence[str] = (),
        *,
        by_controller: bool = False,
    ) -> pb.Request:
        """Request an erasure, and return its state once nothing more can be done for now."""
        request_id = self.request_erasure(subject, ground, purposes, by_controller=by_controller).request_id
        self.settle()
        if (request := self.request(request_id)).complete:
            self.devices.strip(subject, request)
        return request

    def request(self, request_id: str, *, wait: bool = False) -> pb.Request:
        asked = pb.RequestId(request_id=request_id, wait=wait)
        return self._ask(lambda s: s.GetRequest, asked)

    def requests(self) -> list[pb.Request]:
        """Every request, oldest first, without its certificate."""
        found, page = list[pb.Request](), pb.Page()
        while True:
            reply = self._ask(lambda s: s.ListRequests, page)
            found += reply.requests
            if not reply.next:
                return found
            page.start = reply.next

    def latest_request(self, subject: str) -> pb.Request:
        asked = pb.RightRequest(pseudonym=self.pseudonym(subject), right=Right.ACCESS)
        if not (ids := self._ask(lambda s: s.ExerciseRight, asked).request_ids):
            raise ExpungeError(Reason.NOT_FOUND, f"subject {subject!r} has no erasure request")
        return self.request(ids[-1])

    def extend(self, subject: str, cause: str = "complexity") -> pb.Request:
        extension = pb.Extension(request_id=self.latest_request(subject).request_id, cause=cause)
        return self._ask(lambda s: s.ExtendDeadline, extension)

    def exercise(self, subject: str, right: Right) -> pb.Access:
        """Access, restrict or unrestrict: from the subject's kit, or through the operator without one."""
        if kit := self.folder.kit(subject):
            peers, request = self.subject, self.devices.petition(kit, right)
        else:
            peers, request = self.operator, pb.RightRequest(pseudonym=self.pseudonym(subject), right=right)
        return self._retry(lambda: peers.controller.call(lambda s: s.ExerciseRight, request))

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
        hold = pb.Hold(
            hold_id=hold_id or secrets.token_hex(4),
            pseudonym=self.pseudonym(subject),
            purposes=purposes,
            exemption=exemption,
            reason=reason,
            until=wire.pack_time(self._in_days(days)),
        )
        return self._ask(lambda s: s.PlaceHold, hold)

    def lift(self, hold_id: str) -> pb.Hold:
        return self._ask(lambda s: s.LiftHold, pb.HoldId(hold_id=hold_id))

    def _accept(self, call: Callable[[], pb.Request]) -> pb.Request:
        request = self._retry(call)
        self.accepted.append(request.request_id)
        return request

    def _enrol(self, request: pb.EnrolRequest) -> pb.Receipts:
        return self._retry(lambda: self.subject.controller.call(lambda s: s.Enrol, request))
