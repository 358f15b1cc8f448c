"""A folder's other schemas: those that some model still serves under, and one that is proposed."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from expunge.batches import in_batches
from expunge.client.kits import Kit
from expunge.features.schema import Schema
from expunge.v1 import Register
from expunge.vocabulary import ModelState
from expunge_operator.folder import notes
from expunge_operator.folder.hashed_subjects import ROW_CHECKS
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.plan import DataPlan

NOTE = "schemas"
_BATCH_KITS = 1_000


class Proposal(BaseModel):
    """What the scenario will have, if the controller puts this change in force."""

    change_id: str
    features: Schema
    data: DataPlan
    same_encoding: bool


class OtherSchemas(BaseModel):
    """The note. Write it only under the folder's lock."""

    format: Literal[1] = 1
    former: dict[str, Schema] = Field(default_factory=dict)
    """By the digest that a model's spec has."""
    proposal: Proposal | None = None


def read(folder: OperatorFolder) -> OtherSchemas:
    """Empty if there are none."""
    with suppress(ValidationError):
        return OtherSchemas.model_validate(folder.read_note(NOTE, {}))
    return OtherSchemas()


def with_digest(folder: OperatorFolder, digest: str) -> Schema:
    """The schema that a model's spec names, even one that is only proposed here. Else the folder's."""
    if digest == folder.schema.digest:
        return folder.schema
    if (others := read(folder)).proposal and digest == others.proposal.features.digest:
        return others.proposal.features
    return others.former.get(digest, folder.schema)


def write(folder: OperatorFolder, others: OtherSchemas) -> None:
    """With no schema in it, the note is deleted."""
    if others.former or others.proposal:
        folder.write_note(NOTE, others.model_dump(mode="json", exclude_none=True))
        return
    for path in reversed(notes.paths(folder.harness, NOTE)):
        path.unlink(missing_ok=True)


def follow(folder: OperatorFolder, register: Register) -> None:
    """End a proposal that the controller has ended, and drop unused schemas. Hold the lock."""
    others = read(folder)
    before, proposal = others.model_copy(), others.proposal
    if proposal and proposal.change_id != register.proposed_change:
        # A restored controller may know the schema, and no longer which change brought it.
        restored = not (register.schema_change or proposal.same_encoding)
        restored &= register.schema.digest == proposal.features.digest
        _end_proposal(folder, proposal, in_force=restored or proposal.change_id == register.schema_change)
        others.proposal = None
    used = {model.spec.schema.digest for model in register.models if model.state != ModelState.RETIRED}
    others.former = {digest: schema for digest, schema in others.former.items() if digest in used}
    if not others.proposal:
        others.former.pop(folder.schema.digest, None)
    if others != before:
        write(folder, others)


def _end_proposal(folder: OperatorFolder, proposal: Proposal, *, in_force: bool) -> None:
    """Give the kits and the scenario what was proposed, or else drop it. It can be repeated."""
    files = folder.subjects
    for subjects in in_batches(list(folder.pseudonyms), _BATCH_KITS):
        kits = [kit for kit in map(files.usable_kit, subjects) if kit and _end(kit, proposal, in_force)]
        if kits:
            files.begin(kits)
            files.finish(kits)
    if folder.hashed and (checks := folder.read_note(ROW_CHECKS, {})):
        folder.write_note(ROW_CHECKS, _row_checks(checks, proposal, in_force))
    if in_force:
        changed = {"features": proposal.features, "data": proposal.data}
        folder.write_scenario(folder.scenario.model_copy(update=changed))


def _end(kit: Kit, proposal: Proposal, in_force: bool) -> bool:
    """Returns whether the kit has changed."""
    staged, kit.staged = kit.staged, None
    if in_force and staged and kit.staged_for == proposal.change_id:
        kit.take(staged)
    elif in_force and kit.records and kit.staged_for != proposal.change_id and not proposal.same_encoding:
        kit.set_aside()
        return True
    return staged is not None


def staged_row_check(change_id: str, enrolled: str, staged: str) -> str:
    """A row's check while a change is proposed. It is the enrolled one, which comes first, that counts."""
    return f"{enrolled.split()[0]} {change_id[:8]} {staged}"


def _row_checks(checks: dict[str, str], proposal: Proposal, in_force: bool) -> dict[str, str]:
    """A check that was taken keeps the change's id, so that a repeat does not take it for one left out."""
    found, tag = {}, proposal.change_id[:8]
    for name, (enrolled, *rest) in ((name, check.split()) for name, check in checks.items()):
        if in_force and rest[:1] == [tag]:
            found[name] = f"{rest[1] if rest[1:] else enrolled} {tag}"
        elif proposal.same_encoding or not in_force:
            found[name] = enrolled
    return found
