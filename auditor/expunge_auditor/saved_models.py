"""The table of models, and a copy of it in memory from which every read is answered."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import sqlalchemy as sa

from expunge.runtime.storage.store import Store, Transaction
from expunge.v1 import Finding, ModelSpec
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.tables import AuditedModelRow

# Pairs of a model and one of its seals, audits or versions, as `Registry.expect` takes them.
Missing = frozenset[tuple[str, str | int]]

_MISSING = "expected-statements"
_PLAIN = ("resolution", "seal", "snapshot", "change_id", "expected", "lapse", "change")
_UPDATE = sa.update(AuditedModelRow).where(AuditedModelRow.name == sa.bindparam("which"))


@dataclass(frozen=True)
class _Contents:
    models: Mapping[str, AuditedModel]
    missing: Missing


class _Thread(threading.local):
    uncommitted: _Contents | None = None


class SavedModels:
    """A thread sees what is committed, and what it has itself written. Reading waits for no transaction."""

    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, _Thread()
        # It is taken before the store's own, and kept until the copy shows what the transaction did.
        self._writing = threading.RLock()
        self._committed: _Contents | None = None

    @property
    def models(self) -> Mapping[str, AuditedModel]:
        """By name, in order. Neither the mapping nor a model in it ever changes."""
        return self._contents().models

    @property
    def missing(self) -> Missing:
        """What is known to exist, and is not stored."""
        return self._contents().missing

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """As `Store.transaction`. It must not begin inside one of those."""
        if self._thread.uncommitted:
            with self._store.transaction() as tx:
                yield tx
            return
        with self._writing:
            self._thread.uncommitted = before = self._contents()
            try:
                with self._store.transaction() as tx:
                    yield tx
                self._committed = self._thread.uncommitted
            except BaseException:
                if self._thread.uncommitted is not before:
                    # A commit that reported an error may still have happened, so the table is read again.
                    self._committed = None
                raise
            finally:
                self._thread.uncommitted = None

    def put(self, model: AuditedModel) -> AuditedModel:
        """Store a model, and return the copy of it that `models` now has."""
        columns = {column: getattr(model, column) for column in _PLAIN}
        columns.update(spec=model.spec.SerializeToString(), standing=model.last_verified.SerializeToString())
        with self.transaction() as tx:
            models = {**self.models, model.name: model.copy()}
            if model.name in self.models:
                tx.execute(_UPDATE, columns | {"which": model.name})
            else:
                tx.insert_all(AuditedModelRow, [columns | {"name": model.name}])
                models = dict(sorted(models.items()))
            self._thread.uncommitted = replace(self._contents(), models=models)
        return models[model.name]

    def remove(self, name: str) -> None:
        """Delete a model's row."""
        with self.transaction() as tx:
            tx.execute(sa.delete(AuditedModelRow).filter_by(name=name))
            others = {other: model for other, model in self.models.items() if other != name}
            self._thread.uncommitted = replace(self._contents(), models=others)

    def set_missing(self, missing: Missing) -> None:
        """Store these in place of those that were missing."""
        with self.transaction() as tx:
            if missing != self.missing:
                tx.set_fact(_MISSING, json.dumps(list(missing)))
                self._thread.uncommitted = replace(self._contents(), missing=missing)

    def _contents(self) -> _Contents:
        if contents := self._thread.uncommitted or self._committed:
            return contents
        with self._writing:
            self._committed = self._committed or self._read()
            return self._committed

    def _read(self) -> _Contents:
        with self._store.transaction() as tx:
            rows = sorted(self._store.read(sa.select(AuditedModelRow)), key=lambda row: row.name)
            missing = frozenset((name, change) for name, change in json.loads(tx.fact(_MISSING) or "[]"))
            return _Contents({row.name: _from_row(row) for row in rows}, missing)


def _from_row(row: AuditedModelRow) -> AuditedModel:
    plain = {column: getattr(row, column) for column in _PLAIN}
    return AuditedModel(ModelSpec.FromString(row.spec), Finding.FromString(row.standing), **plain)
