"""Making the orders for models."""

from expunge import v1 as pb
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge_operator.client.corrections import CorrectionCalls
from expunge_operator.inputs.models import provide
from expunge_operator.leads import lead_of
from expunge_operator.plan import ModelPlan
from expunge_operator.retraining_plan import RetrainingPlan


class ModelCalls(CorrectionCalls):
    """An order has whatever the scenario and the schema decide for it."""

    def create_model(self, plan: ModelPlan) -> pb.Model:
        """Order a model to be trained or derived. `settle` waits for it."""
        self.follow_schema()
        new = self.new_model(plan, self.folder.schema)
        return self.retry(lambda: self.peers.controller.bulk(lambda s: s.CreateModel, new, pb.Model))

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
