"""Taking back from the auditor the models, members and grants that a restore of the controller lost."""

from collections.abc import Iterable

import sqlalchemy as sa

from expunge.evidence.grants import grants_of
from expunge.evidence.signing import peek
from expunge.runtime.storage.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.recovery_pb2 import Audited, Member, ModelHistory
from expunge.v1.statements_pb2 import Chain, ModelSpec, Seal, Signed, Version
from expunge.vocabulary import Action, ModelState, Relation
from expunge_controller import tables
from expunge_controller.consent import Controller, purpose_named, retention_end
from expunge_controller.grants import ACTIVE, NOTICE
from expunge_controller.holders import lost_copy
from expunge_controller.lineage import Lineage, Model
from expunge_controller.salvage import Salvage
from expunge_controller.tables import bases, members, subjects
from expunge_controller.troubles import note_trouble

# In place of the notice version of a consent that was given after the backup.
UNKNOWN_NOTICE = "unknown"


class LostModels:
    def __init__(self, party: Controller, lineage: Lineage, salvage: Salvage) -> None:
        self._party, self._lineage, self._salvage = party, lineage, salvage

    def take_model(self, tx: Transaction, model: ModelHistory) -> list[str]:
        """Record a model as the auditor has it. Returns those who have left it since, or are leaving."""
        spec = model.spec
        for links in (granted.links for granted in model.chains):
            for end in range(1, len(links) + 1):
                self._take_grant(tx, Chain(links=links[:end]))
        if not (row := tx.row(tables.models, name=spec.name)):
            new = {"name": spec.name, "position": len(self._lineage.all()), "spec": spec.SerializeToString()}
            tx.insert(tables.models, new | {"state": ModelState.PENDING})
        columns: dict[str, object] = {"failure": "", "relative_error": None, "obstacle": "", "change": None}
        if row and row.restoring:
            # If its holder still needs a restore order, it says so again.
            columns["restoring"] = None
            note_trouble(
                self._party, lost_copy(self._lineage.get(spec.name)), blocking=False, owner=spec.holder
            )
        if model.HasField("number"):
            tx.drop_blobs(row and row.given)
            columns |= {"state": ModelState.SERVING, "version": model.number, "given": None}
        if model.HasField("seal") and not (row and row.state == ModelState.SERVING):
            columns["statements"] = pb.Model(statements=[model.seal]).SerializeToString()
        if model.change.action:
            columns["change"] = model.change.SerializeToString()
        self._lineage.update(spec.name, **columns)
        if model.retired or not model.HasField("number"):
            self._lineage.retire(
                spec.name, "it had ended, or was unfinished, when the controller was restored"
            )
        if model.retired:
            self._lineage.update(spec.name, state=ModelState.RETIRED, join_wanted=False)
        if spec.relation != Relation.TRAINED:
            return []
        if not model.members and not model.retired:
            self._suspect_everyone(tx, spec)
            return []
        return self._take_members(tx, model, row.version if row else 0)

    def _suspect_everyone(self, tx: Transaction, spec: ModelSpec) -> None:
        """Nobody knows who is in a model that was never sealed, so every request waits for its retirement."""
        enrolled = tx.values(sa.select(bases.c.pseudonym).filter_by(purpose=spec.purpose).distinct())
        row = {"model": spec.name, "site": spec.holder, "present": True, "fits": 0}
        tx.insert_all(members, (row | {"pseudonym": pseudonym} for pseudonym in enrolled))

    def _take_grant(self, tx: Transaction, chain: Chain) -> None:
        grant_id = grants_of(chain)[-1].grant_id
        row = {"chain": chain.SerializeToString(), "state": ACTIVE}
        if not tx.row(tables.grants, grant_id=grant_id):
            tx.insert(tables.grants, row | {"grant_id": grant_id, "noticed": self._party.clock.now()})
        tx.update(tables.grants, row, grant_id=grant_id, state=NOTICE)

    def _take_members(self, tx: Transaction, model: ModelHistory, known: int) -> list[str]:
        """`known` is the version that the controller had."""
        spec, own = model.spec, {row.pseudonym: row for row in tx.rows(members, model=model.spec.name)}
        audits = (peek(signed, Audited) for signed in oldest_first(model.audits))
        joined: dict[str, int | None] = {
            leaf.pseudonym: peek(audit.version, Version).number
            for audit in audits
            if audit.action == Action.JOIN
            for leaf in audit.leaves
        }
        leaving = list(model.change.pseudonyms) if model.change.action == Action.ERASE else []
        if model.change.action == Action.JOIN:
            joined |= dict.fromkeys(model.change.pseudonyms)
        enrolled = set(tx.values(sa.select(bases.c.pseudonym).filter_by(purpose=spec.purpose)))
        rows, fits = [], max(peek(model.seal, Seal).fits, 1) if model.HasField("seal") else 1
        for member in model.members:
            before, present = own.pop(member.pseudonym, None), bool(member.commitment)
            if member.pseudonym not in enrolled:
                self._enrol(tx, member, spec.purpose)
            if not present and member.version > known:
                leaving.append(member.pseudonym)
            rows.append(
                {
                    "model": spec.name,
                    "pseudonym": member.pseudonym,
                    "site": before.site if before else spec.holder,
                    "fits": before.fits if before and before.first_version is not None else fits,
                    "present": present,
                    "first_version": joined.get(member.pseudonym, 0),
                    "erased_version": None if present else member.version,
                    "verdict": None if present else member.verdict,
                }
            )
        tx.delete(members, model=spec.name)
        tx.insert_all(members, rows)
        # Their records were sent for an attempt that was never sealed, or for a join that never began.
        tx.insert_all(
            members, (row._asdict() | {"present": False, "first_version": None} for row in own.values())
        )
        return leaving

    def _enrol(self, tx: Transaction, member: Member, purpose: str) -> None:
        """Someone who enrolled after the backup. Their kit has the receipt, and the controller has not."""
        now, whose = self._party.clock.now(), {"pseudonym": member.pseudonym}
        if not tx.row(subjects, **whose):
            tx.insert(subjects, whose | {"site": "", "sequence": 0, "receipt": b""})
        if member.commitment:
            tx.update(subjects, {"commitment": member.commitment}, **whose)
            self._salvage.wanted.add(member.pseudonym)
        terms = purpose_named(self._party, purpose)
        row = whose | {"purpose": purpose, "notice_version": UNKNOWN_NOTICE, "given": now}
        tx.delete(bases, purpose=purpose, **whose)
        tx.insert(
            bases, *(row | {"basis": b, "expires": retention_end(terms, now)} for b in set(terms.bases))
        )

    def readmit(self, tx: Transaction, model: ModelHistory) -> None:
        """Those who are in a live model after their certified erasure have consented again."""
        erased = set(
            tx.values(sa.select(bases.c.pseudonym).filter_by(purpose=model.spec.purpose, erased=True))
        )
        for member in model.members:
            if member.commitment and member.pseudonym in erased and not model.retired:
                self._enrol(tx, member, model.spec.purpose)


def is_behind(own: Model | None, model: ModelHistory) -> bool:
    """Whether the auditor knows more of a model than a lost answer to the last call would explain."""
    if own is None:
        return True
    if own.state is ModelState.RETIRED or not model.HasField("number"):
        return False
    asked = own.change.change_id if own.change else ""
    last = peek(model.version, Version).change_id
    opened = model.change.change_id not in ("", asked)
    if not opened and (last == asked or last.startswith(f"{own.row.restoring}-")):
        return False
    if model.retired:
        return own.state is not ModelState.RETIRING
    number = own.row.version if own.row.state == ModelState.SERVING else -1
    return bool(model.number > number or (model.number == number and opened))


def oldest_first(audits: Iterable[Signed]) -> list[Signed]:
    def place(signed: Signed) -> tuple[bool, int, bool]:
        audit = peek(signed, Audited)
        version = peek(audit.version, Version)
        return version.retired, version.number, audit.action == Action.RESTORE

    return sorted(audits, key=place)
