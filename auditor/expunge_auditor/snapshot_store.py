"""The blobs that hold snapshots. One that has been written or read stays in memory as long as its blob."""

from collections.abc import Iterable

from expunge.errors import ExpungeError, Reason
from expunge.protocol.raw import state_pieces
from expunge.runtime.storage.store import Store
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.snapshots import Snapshot


class SnapshotStore:
    """Snapshots by the ids of their blobs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: dict[str, Snapshot] = {}
        self._latest: dict[str, str] = {}

    def keep(self, model: AuditedModel, snapshot: Snapshot) -> str:
        """Returns a snapshot's blob id. Save the model that refers to it in the same transaction."""
        with self._store.transaction() as tx:
            if model.expected and self._loaded.get(model.expected) is snapshot:
                return model.expected
            blob_id = tx.put_blob(*state_pieces(snapshot.flatten()))
            # What an earlier attempt left here, if its transaction failed, must not stay in memory.
            if (earlier := self._latest.get(model.name)) not in (model.snapshot, model.expected):
                self._loaded.pop(earlier or "", None)
            self._latest[model.name], self._loaded[blob_id] = blob_id, snapshot
            return blob_id

    def load(self, blob_id: str | None) -> Snapshot:
        """The snapshot in a blob. Raises `DAMAGED` if it cannot be read, and `WRONG_STATE` for None."""
        if blob_id is None:
            raise ExpungeError(Reason.WRONG_STATE, "the model is not sealed, or is retired")
        if snapshot := self._loaded.get(blob_id):
            return snapshot
        snapshot = Snapshot.parse(self._store.blobs.get(blob_id))
        with self._store.transaction() as tx:
            # It may have been destroyed while it was being read.
            return self._loaded.setdefault(blob_id, snapshot) if tx.has_blob(blob_id) else snapshot

    def drop(self, blob_ids: Iterable[str | None]) -> None:
        """Destroy these with the transaction's end."""
        for blob_id in filter(None, blob_ids):
            with self._store.transaction() as tx:
                tx.drop_blobs(blob_id)
                self._loaded.pop(blob_id, None)
