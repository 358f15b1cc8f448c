"""Events in which subjects use their rights, and the controller answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from expunge.runtime.clock import day_of
from expunge.runtime.config import Name
from expunge.v1.controller_pb2 import Request
from expunge.vocabulary import Exemption, Ground, RequestState, Right, Verdict, article
from expunge_operator.output import listed
from expunge_operator.plan import Days
from expunge_sim.cheats.subject import FalseKit, submit_falsely
from expunge_sim.events.base import AboutSubjects
from expunge_sim.stage import Stage


class AboutRequests(AboutSubjects):
    expect: RequestState = RequestState.ERASED
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    """By model."""
    overdue: bool | None = None

    def judge(self, stage: Stage, subjects: Sequence[str], requests: Sequence[Request]) -> None:
        for subject, request in zip(subjects, requests, strict=True):
            found = {finding.model: finding.verdict for finding in request.findings}
            stage.expect(f"the request of subject {subject}", self.expect, request.state)
            stage.expect(
                f"whether the request of subject {subject} is overdue", self.overdue, request.overdue
            )
            for model, verdict in self.verdicts.items():
                stage.expect(
                    f"the verdict on {model} for subject {subject}", verdict, found.get(model, "none")
                )
            if request.complete:
                stage.client.kits.strip(subject, request)
            if len(subjects) <= 4:
                verdicts = ", ".join(f"{model} {verdict}" for model, verdict in found.items())
                told = (request.reason or verdicts or "in no model").rstrip(".")
                stage.say(f"  Subject {subject}, {request.state}: {told}.")
        if len(subjects) > 4:
            counts = Counter(request.state for request in requests)
            stage.say(f"  {', '.join(f'{count:,} {state}' for state, count in counts.most_common())}.")


class Erase(AboutRequests):
    do: Literal["erase"]
    ground: Ground = Ground.CONSENT_WITHDRAWN
    purposes: tuple[Name, ...] = ()
    by: Literal["subject", "controller"] = "subject"
    together: bool = True
    """Submit all the requests at once, rather than each after the last has ended."""
    kit: FalseKit | None = None

    def act(self, stage: Stage) -> None:
        client, subjects, ids = stage.client, self.chosen(stage), []
        scope = f" for {', '.join(self.purposes)}" if self.purposes else ""
        stage.say(f"Erasure of {listed(subjects)}{scope}: {self.ground}, {article(self.ground)}.")
        with stage.working("Erasing and auditing", len(subjects)) as advance:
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
        self.judge(stage, subjects, [client.request(request_id) for request_id in ids])


class Check(AboutRequests):
    """Look at each subject's latest request."""

    do: Literal["check"]

    def act(self, stage: Stage) -> None:
        stage.client.settle()
        subjects = self.chosen(stage)
        self.judge(stage, subjects, [stage.client.latest_request(subject) for subject in subjects])


class Consent(AboutSubjects):
    do: Literal["consent"]
    purposes: tuple[Name, ...] = ()
    expires_days: Days | None = None

    def act(self, stage: Stage) -> None:
        stage.say(f"Consent from {listed(subjects := self.chosen(stage))}.")
        stage.client.consent(subjects, self.purposes, self.expires_days)


class Petition(AboutSubjects):
    do: Literal["access", "restrict", "unrestrict"]

    def act(self, stage: Stage) -> None:
        for subject in self.chosen(stage):
            access = stage.client.exercise(subject, Right(self.do))
            models = ", ".join(model.model for model in access.models if model.present) or "no model"
            stage.say(
                f"Subject {subject} is in {models}, and is {'' if access.restricted else 'not '}restricted."
            )


class Hold(AboutSubjects):
    do: Literal["hold"]
    exemption: Exemption
    reason: str
    id: Name | None = None
    purposes: tuple[Name, ...] = ()
    days: Days | None = None

    def act(self, stage: Stage) -> None:
        for subject in self.chosen(stage):
            stage.client.hold(
                subject, self.exemption, self.reason, purposes=self.purposes, days=self.days, hold_id=self.id
            )
            stage.say(f"A hold on subject {subject}: {self.exemption}, {article(self.exemption)}.")


class Extend(AboutSubjects):
    do: Literal["extend"]
    cause: Literal["complexity", "volume"] = "complexity"

    def act(self, stage: Stage) -> None:
        for subject in self.chosen(stage):
            due = day_of(stage.client.extend(subject, self.cause).due.seconds)
            stage.say(f"The request of subject {subject} is now due on {due}.")


class LoseKit(AboutSubjects):
    do: Literal["lose-kit"]

    def act(self, stage: Stage) -> None:
        for subject in self.chosen(stage):
            stage.client.folder.kit_path(subject).unlink(missing_ok=True)
            stage.say(f"Subject {subject} loses their kit.")
