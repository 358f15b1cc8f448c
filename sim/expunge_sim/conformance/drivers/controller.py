"""Calling the controller, as its operator and as its subjects."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message

from expunge.client.subject import submission
from expunge.evidence.commitments import commit_records
from expunge.evidence.grants import grants_of
from expunge.protocol import wire
from expunge.v1 import Chain, Consent, DelegateRequest, Empty, Enrolment, Grant, ModelSpec, Petition, Signed
from expunge.v1 import controller_pb2 as pb
from expunge.vocabulary import Ground, ModelState, RequestState, Right, Role
from expunge_sim.conformance.drivers.model import EXACT, RemoteModel
from expunge_sim.conformance.environment import CONTROLLER, NORTH, NOTICE_VERSION, Environment
from expunge_sim.conformance.expectations import expect, setting_up
from expunge_sim.conformance.people import Person, new_people


class ControllerDriver:
    """Nine new people, who consent to one new purpose of each category in `PURPOSES` that is named."""

    def __init__(self, env: Environment, *categories: str, enrol: bool = True) -> None:
        self.env, self.people = env, new_people(env.rng)
        self.purposes = [env.purpose(category) for category in categories or ("consent",)]
        if enrol:
            with setting_up():
                self.enrol(*map(self.enrollee, self.people))

    def operator(self, method: str, request: Message, reply_type: type[wire.M]) -> wire.M:
        return self.env.client(CONTROLLER, Role.OPERATOR).call(method, request, reply_type)

    def subject(self, method: str, request: Message, reply_type: type[wire.M]) -> wire.M:
        return self.env.client(CONTROLLER, Role.SUBJECT).call(method, request, reply_type)

    def enrollee(
        self, person: Person, purposes: Sequence[str] = (), sequence: int = 1, **terms: Any
    ) -> pb.Enrollee:
        terms = {"notice_version": NOTICE_VERSION} | terms
        enrolment = Enrolment(
            public_key=person.signer.public_key,
            sequence=sequence,
            commitment=commit_records(person.opening),
            consents=[Consent(purpose=purpose, **terms) for purpose in purposes or self.purposes],
        )
        return pb.Enrollee(enrolment=person.signer.sign(enrolment), opening=person.opening)

    def enrol(self, *enrollees: pb.Enrollee) -> Sequence[Signed]:
        return self.subject("Enrol", pb.EnrolRequest(enrollees=enrollees), pb.Receipts).receipts

    def grant(self, holder: str = NORTH, **terms: Any) -> Chain:
        grant = Grant(grant_id=self.env.unique("grant"), holder=holder, purposes=self.purposes, **terms)
        with setting_up():
            return self.operator("IssueGrant", grant, Chain)

    def grant_through(self, first: str, second: str) -> Chain:
        """Grant to the first processor, and have it delegate to the second."""
        above = grants_of(self.grant(first, depth=1, sub_processors=[second]))[0]
        request = DelegateRequest(grant_id=self.env.unique("grant"), holder=second, parent_id=above.grant_id)
        with setting_up():
            return self.env.client(first, Role.OPERATOR).call("Delegate", request, Chain)

    def create(self, holder: str = NORTH, **spec: Any) -> RemoteModel:
        """Order a model, by default an exact one for the first purpose, and do not wait for it."""
        terms = spec if "source" in spec else EXACT | {"purpose": self.purposes[0], "sites": [holder]} | spec
        asked = pb.NewModel(spec=ModelSpec(name=self.env.unique("model"), holder=holder, **terms))
        return RemoteModel(self.env, self.operator("CreateModel", asked, pb.Model).spec)

    def made(self, holder: str = NORTH, **spec: Any) -> RemoteModel:
        """As `create`, but as set-up, and waiting until the model serves."""
        with setting_up():
            model = self.create(holder, **spec)
            self.expect_model(model, ModelState.SERVING)
        return model

    def serving(self) -> RemoteModel:
        """Have a model trained and sealed, and delete the raw records."""
        self.grant()
        model = self.made()
        with setting_up():
            self.operator("DeleteRecords", Empty(), Signed)
        return model

    def settle(self, *, even_blocked: bool = False) -> None:
        """Wait until the controller has no work left. `even_blocked` accepts work that waits on a party."""

        def settled() -> bool:
            progress = self.operator("Settle", pb.Awaited(), pb.Progress)
            return progress.settled and (even_blocked or not progress.blocked)

        self.env.until("the controller to settle", settled)

    def register(self) -> pb.Register:
        return self.operator("GetRegister", Empty(), pb.Register)

    def expect_model(self, model: RemoteModel, state: ModelState) -> pb.Model:
        self.settle()
        found = next((m for m in self.register().models if m.spec.name == model.name), pb.Model())
        expect(found.state == state, f"the model should be {state}, and is {found.state!r} ({found.reason})")
        return found

    def submission(self, person: Person, *terms: Any) -> pb.Submission:
        return submission(self.env.directory, person.signer, person.pseudonym, person.opening, *terms)

    def submit(self, made: pb.Submission) -> pb.Request:
        return self.subject("RequestErasure", made, pb.Request)

    def ask(self, person: Person, ground: Ground = Ground.CONSENT_WITHDRAWN, *purposes: str) -> pb.Request:
        """Request erasure as the subject, with their records."""
        return self.submit(self.submission(person, ground, purposes))

    def order_erasure(self, person: Person) -> pb.Request:
        """An erasure that the controller starts, so without the subject's kit."""
        return self.operator("OrderErasure", person.request(Ground.UNLAWFUL), pb.Request)

    def look_up(self, request_id: str) -> pb.Request:
        return self.subject("GetRequest", pb.RequestId(request_id=request_id), pb.Request)

    def expect_request(self, what: str, request: pb.Request, state: RequestState) -> pb.Request:
        """Let the controller settle, and expect this state, with a certificate only if it is `erased`."""
        self.settle(even_blocked=state is RequestState.WAITING)
        found = self.look_up(request.request_id)
        expect(found.state == state, f"{what} should be {state}, and is {found.state!r} ({found.reason})")
        wrong = f"{what} is {state}, and has {'a' if found.certificate else 'no'} certificate"
        expect(bool(found.certificate) == (state is RequestState.ERASED), wrong)
        return found

    def erased(self, person: Person) -> pb.Request:
        """As set-up, have a subject erased. Returns the finished request."""
        with setting_up():
            return self.expect_request("a plain request", self.ask(person), RequestState.ERASED)

    def petition(self, person: Person, right: Right, sequence: int) -> pb.Access:
        key = person.signer.public_key
        signed = person.signer.sign(Petition(public_key=key, sequence=sequence, right=right))
        return self.subject("ExerciseRight", pb.RightRequest(petition=signed), pb.Access)

    def access(self, person: Person) -> pb.Access:
        request = pb.RightRequest(pseudonym=person.pseudonym, right=Right.ACCESS)
        return self.operator("ExerciseRight", request, pb.Access)
