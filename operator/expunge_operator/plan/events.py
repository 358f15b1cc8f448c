"""As much of a scenario's events as an operator reads."""

from typing import Annotated, Self

from pydantic import BaseModel, Field

from expunge_operator.plan.data import SubjectId

# The operator plays no event. But a model that a misspelt one hid could be what asks for local privacy.
EVENTS = (
    "access|advance|attack|backup|check|check-model|command|consent|damage|delete-records|erase|extend|faults|"
    "grant|hold|join|kill|lift|lose-kit|model|predict|purge|reaudit|recheck|recover|rectify|repair|restore|"
    "restrict|retire|retrain|revoke|start|stop|unrestrict|watch"
)
EVERY_EVENT = {"do", "say", "refused"}


class EventOutline(BaseModel):
    """As much of an event as bears on set-up."""

    do: Annotated[str, Field(pattern=f"^({EVENTS})$")]
    subject: SubjectId | None = None
    subjects: tuple[SubjectId, ...] = ()

    @classmethod
    def of(cls, event: object) -> Self:
        return cls.model_validate(event, from_attributes=True)
