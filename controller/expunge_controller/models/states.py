"""A model's states, and the one table of the transitions between them. No I/O."""

from collections.abc import Mapping
from enum import Enum, StrEnum
from typing import NamedTuple, Self

from pydantic import BaseModel

from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import ModelState


class ModelStage(StrEnum):
    """How far a model has come. The protocol reports all three stages of retiring as `retiring`."""

    PENDING = "pending"
    SEALING = "sealing"
    SERVING = "serving"
    RETIRING_PENDING = "retiring-pending"
    RETIRING_SEALING = "retiring-sealing"
    RETIRING = "retiring"
    RETIRED = "retired"


PENDING, SEALING, SERVING, RETIRING_PENDING, RETIRING_SEALING, RETIRING, RETIRED = ModelStage
_RETIRE = {PENDING: RETIRING_PENDING, SEALING: RETIRING_SEALING, SERVING: RETIRING}
_VERIFY = {PENDING: SERVING, SERVING: SERVING, RETIRING_PENDING: RETIRING, RETIRING: RETIRING}
_SEAL = {SEALING: SERVING, RETIRING_SEALING: RETIRING}
_ANY = {stage: stage for stage in ModelStage}
_NOT_RETIRED = {stage: stage for stage in ModelStage if stage is not RETIRED}


class Transition(NamedTuple):
    """The stages that an event is allowed in, each with the next; the field it sets; and one it clears."""

    stages: Mapping[ModelStage, ModelStage]
    sets: str | None = None
    clears: str | None = None


class ModelEvent(Enum):
    """The table. An order to retire can come while work is under way, so work may end in a retiring stage."""

    TRAINED = Transition({PENDING: SEALING, RETIRING_PENDING: RETIRING_SEALING})
    SEALED = Transition(_SEAL)
    AUDIT_PASSED = Transition(_VERIFY)
    # After a restore of the controller, the auditor knows of a verified version.
    CAUGHT_UP = Transition(_VERIFY | _SEAL)
    FAILED = Transition(_NOT_RETIRED, sets="failure")
    REPAIRED = Transition(_ANY, clears="failure")
    RECHECKED = Transition(_ANY, sets="lapse")
    DAMAGED = Transition(_NOT_RETIRED, sets="restore_id")
    RESTORED = Transition(_ANY, clears="restore_id")
    RETIREMENT_ORDERED = Transition(_RETIRE, sets="retirement", clears="failure")
    DESTROYED = Transition(dict.fromkeys(_RETIRE.values(), RETIRED), clears="restore_id")


class ModelStatus(BaseModel, frozen=True):
    """Where a model stands: its stage, and three problems that come and go independently of it."""

    stage: ModelStage = PENDING
    retirement: str = ""
    """Why it is retiring or retired."""
    failure: str = ""
    """Why its last change failed. It gets no other until the operator has it repaired or retired."""
    lapse: str = ""
    """Why it fails the auditor's periodic re-check. Only the auditor sets and clears this."""
    restore_id: str = ""
    """The id of the restore order that its holder needs, since its copy is damaged."""

    def after(self, event: ModelEvent, text: str = "") -> Self:
        """The next status, with `text` in the field that the event sets. Raises if the table forbids it."""
        stages, sets, clears = event.value
        if self.stage not in stages:
            raise ExpungeError(
                Reason.WRONG_STATE, f"{event.name} cannot happen to a model that is {self.stage}"
            )
        fields = {name: value for name, value in ((sets, text), (clears, "")) if name}
        return self.model_copy(update=fields | {"stage": stages[self.stage]})

    @property
    def reported(self) -> ModelState:
        """The state that the protocol shows."""
        return ModelState.RETIRING if self.stage in _RETIRE.values() else ModelState(self.stage)

    @property
    def ending(self) -> bool:
        """Whether it is retiring or retired."""
        return self.stage not in _RETIRE

    @property
    def audited(self) -> bool:
        """Whether the auditor has verified a version of it, or its destruction."""
        return self.stage in (SERVING, RETIRING, RETIRED)
