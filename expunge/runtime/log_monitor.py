"""Keeping the auditor's last checkpoint, so as to notice a rewritten log."""

import threading

from expunge.errors import ExpungeError, Reason
from expunge.evidence import merkle
from expunge.evidence.checkpoints import Checkpoint
from expunge.runtime.party import Party
from expunge.v1 import CheckpointRequest, LogGrowth, LogState


def _tree_of(note: str) -> tuple[int, bytes]:
    """The size and root, which are all that two checkpoints of one log must share."""
    checkpoint = Checkpoint.peek(note)
    return checkpoint.size, checkpoint.root


class LogMonitor:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._lock = threading.Lock()

    def alarm(self) -> str:
        """Why this party no longer believes the log. Empty if it does."""
        with self._party.store.transaction() as tx:
            return tx.fact("log-alarm")

    def kept(self) -> str:
        """The last checkpoint that this party accepted, as a signed note. Empty if there is none."""
        with self._party.store.transaction() as tx:
            return tx.fact("checkpoint")

    def follow(self, growth: LogGrowth | None = None) -> LogState:
        """Move to the latest checkpoint if the log only grew. Otherwise raise `LOG_REWRITTEN`, for good.

        The auditor is asked for it, unless it has just sent the log's `growth` since the kept checkpoint.
        """
        with self._lock:
            if alarm := self.alarm():
                raise ExpungeError(Reason.LOG_REWRITTEN, alarm)
            note, latest = self._extending(self.kept(), growth)
            self._keep(note, latest, growth)
            return LogState(size=latest.size, checkpoint=note)

    def include(self, note: str, growth: LogGrowth | None = None) -> None:
        """Check that a checkpoint from a certificate belongs to the log that this party follows."""
        if _tree_of(self.follow(growth).checkpoint) == _tree_of(note):
            return
        with self._lock:
            Checkpoint.verify(note, self._party.directory.auditor.signing_keys)
            seen, _ = self._extending(note)
        if _tree_of(self.follow().checkpoint) != _tree_of(seen):
            raise ExpungeError(Reason.UNAVAILABLE, "the log grew while it was being checked")

    def _keep(self, note: str, latest: Checkpoint, growth: LogGrowth | None) -> None:
        with self._party.store.transaction() as tx:
            if not (kept := self.kept()) or _tree_of(kept) != (latest.size, latest.root):
                tx.set_fact("checkpoint", note)

    def _extending(self, note: str, growth: LogGrowth | None = None) -> tuple[str, Checkpoint]:
        party = self._party
        keys = party.directory.auditor.signing_keys
        # It was verified when it came. The log must extend it even if its key has been revoked since.
        known = Checkpoint.peek(note) if note else None
        request = CheckpointRequest(known_size=known.size if known else 0)
        if growth and growth.checkpoint.note and growth.known_size == request.known_size:
            reply = growth.checkpoint
        else:
            reply = party.peers.auditor.call(lambda stub: stub.GetCheckpoint, request)
        latest = Checkpoint.verify(reply.note, keys)
        try:
            if known and known.size:
                merkle.verify_consistency(known.size, latest.size, reply.consistency, known.root, latest.root)
        except ExpungeError:
            alarm = f"{party.directory.auditor.name} has rewritten its log: it contradicts its own checkpoint"
            with party.store.transaction() as tx:
                tx.set_fact("log-alarm", alarm)
                tx.set_fact("log-evidence", f"{note}\n{reply.note}")
            party.journal.record("log-rewritten")
            raise ExpungeError(Reason.LOG_REWRITTEN, alarm) from None
        return reply.note, latest
