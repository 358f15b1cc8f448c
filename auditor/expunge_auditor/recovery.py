"""Catching up after a restore. The controller supplies what is missing, as the auditor itself signed it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates as evidence
from expunge.evidence import dsse, merkle
from expunge.evidence.checkpoints import Checkpoint, split_note
from expunge.evidence.commitments import manifest_root
from expunge.evidence.signing import digest, peek
from expunge.runtime.catching_up import recall
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1.data_pb2 import Leaf
from expunge.v1.recovery_pb2 import Audited, History, ModelHistory
from expunge.v1.statements_pb2 import Order, Seal, Signed, Version
from expunge.vocabulary import UNAUDITED, Action, Role
from expunge_auditor.judgement import resolution_for
from expunge_auditor.log import Log
from expunge_auditor.rechecks import UNSEEN
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.tables import certificates, entries, log_size, members, reliances


class Recovery:
    def __init__(self, party: Party, registry: Registry, log: Log, repairs: Repairs) -> None:
        self._party, self._registry, self._log, self._repairs = party, registry, log, repairs

    def catch_up(self) -> None:
        """Take up, in one transaction, all that the controller shows to have happened since the backup."""
        party, registry = self._party, self._registry
        with party.store.transaction() as tx:
            size = log_size(tx)
        history, known = recall(party, Role.CONTROLLER, size), registry.all()
        if wanted := [m.spec.name for m in history.models if self._behind(known.get(m.spec.name), m)]:
            history = recall(party, Role.CONTROLLER, size, wanted)
        with registry.lock, party.store.transaction() as tx:
            log_grew = self._extend_log(tx, size, history)
            for model in history.models:
                self._close_other_change(model)
                if model.spec.name in wanted:
                    self._replay(tx, model)
                if log_grew and (record := registry.all().get(model.spec.name)):
                    record.lapse = model.lapse
                    registry.save(record)
        if wanted or log_grew:
            text = "it was restored from an earlier backup, and has caught up from the controller"
            self._repairs.note("", text, blocking=False)

    def _behind(self, record: AuditedModel | None, model: ModelHistory) -> bool:
        if model.last_audit:
            return self._registry.outcome(model.spec.name, model.last_audit) is None
        if record is None or record.version is None:
            return model.HasField("number") and not (record and record.seal)
        return (model.retired, model.number) > (record.retired, record.version.number)

    def _close_other_change(self, model: ModelHistory) -> None:
        """The controller has one change open at a time, so any other was finished or cancelled."""
        record = self._registry.all(name=model.spec.name).get(model.spec.name)
        if model.change.change_id and model.change.change_id != (record and record.change_id):
            self._repairs.lose_change(model.spec.name, model.change.change_id)
        if record and record.change_id not in (None, model.change.change_id):
            self._registry.close_change(record)

    def _extend_log(self, tx: Transaction, size: int, history: History) -> bool:
        """An auditor that cannot rebuild a log which it has signed must never begin another."""
        if not history.checkpoint or Checkpoint.parse(split_note(history.checkpoint)[0]).size <= size:
            return False
        keys = self._party.directory.auditor.signing_keys
        signed = Checkpoint.verify(history.checkpoint, keys)
        own = tx.values(sa.select(entries.c.entry).order_by(entries.c.position))
        if merkle.root(merkle.leaf_hash(entry.encode()) for entry in (*own, *history.entries)) != signed.root:
            raise ExpungeError(
                Reason.DAMAGED,
                f"its log has {size:,} of the {signed.size:,} entries that it signed, "
                "and the controller cannot supply the rest; restore a later backup",
            )
        for entry in history.entries:
            self._log.append(tx, entry)
        for text in history.certificates:
            self._keep_certificate(tx, text, size, history.entries)
        revoked = {entry: size + place for place, entry in enumerate(history.entries)}
        unseen = {entry.split()[1] for entry in history.entries if entry.startswith("certificate ")}
        unseen |= set(tx.fact(UNSEEN).split())
        for row in tx.rows(certificates, revoked=None):
            unseen.discard(found := evidence.digest_of(dsse.Envelope.model_validate_json(row.envelope)))
            if position := revoked.get(evidence.log_entry("revocation", found)):
                tx.update(certificates, {"revoked": position}, position=row.position)
        tx.set_fact(
            UNSEEN, " ".join(d for d in sorted(unseen) if evidence.log_entry("revocation", d) not in revoked)
        )
        return True

    def _keep_certificate(self, tx: Transaction, text: str, size: int, added: Sequence[str]) -> None:
        """The log holds its hash, which is as good as a signature and outlasts a stolen key."""
        file = evidence.CertificateFile.model_validate_json(text)
        position = file.log.index
        entry = evidence.log_entry("certificate", evidence.digest_of(file))
        if not 0 <= position - size < len(added) or added[position - size] != entry:
            raise ExpungeError(Reason.BAD_PROOF, "the controller gave a certificate that is not in the log")
        erasure, envelope = evidence.erasure_in(file), file.model_dump_json(exclude={"log"})
        tag = evidence.tag_of(file)
        row = {"position": position, "request_id": erasure.request_id, "tag": tag, "envelope": envelope}
        tx.insert(certificates, row)
        held = [finding.model for finding in erasure.findings if finding.verdict not in UNAUDITED]
        tx.insert(reliances, *({"model": model, "position": position} for model in held))

    def _replay(self, tx: Transaction, model: ModelHistory) -> None:
        registry = self._registry
        record = registry.for_order(Order(model=model.spec, chains=model.chains))
        audits = [signed for signed in model.audits if self._is_new(record, signed)]
        if record.trained and not record.seal and model.HasField("seal"):
            self._take_seal(tx, record, model, audits)
        if record.version and record.version.number < model.number:
            # A snapshot of an earlier version holds people who have left. `Repairs` makes the next.
            record.snapshot = None
        registry.save(record)
        for signed in _in_order(record, audits):
            registry.accept(record, signed)

    def _is_new(self, record: AuditedModel, signed: Signed) -> bool:
        with suppress(ExpungeError):
            audit = self._party.keyring.verify(signed, Audited, Role.AUDITOR)
            return audit.model == record.name and not self._registry.outcome(record.name, audit.change_id)
        return False

    def _take_seal(
        self, tx: Transaction, record: AuditedModel, model: ModelHistory, audits: list[Signed]
    ) -> None:
        """Work back from today's members to those that were sealed, whose root the auditor signed."""
        seal = self._party.keyring.verify(model.seal, Seal, Role.AUDITOR)
        leaves = {member.pseudonym: member.commitment for member in model.members}
        for audit in sorted((peek(signed, Audited) for signed in audits), key=_place, reverse=True):
            for leaf in audit.leaves:
                leaves[leaf.pseudonym] = leaf.commitment
                if audit.action == Action.JOIN:
                    del leaves[leaf.pseudonym]
        manifest = (Leaf(pseudonym=p, commitment=commitment) for p, commitment in sorted(leaves.items()))
        record.seal = model.seal.SerializeToString()
        if (seal.model, seal.manifest) != (record.name, manifest_root(manifest)):
            # Its members are not proved, so no version of it may count as verified. It can still be retired.
            record.seal = None
            audits[:] = [signed for signed in audits if _place(peek(signed, Audited))[0]]
            self._repairs.note(record.name, f"it has lost track of {record.name}", blocking=not model.retired)
        record.standing.attested = seal.attested
        record.resolution = resolution_for(record.kind, seal.subjects, record.layout.width)
        tx.delete(members, model=record.name)
        tx.insert_all(
            members, ({"model": record.name, "pseudonym": p, "commitment": c} for p, c in leaves.items())
        )


def _place(audit: Audited) -> tuple[bool, int]:
    version = peek(audit.version, Version)
    return version.retired, version.number


def _in_order(record: AuditedModel, audits: Sequence[Signed]) -> Iterator[Signed]:
    """Those that can be accepted, one after another. A trained model's versions must leave no gap."""
    ordered = sorted(audits, key=lambda signed: _place(peek(signed, Audited)))
    versions = [peek(signed, Audited).version for signed in ordered]
    if not record.trained:
        own = (record.retired, record.version.number) if record.version else (False, 0)
        yield from (signed for signed in ordered if _place(peek(signed, Audited)) >= own)
        return
    following = {peek(version, Version).previous: place for place, version in enumerate(versions)}
    last = digest(record.standing.version) if record.version else b""
    if record.seal and not last:
        last = peek(Signed.FromString(record.seal), Seal).version
    while last in following and not record.retired:
        yield ordered[place := following.pop(last)]
        last = digest(versions[place])
    if ordered and peek(versions[-1], Version).retired and not record.retired:
        yield ordered[-1]
