"""The blobs that hold snapshots. One that has been written or read stays in memory as long as its blob."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from expunge.errors import ExpungeError, Reason
from expunge.protocol.raw import state_pieces
from expunge.runtime.storage.store import Store
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.saved_models import SavedModels
from expunge_auditor.snapshots import Snapshot


class SnapshotStore:
    """Snapshots by the ids of their blobs."""

    def __init__(self, store: Store, models: SavedModels) -> None:
        self._store, self._models = store, models
        self._loaded: dict[str, Snapshot] = {}

    @contextmanager
    def keeping(self, model: AuditedModel, snapshot: Snapshot) -> Iterator[str]:
        """Write a snapshot, and only then begin a transaction. Save the model in it, with the id yielded."""
        if model.expected and self._loaded.get(model.expected) is snapshot:
            with self._models.transaction():
                yield model.expected
            return
        with self._store.new_blob(*state_pieces(snapshot.flatten())) as blob_id:
            self._loaded[blob_id] = snapshot
            try:
                with self._models.transaction() as tx:
                    yield tx.list_blob(blob_id)
            except BaseException:
                self._loaded.pop(blob_id, None)
                raise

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
