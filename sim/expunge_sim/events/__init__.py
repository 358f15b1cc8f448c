"""The events that a scenario can list: each class of these modules that declares a `do`."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from expunge_sim.events import (
    answers,
    attacks,
    base,
    commands,
    corrections,
    disks,
    faults,
    operations,
    rights,
    watching,
)

if TYPE_CHECKING:
    AnyEvent = base.Event
else:
    _modules = (rights, corrections, operations, answers, attacks, faults, commands, disks, watching)
    _found = (x for m in _modules for x in vars(m).values())
    _events = [x for x in _found if isinstance(x, type) and "do" in getattr(x, "model_fields", ())]
    AnyEvent = Annotated[reduce(or_, _events), Field(discriminator="do")]
