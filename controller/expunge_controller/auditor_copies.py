"""Copies of the auditor's log and audit statements, from which it catches up if it is ever restored."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.signing import peek
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Audited, ListEntriesRequest, LogGrowth, Signed
from expunge_controller.tables import AuditRow, LogEntryRow

_SIZE = sa.select(sa.func.max(LogEntryRow.position) + 1)
_AUDIT = sa.select(AuditRow.position).filter_by(model=sa.bindparam("model"), change_id=sa.bindparam("change"))
_LAST_AUDIT = sa.select(sa.func.max(AuditRow.position)).filter_by(model=sa.bindparam("model"))


class CopyingLogMonitor(LogMonitor):
    """A log monitor that also keeps every entry of the log, up to its checkpoint."""

    def size(self) -> int:
        """How many entries it has."""
        return self._party.store.read(_SIZE)[0] or 0

    def _keep(self, note: str, latest: Checkpoint, growth: LogGrowth | None) -> None:
        start = self.size()
        entries = list(growth.entries if growth and growth.known_size == start else ())
        while start + len(entries) < latest.size:
            asked = ListEntriesRequest(start=start + len(entries))
            if not (page := self._party.peers.auditor.call(lambda stub: stub.ListEntries, asked).entries):
                raise ExpungeError(Reason.BAD_PROOF, "the auditor does not list the entries that it signed")
            entries += page
        with self._party.store.transaction() as tx:
            placed = zip(range(start, latest.size), entries, strict=False)
            tx.insert_all(LogEntryRow, ({"position": position, "entry": entry} for position, entry in placed))
            super()._keep(note, latest, growth)


def has_audit(tx: Transaction, model: str, change_id: str) -> bool:
    """Whether the statement about this change is kept."""
    return tx.scalar(_AUDIT, {"model": model, "change": change_id}) is not None


def keep_audit(tx: Transaction, signed: Signed) -> None:
    """Store an auditor's statement once. A model's statements must come oldest first."""
    audit, data = peek(signed, Audited), signed.SerializeToString()
    if not has_audit(tx, audit.model, audit.change_id):
        last = tx.scalar(_LAST_AUDIT, {"model": audit.model}) or 0
        tx.add(AuditRow(model=audit.model, position=last + 1, change_id=audit.change_id, signed=data))
