"""The client that works from an operator's folder. The command line and scenarios both go through it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.arrays import Encoded, Floats
from expunge.client.customer import Answers
from expunge.client.exports import Export
from expunge.client.terms import Terms
from expunge.data.tables import Table
from expunge.errors import InputError
from expunge.evidence.grants import grants_of
from expunge.features.schema import Schema
from expunge.models.settings import Setting
from expunge.protocol import wire
from expunge.vocabulary import Audit
from expunge_operator.client.exports import export_subject
from expunge_operator.client.models import ModelCalls
from expunge_operator.client.schema_change import SchemaChange
from expunge_operator.folder import schemas
from expunge_operator.inputs.new_data import check_new_data
from expunge_operator.plan import GrantPlan
from expunge_operator.retraining_plan import RetrainingPlan

if TYPE_CHECKING:
    import pandas as pd


class FolderClient(ModelCalls):
    """The operator's client, which knows subjects by their ids, and signs for them with the folder's kits."""

    def export(self, subject: str) -> Export:
        """A subject's consents and records (Art. 20). Raises `InputError` if they never enrolled."""
        return export_subject(self, subject)

    def grant(self, plan: GrantPlan) -> pb.Grant:
        """Have the controller, or a processor, issue a grant. A repeat continues one that is under notice."""
        known = {record.grant.grant_id: record.grant for record in self.register().grants}.get(plan.grant_id)
        expires = wire.pack_time(self._in_days(plan.expires_days))
        if known and expires and known.HasField("expires"):
            expires = known.expires
        if plan.issuer is None:
            delegates = bool(plan.sub_processors) or plan.notice_days is not None
            terms = pb.Grant(
                grant_id=plan.grant_id,
                holder=plan.to,
                purposes=plan.purposes,
                expires=expires,
                depth=(limits.CHAIN_DEPTH - 1) * delegates if plan.depth is None else plan.depth,
                sub_processors=plan.sub_processors,
                notice_days=plan.notice_days,
            )
            return grants_of(self.ask(lambda s: s.IssueGrant, terms))[-1]
        issuer = self.peers.processor(plan.issuer)
        request = pb.DelegateRequest(
            grant_id=plan.grant_id,
            holder=plan.to,
            parent_id=plan.parent or "",
            purposes=plan.purposes,
            expires=expires,
            depth=plan.depth,
        )
        return grants_of(self.retry(lambda: issuer.call(lambda s: s.Delegate, request)))[-1]

    def retrain(
        self,
        model: str,
        *,
        kind: str | None = None,
        settings: Mapping[str, Setting] | None = None,
        audit: Audit | None = None,
        given: Path | None = None,
        without_missing: bool = False,
        schema: Path | str | None = None,
        data: Path | str | None = None,
        add_columns: Sequence[str] = (),
        skip: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        accept_changes: bool = False,
    ) -> pb.Model:
        """Order a model to be trained again, from everyone who still has a basis. `settle` waits for it.

        The arguments from `schema` on are as in `RetrainingPlan`. New records retrain every model.
        """
        columns = {
            "schema": schema,
            "data": data,
            "add_columns": add_columns,
            "skip": skip,
            "types": types or {},
        }
        changes = {"kind": kind, "settings": settings or {}, "audit": audit, "given": given}
        plan = RetrainingPlan.parse(
            changes
            | columns
            | {"model": model, "without_missing": without_missing, "accept_changes": accept_changes},
            "the order",
        )
        if plan.changes_schema:
            SchemaChange(self, plan).carry_out()
            return self.model(model)
        self.follow_schema()
        return self.order_retraining(self.retraining(plan, self.folder.schema))

    def predict(
        self, model: str, encoded: "Encoded | pd.DataFrame", *, check: bool = True
    ) -> tuple[tuple[str, ...], Floats]:
        """A model's classes, and its scores for a data frame or for encoded records."""
        answers = self.answers(model, encoded, check=check)
        return answers.classes, answers.scores

    def answers(
        self, model: str, encoded: "Encoded | pd.DataFrame | Table", *, check: bool = True, keep: bool = False
    ) -> Answers:
        """The same with a classifier's probabilities, as `CustomerClient.answers` gives them.

        A frame or a table is encoded by the model's own schema, even if the model is replaced meanwhile.
        """
        if isinstance(encoded, np.ndarray):
            return self.as_customer.answers(self.holder_of(model), model, encoded, check=check, keep=keep)
        table = encoded if isinstance(encoded, Table) else self._table_of(encoded)
        schema = self.folder.schema
        if schemas.read(self.folder).former:
            schema = self.schema_of(self.model(model).spec)
        try:
            return self._answers(model, table, schema, check, keep)
        except InputError:
            self.follow_schema()
            if (latest := self.schema_of(self.model(model).spec)) == schema:
                raise
        return self._answers(model, table, latest, check, keep)

    def _table_of(self, frame: "pd.DataFrame") -> Table:
        # pandas is slow to load, and whoever has a frame has loaded it.
        from expunge.data.frames import frame_table

        return frame_table(frame, self.folder.terms.read)

    def _answers(self, model: str, table: Table, schema: Schema, check: bool, keep: bool) -> Answers:
        check_new_data(table, self.folder.scenario, schema)
        encoded, terms = table.encode(schema), Terms(schema, None)
        return self.as_customer.answers(
            self.holder_of(model), model, encoded, terms=terms, check=check, keep=keep
        )

    def holder_of(self, model: str) -> str:
        """The processor that serves a model."""
        if model not in self._holders:
            self._holders[model] = self.model(model).spec.holder
        return self._holders[model]
