"""The events that a scenario can list. Each is told apart by its `do`."""

from typing import Annotated

from pydantic import Field

from expunge_sim.events import attacks, commands, disks, faults, operations, rights

AnyEvent = Annotated[
    rights.EraseEvent
    | rights.CheckEvent
    | rights.ConsentEvent
    | rights.PetitionEvent
    | rights.HoldEvent
    | rights.ExtendEvent
    | rights.LoseKitEvent
    | operations.NewModelEvent
    | operations.ChangeModelEvent
    | operations.NewGrantEvent
    | operations.EndEvent
    | operations.AdvanceEvent
    | operations.SwitchEvent
    | operations.OrderEvent
    | operations.PurgeEvent
    | attacks.AttackEvent
    | faults.FaultsEvent
    | faults.RecoverEvent
    | commands.CommandEvent
    | disks.BackupEvent
    | disks.RestoreEvent
    | disks.DamageEvent,
    Field(discriminator="do"),
]
