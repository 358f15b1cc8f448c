"""Events in which subjects use their rights, and the controller answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from expunge.runtime.clock import day_of
from expunge.runtime.config import Name
from expunge.v1 import Request
from expunge.vocabulary import Exemption, Ground, RequestState, Right, Verdict, article
from expunge_operator.output import listed
from expunge_operator.plan.parties import Days
from expunge_sim.cheats.subject import FalseKit, submit_falsely
from expunge_sim.events.base import AboutSubjects
from expunge_sim.session import RunSession
from expunge_sim.site_files import site_kits


class AboutRequests(AboutSubjects):
    """An event that ends by comparing its subjects' requests with what it expects."""

    expect: RequestState = RequestState.ERASED
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    """By model."""
    overdue: bool | None = None

    def judge(self, session: RunSession, subjects: Sequence[str], requests: Sequence[Request]) -> None:
        """Print each request's outcome, note unmet expectations, and strip the kits of the erased."""
        for subject, request in zip(subjects, requests, strict=True):
            found = {finding.model: finding.verdict for finding in request.findings}
            what = f"the request of subject {subject}"
            session.expect(what, self.expect, request.state)
            session.expect(f"whether {what} is overdue", self.overdue, request.overdue)
            for model, verdict in self.verdicts.items():
                what = f"the verdict on {model} for subject {subject}"
                session.expect(what, verdict, found.get(model, "none"))
            if request.complete:
                session.client.kits.strip(subject, request)
            if len(subjects) <= 4:
                verdicts = ", ".join(f"{model} {verdict}" for model, verdict in found.items())
                told = (request.reason or verdicts or "in no model").rstrip(".")
                session.say(f"  Subject {subject}, {request.state}: {told}.")
        if len(subjects) > 4:
            counts = Counter(request.state for request in requests)
            session.say(f"  {', '.join(f'{count:,} {state}' for state, count in counts.most_common())}.")


class EraseEvent(AboutRequests):
    do: Literal["erase"]
    ground: Ground = Ground.CONSENT_WITHDRAWN
    purposes: tuple[Name, ...] = ()
    by: Literal["subject", "controller"] = "subject"
    together: bool = True
    """Submit all the requests at once, rather than each after the last has ended."""
    kit: FalseKit | None = None

    def act(self, session: RunSession) -> None:
        client, subjects, ids = session.client, self.chosen(session), []
        scope = f" for {', '.join(self.purposes)}" if self.purposes else ""
        session.say(f"Erasure of {listed(subjects)}{scope}: {self.ground}, {article(self.ground)}.")
        with session.working("Erasing and auditing", len(subjects)) as advance:
            for subject in subjects:
                if self.kit:
                    request = submit_falsely(client, subject, self.kit)
                else:
                    request = client.request_erasure(
                        subject, self.ground, self.purposes, by_controller=self.by != "subject"
                    )
                ids.append(request.request_id)
                if not self.together:
                    client.settle()
                advance(1)
            client.settle()
        self.judge(session, subjects, [client.request(request_id) for request_id in ids])


class CheckEvent(AboutRequests):
    """Look at each subject's latest request."""

    do: Literal["check"]

    def act(self, session: RunSession) -> None:
        session.client.settle()
        subjects = self.chosen(session)
        self.judge(session, subjects, [session.client.latest_request(subject) for subject in subjects])


class ConsentEvent(AboutSubjects):
    do: Literal["consent"]
    purposes: tuple[Name, ...] = ()
    expires_days: Days | None = None

    def act(self, session: RunSession) -> None:
        session.say(f"Consent from {listed(subjects := self.chosen(session))}.")
        session.client.consent(subjects, self.purposes, self.expires_days)


class PetitionEvent(AboutSubjects):
    do: Literal["access", "restrict", "unrestrict"]

    def act(self, session: RunSession) -> None:
        for subject in self.chosen(session):
            access = session.client.exercise(subject, Right(self.do))
            models = ", ".join(model.model for model in access.models if model.present) or "no model"
            restricted = "restricted" if access.restricted else "not restricted"
            session.say(f"Subject {subject} is in {models}, and is {restricted}.")


class HoldEvent(AboutSubjects):
    do: Literal["hold"]
    exemption: Exemption
    reason: str
    id: Name | None = None
    purposes: tuple[Name, ...] = ()
    days: Days | None = None

    def act(self, session: RunSession) -> None:
        for subject in self.chosen(session):
            session.client.hold(
                subject, self.exemption, self.reason, purposes=self.purposes, days=self.days, hold_id=self.id
            )
            session.say(f"A hold on subject {subject}: {self.exemption}, {article(self.exemption)}.")


class ExtendEvent(AboutSubjects):
    do: Literal["extend"]
    cause: Literal["complexity", "volume"] = "complexity"

    def act(self, session: RunSession) -> None:
        for subject in self.chosen(session):
            due = day_of(session.client.extend(subject, self.cause).due.seconds)
            session.say(f"The request of subject {subject} is now due on {due}.")


class LoseKitEvent(AboutSubjects):
    do: Literal["lose-kit"]

    def act(self, session: RunSession) -> None:
        for subject in self.chosen(session):
            client, files = session.client, [session.client.folder.kit_path(subject)]
            if client.sites:
                spelt, pseudonym = client.identities(subject)[-1]
                files = [client.folder.kit_path(spelt), *site_kits(client.folder.path, pseudonym)]
            for path in files:
                path.unlink(missing_ok=True)
            session.say(f"Subject {subject} loses their kit.")
