"""What every event of a scenario has."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from expunge.errors import Reason
from expunge.runtime.config import Settings
from expunge_operator.plan.data import SubjectId
from expunge_sim.session import RunSession


def _reason(name: str) -> str:
    if name not in Reason.__members__:
        raise ValueError(f"{name!r} is not a reason for refusal, such as GRANT_CYCLE")
    return name


class Event(Settings):
    """One entry of a scenario's `events`. A subclass declares its `do` and its keys, and implements `act`."""

    say: str | None = None
    """A line for the reader, shown first."""
    refused: Annotated[str, AfterValidator(_reason)] | None = None
    """The reason for which the event is expected to be refused."""

    def named_subjects(self) -> Sequence[str]:
        """The subjects whom the event names, who are never held out or drawn at random."""
        return ()

    @abstractmethod
    def act(self, session: RunSession) -> None: ...

    def play(self, session: RunSession, place: int) -> None:
        """Act, and note a refusal other than the expected one. `place` counts the events from 1."""
        if self.say:
            session.say(self.say)
        with session.expecting(f"event {place}", self.refused):
            self.act(session)
        for check in session.after_each_event:
            check(self, place)


class AboutSubjects(Event):
    """An event for one subject, for several, or for some drawn at random."""

    subject: SubjectId | None = None
    subjects: tuple[SubjectId, ...] = ()
    random: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.named_subjects() or self.random):
            raise ValueError("give subject, subjects or random")
        return self

    def named_subjects(self) -> Sequence[str]:
        return self.subjects if self.subject is None else (self.subject, *self.subjects)

    def chosen(self, session: RunSession) -> list[str]:
        return [*self.named_subjects(), *(session.draw(self.random) if self.random else ())]
