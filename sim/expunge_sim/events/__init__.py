"""The events that a scenario can list. Each is told apart by its `do`."""

from typing import Annotated

from pydantic import Field

from expunge_sim.events import attacks, commands, disks, faults, operations, poison, rights

AnyEvent = Annotated[
    rights.Erase
    | rights.Check
    | rights.Consent
    | rights.Petition
    | rights.Hold
    | rights.Extend
    | rights.LoseKit
    | operations.NewModel
    | operations.ChangeModel
    | operations.NewGrant
    | operations.End
    | operations.Advance
    | operations.Switch
    | operations.DeleteRecords
    | operations.Recheck
    | attacks.Attack
    | faults.Faults
    | faults.Recover
    | commands.Command
    | disks.Backup
    | disks.Restore
    | disks.Damage
    | poison.Purge,
    Field(discriminator="do"),
]
