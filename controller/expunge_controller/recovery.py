"""Catching up after a restore. The auditor knows every sealed model, its members and every certificate."""

import itertools
from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.evidence import certificates, dsse
from expunge.evidence.checkpoints import Checkpoint, split_note
from expunge.evidence.commitments import subject_tag
from expunge.evidence.grants import grants_of
from expunge.evidence.signing import peek
from expunge.runtime.catching_up import recall
from expunge.runtime.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.recovery_pb2 import Audited, KeptRequest, Member, ModelHistory
from expunge.v1.statements_pb2 import Chain, Erasure, ErasureRequest, ModelSpec, Seal, Signed, Version
from expunge.vocabulary import Action, Ground, ModelState, Relation, Role
from expunge_controller import tables
from expunge_controller.closing import Closing
from expunge_controller.consent import Controller, in_force, purpose_named, retention_end
from expunge_controller.grants import ACTIVE, NOTICE
from expunge_controller.history import keep_audit
from expunge_controller.holders import lost_copy
from expunge_controller.holds import LOST_REASON, Holds
from expunge_controller.lineage import Lineage, Model
from expunge_controller.requests import ADMITTED, CLEARED, CLOSED, RECEIVED, Requests
from expunge_controller.salvage import Salvage
from expunge_controller.tables import bases, members, subjects
from expunge_controller.troubles import note_trouble

RESTORED = (
    "it was restored from an earlier backup, and has caught up with the auditor's models, requests and "
    "certificates. Repeat any consent, hold, restriction, revoked grant or deletion of records since the "
    "backup, and any request that it does not list"
)
# In place of the notice version of a consent that was given after the backup.
UNKNOWN_NOTICE = "unknown"


class Recovery:
    def __init__(
        self, party: Controller, lineage: Lineage, requests: Requests, holds: Holds, closing: Closing
    ) -> None:
        self._holds = holds
        self._party, self._lineage, self._requests, self._closing = party, lineage, requests, closing

    def catch_up(self) -> None:
        """Take up, in one transaction, all that the auditor has verified or certified since the backup."""
        party, note = self._party, self._closing.witness.kept()
        size = Checkpoint.parse(split_note(note)[0]).size if note else 0
        history, known = recall(party, Role.AUDITOR, size), self._lineage.all()
        behind = [m.spec.name for m in history.models if _behind(known.get(m.spec.name), m)]
        with party.store.transaction() as tx:
            unheard = [
                m.spec.name
                for m in history.models
                if m.last_audit and not tx.row(tables.audits, change_id=m.last_audit, model=m.spec.name)
            ]
        if behind or unheard:
            history = recall(party, Role.AUDITOR, size, [*behind, *unheard])
        with party.store.transaction() as tx:
            salvage, models = Salvage(party, tx), [m for m in history.models if m.spec.name in behind]
            for model in history.models:
                for signed in _oldest_first(model.audits):
                    keep_audit(tx, signed)
            leaving = [(model, self._take_model(tx, model, salvage)) for model in models]
            likely = [pseudonym for _, pseudonyms in leaving for pseudonym in pseudonyms]
            lost = [self._take_certificate(tx, text, likely) for text in history.certificates]
            for model in models:
                self._readmit(tx, model, salvage)
            lost += [self._take_request(tx, kept, salvage) for kept in history.requests]
            for model, pseudonyms in leaving:
                self._finish_erasures(tx, model, pseudonyms)
            salvage.take_records(tx)
            if behind or any(lost):
                note_trouble(party, RESTORED, blocking=False)
        salvage.destroy_strays()

    def _take_model(self, tx: Transaction, model: ModelHistory, salvage: Salvage) -> list[str]:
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
        return self._take_members(tx, model, row.version if row else 0, salvage)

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

    def _take_members(self, tx: Transaction, model: ModelHistory, known: int, salvage: Salvage) -> list[str]:
        """`known` is the version that the controller had."""
        spec, own = model.spec, {row.pseudonym: row for row in tx.rows(members, model=model.spec.name)}
        audits = (peek(signed, Audited) for signed in _oldest_first(model.audits))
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
                self._enrol(tx, member, spec.purpose, salvage)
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

    def _enrol(self, tx: Transaction, member: Member, purpose: str, salvage: Salvage) -> None:
        """Someone who enrolled after the backup. Their kit has the receipt, and the controller has not."""
        now, whose = self._party.clock.now(), {"pseudonym": member.pseudonym}
        if not tx.row(subjects, **whose):
            tx.insert(subjects, whose | {"site": "", "sequence": 0, "receipt": b""})
        if member.commitment:
            tx.update(subjects, {"commitment": member.commitment}, **whose)
            salvage.wanted.add(member.pseudonym)
        terms = purpose_named(self._party, purpose)
        row = whose | {"purpose": purpose, "notice_version": UNKNOWN_NOTICE, "given": now}
        tx.delete(bases, purpose=purpose, **whose)
        tx.insert(
            bases, *(row | {"basis": b, "expires": retention_end(terms, now)} for b in set(terms.bases))
        )

    def _take_certificate(self, tx: Transaction, text: str, likely: list[str]) -> bool:
        """Do the controller's own part of a certified erasure again. Returns whether it had been lost."""
        envelope = dsse.Envelope.model_validate_json(text)
        erasure = certificates.erasure_in(envelope)
        if row := tx.row(tables.requests, request_id=erasure.request_id):
            if row.phase in (CLEARED, CLOSED):
                return False
        elif pseudonym := _subject_of(tx, envelope, erasure, likely):
            self._requests.order(
                ErasureRequest(
                    request_id=erasure.request_id,
                    pseudonym=pseudonym,
                    ground=erasure.ground,
                    purposes=erasure.purposes,
                )
            )
        else:
            return True
        case, retained = (
            self._requests.case(erasure.request_id),
            {r.purpose: r.bases for r in erasure.retained},
        )
        rows = tx.rows(bases, pseudonym=case.pseudonym, erased=False)
        rows = [row for row in rows if row.purpose in (erasure.purposes or [row.purpose])]
        for row in rows:
            if row.ended is None and row.basis not in retained.get(row.purpose, ()):
                which = {"pseudonym": row.pseudonym, "purpose": row.purpose, "basis": row.basis}
                tx.update(bases, {"ended": erasure.received.seconds}, **which)
        report = case.report
        report.started_by, report.purposes[:] = (
            erasure.started_by,
            sorted({r.purpose for r in rows} - {*retained}),
        )
        report.received.CopyFrom(erasure.received)
        report.ClearField("retained")
        report.retained.extend(erasure.retained)
        self._closing.clear(case)
        return True

    def _take_request(self, tx: Transaction, kept: KeptRequest, salvage: Salvage) -> bool:
        """Take a waiting request in again, with its deadline and holds. Returns whether it had been lost."""
        request = peek(kept.request, ErasureRequest)
        if not tx.row(subjects, pseudonym=request.pseudonym):
            return False
        for hold in map(pb.Hold.FromString, kept.holds):
            if not tx.row(tables.holds, hold_id=hold.hold_id):
                hold.reason = LOST_REASON
                with suppress(ExpungeError):
                    self._holds.place(hold)
        if tx.row(tables.requests, request_id=request.request_id):
            return False
        if kept.restricted:
            tx.update(subjects, {"restricted": True}, pseudonym=request.pseudonym)
        try:
            self._requests.submit(
                kept.request, salvage.ciphertext_of(request), received=kept.received.seconds
            )
        except ExpungeError:
            return False
        return True

    def _readmit(self, tx: Transaction, model: ModelHistory, salvage: Salvage) -> None:
        """Those who are in a live model after their certified erasure have consented again."""
        erased = set(
            tx.values(sa.select(bases.c.pseudonym).filter_by(purpose=model.spec.purpose, erased=True))
        )
        for member in model.members:
            if member.commitment and member.pseudonym in erased and not model.retired:
                self._enrol(tx, member, model.spec.purpose, salvage)

    def _finish_erasures(self, tx: Transaction, model: ModelHistory, leaving: Iterable[str]) -> None:
        """Someone who was being erased when their request was lost must not be trained on again."""
        purpose, now = model.spec.purpose, self._party.clock.now()
        for pseudonym in leaving:
            live = tx.first(
                bases.select().filter_by(pseudonym=pseudonym, purpose=purpose).where(in_force(now))
            )
            asked = (
                pb.Request.FromString(row.report).purposes
                for row in tx.rows(tables.requests, pseudonym=pseudonym, phase=[RECEIVED, ADMITTED])
            )
            if live and not any(purpose in (purposes or [purpose]) for purposes in asked):
                ground = Ground.NO_LONGER_NECESSARY
                self._requests.order(ErasureRequest(pseudonym=pseudonym, ground=ground, purposes=[purpose]))


def _behind(own: Model | None, model: ModelHistory) -> bool:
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


def _oldest_first(audits: Iterable[Signed]) -> list[Signed]:
    def place(signed: Signed) -> tuple[bool, int, bool]:
        audit = peek(signed, Audited)
        version = peek(audit.version, Version)
        return version.retired, version.number, audit.action == Action.RESTORE

    return sorted(audits, key=place)


def _subject_of(tx: Transaction, envelope: dsse.Envelope, erasure: Erasure, likely: list[str]) -> str | None:
    """A certificate does not name its subject, so each pseudonym is tried. None if none is theirs."""
    tag = certificates.Statement.model_validate_json(envelope.payload).subject[0].digest["sha256"]

    def everyone() -> Iterable[str]:
        yield from tx.values(sa.select(subjects.c.pseudonym))

    return next(
        (p for p in itertools.chain(likely, everyone()) if subject_tag(erasure.request_id, p) == tag), None
    )
