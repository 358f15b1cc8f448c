"""The client that works from an operator's folder. The command line and scenarios both go through it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.arrays import Encoded, Floats
from expunge.client.customer import Answers
from expunge.evidence.grants import grants_of
from expunge.features.schema import Schema
from expunge.models.settings import Setting
from expunge.protocol import wire
from expunge.vocabulary import Audit
from expunge_operator.client.corrections import CorrectionCalls
from expunge_operator.inputs.models import provide
from expunge_operator.inputs.new_data import check_new_data
from expunge_operator.leads import lead_of
from expunge_operator.plan import GrantPlan, ModelPlan
from expunge_operator.retraining_plan import RetrainingPlan

if TYPE_CHECKING:
    import pandas as pd


class FolderClient(CorrectionCalls):
    """The operator's client, which knows subjects by their ids, and signs for them with the folder's kits."""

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

    def create_model(self, plan: ModelPlan) -> pb.Model:
        """Order a model to be trained or derived. `settle` waits for it."""
        new = self.new_model(plan, self.folder.schema)
        return self.retry(lambda: self.peers.controller.bulk(lambda s: s.CreateModel, new, pb.Model))

    def retrain(
        self,
        model: str,
        *,
        kind: str | None = None,
        settings: Mapping[str, Setting] | None = None,
        audit: Audit | None = None,
        given: Path | None = None,
        without_missing: bool = False,
    ) -> pb.Model:
        """Order a model to be trained again, from everyone who still has a basis. `settle` waits for it."""
        changes = {"kind": kind, "settings": settings or {}, "audit": audit, "given": given}
        plan = RetrainingPlan.parse(
            changes | {"model": model, "without_missing": without_missing}, "the order"
        )
        return self.order_retraining(self.retraining(plan, self.folder.schema))

    def retraining(self, plan: RetrainingPlan, schema: Schema) -> pb.Retraining:
        """The order for a retraining under this schema. Nothing is sent."""
        spec = self.model(plan.model).spec
        new = self.new_model(plan.successor(spec, self.folder.scenario), schema)
        return pb.Retraining(model=new, without_missing=plan.without_missing, generation=spec.generation)

    def new_model(self, plan: ModelPlan, schema: Schema) -> pb.NewModel:
        """The order for a model under this schema. Nothing is sent."""
        scenario = self.folder.scenario
        settings, given = provide(plan, scenario, schema, lambda: self.people)
        spec = pb.ModelSpec(
            name=plan.name,
            purpose=plan.purpose or scenario.purposes[0].name,
            holder=lead_of(scenario, plan),
            relation=plan.relation,
            kind=plan.kind,
            audit=plan.audit,
            sites=plan.sites or scenario.sites(),
            masked=plan.masked,
            source=plan.source or "",
            **wire.pack_settings(settings),
        )
        return pb.NewModel(spec=spec, given=wire.pack_arrays(given))

    def predict(
        self, model: str, encoded: "Encoded | pd.DataFrame", *, check: bool = True
    ) -> tuple[tuple[str, ...], Floats]:
        """A model's classes, and its scores for a data frame or for encoded records."""
        answers = self.answers(model, encoded, check=check)
        return answers.classes, answers.scores

    def answers(self, model: str, encoded: "Encoded | pd.DataFrame", *, check: bool = True) -> Answers:
        """The same with a classifier's probabilities, as `CustomerClient.answers` gives them."""
        if not isinstance(encoded, np.ndarray):
            # pandas is slow to load, and whoever has a frame has loaded it.
            from expunge.data.frames import frame_table

            check_new_data(table := frame_table(encoded, self.folder.terms.read), self.folder.scenario)
            encoded = table.encode(self.folder.schema)
        return self.as_customer.answers(self.holder_of(model), model, encoded, check=check)

    def holder_of(self, model: str) -> str:
        """The processor that serves a model."""
        if model not in self._holders:
            self._holders[model] = self.model(model).spec.holder
        return self._holders[model]
