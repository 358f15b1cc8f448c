"""The calls that concern grants, models and the log."""

from expunge import limits, wire
from expunge.arrays import Floats, Steps
from expunge.errors import InputError, Reason
from expunge.evidence.grants import grants_of
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import controller_pb2 as pb
from expunge.v1.auditor_pb2 import ListEntriesRequest, RecheckRequest
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import DelegateRequest
from expunge.v1.statements_pb2 import Grant, ModelSpec, Signed
from expunge_sim.client.connection import Connection
from expunge_sim.plan import GrantPlan, ModelPlan
from expunge_sim.provisions import provide


class Operations(Connection):
    def grant(self, plan: GrantPlan) -> Grant:
        """Have the controller, or a processor, issue a grant. A repeat continues one that is under notice."""
        known = {record.grant.grant_id: record.grant for record in self.register().grants}.get(plan.grant_id)
        expires = wire.pack_time(self._in_days(plan.expires_days))
        if known and expires and known.HasField("expires"):
            expires = known.expires
        if plan.issuer is None:
            delegates = bool(plan.sub_processors) or plan.notice_days is not None
            terms = Grant(
                grant_id=plan.grant_id,
                holder=plan.to,
                purposes=plan.purposes,
                expires=expires,
                depth=(limits.CHAIN_DEPTH - 1) * delegates if plan.depth is None else plan.depth,
                sub_processors=plan.sub_processors,
                notice_days=plan.notice_days,
            )
            return grants_of(self._ask(lambda s: s.IssueGrant, terms))[-1]
        issuer = self.operator.processor(plan.issuer)
        request = DelegateRequest(
            grant_id=plan.grant_id,
            holder=plan.to,
            parent_id=plan.parent or "",
            purposes=plan.purposes,
            expires=expires,
            depth=plan.depth,
        )
        return grants_of(self._retry(lambda: issuer.call(lambda s: s.Delegate, request)))[-1]

    def revoke(self, grant_id: str) -> None:
        self._ask(lambda s: s.RevokeGrant, pb.GrantId(grant_id=grant_id))

    def create_model(self, plan: ModelPlan) -> pb.Model:
        """Order a model to be trained or derived. `settle` waits for it."""
        scenario = self.folder.scenario
        settings, given = provide(plan, scenario, self.folder.schema, lambda: self.population)
        sites = plan.sites or scenario.sites()
        spec = ModelSpec(
            name=plan.name,
            purpose=plan.purpose or scenario.purposes[0].name,
            holder=plan.holder or sites[0],
            relation=plan.relation,
            kind=plan.kind,
            settings=settings,
            audit=plan.audit,
            sites=sites,
            source=plan.source or "",
        )
        new = pb.NewModel(spec=spec, given=wire.pack_arrays(given))
        return self._retry(lambda: self.operator.controller.bulk(lambda s: s.CreateModel, new, pb.Model))

    def change_model(self, model: str, change: str) -> pb.Model:
        """Order a `join` of everyone eligible, a `retire` or a `reaudit`."""
        request = pb.ModelChange(model=model, change=change)
        return self._ask(lambda s: s.ChangeModel, request)

    def model(self, name: str) -> pb.Model:
        known = {model.spec.name: model for model in self.register().models}
        if name not in known:
            raise InputError(
                f"there is no model called {name!r}; there are {', '.join(known)}", Reason.NOT_FOUND
            )
        return known[name]

    def predict(self, model: str, steps: Steps) -> tuple[tuple[str, ...], Floats]:
        """A model's classes, and its scores for encoded records, from its holder's prediction API."""
        holder = self._holders.get(model) or self._holders.setdefault(model, self.model(model).spec.holder)
        return self._retry(lambda: self.customer.predict(holder, model, steps))

    def delete_records(self) -> Signed:
        return self._ask(lambda s: s.DeleteRecords, Empty())

    def recheck(self) -> list[str]:
        """Have the auditor check what every model serves now. Returns those that it could not check."""
        auditor = self.operator.auditor
        return list(
            self._retry(lambda: auditor.call(lambda s: s.Recheck, RecheckRequest(), LONG_TIMEOUT)).unchecked
        )

    def register(self) -> pb.Register:
        """The controller's record of processing (Art. 30): purposes, grants, models and holds."""
        return self._ask(lambda s: s.GetRegister, Empty())

    def log(self) -> list[str]:
        entries, page = list[str](), ListEntriesRequest()
        while found := self._retry(lambda: self.operator.auditor.call(lambda s: s.ListEntries, page)).entries:
            entries += found
            page.start = len(entries)
        return entries
