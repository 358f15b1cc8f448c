"""The calls of the controller's staff, who know subjects by their pseudonyms. `ask` makes any other."""

import secrets
import time
from collections.abc import Sequence
from functools import partial

from expunge import limits
from expunge import v1 as pb
from expunge.client.connection import Connection
from expunge.client.exports import Export
from expunge.client.terms import Terms
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.vocabulary import Ground, Right, Role


class OperatorClient(Connection):
    """A call returns once the controller has recorded it. `wait_for` awaits the work that follows."""

    role = Role.OPERATOR

    def order_erasure(self, pseudonym: str, ground: Ground, purposes: Sequence[str] = ()) -> pb.Request:
        """Start an erasure without the subject, from these purposes or from all."""
        order = pb.ErasureRequest(
            request_id=secrets.token_hex(16), pseudonym=pseudonym, ground=ground, purposes=purposes
        )
        return self.ask(lambda s: s.OrderErasure, order)

    def request(self, request_id: str, *, wait: bool = False) -> pb.Request:
        """A request's state and certificate. With `wait`, the controller first gives it time to finish."""
        return self.ask(lambda s: s.GetRequest, pb.RequestId(request_id=request_id, wait=wait))

    def requests(self) -> list[pb.Request]:
        """Every erasure request, oldest first, without its certificate."""
        return self._listed(pb.Page())

    def corrections(self) -> list[pb.Request]:
        """The same for corrections."""
        return self._listed(pb.Page(corrections=True))

    def _listed(self, page: pb.Page) -> list[pb.Request]:
        found = list[pb.Request]()
        while True:
            reply = self.ask(lambda s: s.ListRequests, page)
            found += reply.requests
            if not reply.next:
                return found
            page.start = reply.next

    def histories(self, pseudonyms: Sequence[str] = ()) -> pb.Histories:
        """What the controller holds on each of up to 500 subjects, with their requests and certificates.

        With none named, it is everyone who has a request, a hold or a restriction, and only the latest
        certificates.
        """
        found, query = pb.Histories(), pb.HistoryQuery(pseudonyms=pseudonyms)
        controller = self.peers.controller
        while True:
            reply = self.retry(lambda: controller.bulk(lambda s: s.ListHistories, query, pb.Histories))
            found.histories.extend(reply.histories)
            found.successors.update(reply.successors)
            if not reply.next:
                return found
            query.after = reply.next

    def settle(self) -> None:
        """Wait until the controller can do nothing more. A party that has just returned is given time."""
        self._settle([pb.Awaited()])

    def wait_for(
        self, *, request_ids: Sequence[str] = (), pseudonyms: Sequence[str] = (), models: Sequence[str] = ()
    ) -> None:
        """The same, for only the work on these requests' subjects, these subjects and these models.

        With none, it waits only until the controller has looked over its records once more.
        """
        named, most = {"request_ids": request_ids, "pseudonyms": pseudonyms, "models": models}, limits.AWAITED
        starts = range(0, max(1, *map(len, named.values())), most)
        parts = ({key: names[start : start + most] for key, names in named.items()} for start in starts)
        self._settle([pb.Awaited(only=True, **part) for part in parts])

    def _settle(self, awaited: list[pb.Awaited]) -> None:
        blocked_since = None
        while awaited:
            progress = self.ask(lambda s: s.Settle, awaited[0])
            if not progress.settled:
                continue
            if progress.blocked:
                blocked_since = blocked_since or time.monotonic()
                if time.monotonic() <= blocked_since + self.retry_seconds():
                    time.sleep(0.1)
                    continue
            awaited.pop(0)

    def access(self, pseudonym: str) -> pb.Access | None:
        """What the controller holds under a pseudonym, or `None` if it has never heard of it."""
        try:
            return self.ask(
                lambda s: s.ExerciseRight, pb.RightRequest(pseudonym=pseudonym, right=Right.ACCESS)
            )
        except ExpungeError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
            return None

    def export_of(self, pseudonym: str, terms: Terms) -> Export:
        """Use a subject's right of portability for them. Raises `NOT_FOUND` if they never enrolled."""
        asked = pb.RightRequest(pseudonym=pseudonym, right=Right.PORTABILITY)
        return Export.of(pseudonym, self.ask(lambda s: s.ExerciseRight, asked), terms)

    def revoke(self, grant_id: str) -> None:
        """End a grant and all below it, whose holders then destroy their models."""
        self.ask(lambda s: s.RevokeGrant, pb.GrantId(grant_id=grant_id))

    def change_model(self, model: str, change: str) -> pb.Model:
        """Order a `join` of everyone eligible, a `retire` or a `reaudit`."""
        request = pb.ModelChange(model=model, change=change)
        return self.ask(lambda s: s.ChangeModel, request)

    def order_retraining(self, asked: pb.Retraining) -> pb.Model:
        """Order a model to be trained again. A repeat changes nothing."""
        controller = self.peers.controller
        return self.retry(lambda: controller.bulk(lambda s: s.RetrainModel, asked, pb.Model, LONG_TIMEOUT))

    def enrolled(self) -> dict[str, bytes]:
        """By pseudonym, the commitment of everyone whose records a change of schema must encode again."""
        ask = partial(
            self.peers.controller.bulk, lambda s: s.ListEnrolled, pb.Empty(), pb.Enrolled, LONG_TIMEOUT
        )
        return {each.pseudonym: each.commitment for each in self.retry(ask).subjects}

    def propose_schema(self, asked: pb.SchemaProposal) -> pb.ProposedSchema:
        """Begin a change of schema, or give one up. Nothing is used until `switch_schema`."""
        bulk = self.peers.controller.bulk
        return self.retry(lambda: bulk(lambda s: s.ProposeSchema, asked, pb.ProposedSchema, LONG_TIMEOUT))

    def stage_records(self, batch: pb.StagedRecords) -> list[str]:
        """Send records under the proposed schema. Returns the pseudonyms of those that were taken."""
        bulk = self.peers.controller.bulk
        return list(
            self.retry(lambda: bulk(lambda s: s.StageRecords, batch, pb.Pseudonyms, LONG_TIMEOUT)).pseudonyms
        )

    def switch_schema(self, asked: pb.SchemaSwitch) -> None:
        """Put the proposed schema in force. `settle` waits for the retrainings."""
        self.retry(
            lambda: self.peers.controller.bulk(lambda s: s.SwitchSchema, asked, pb.Empty, LONG_TIMEOUT)
        )

    def model(self, name: str) -> pb.Model:
        """One model of the register. Raises `InputError` if there is none of that name."""
        known = {model.spec.name: model for model in self.register().models}
        if name not in known:
            raise InputError(
                f"there is no model called {name!r}; there are {', '.join(known)}", Reason.NOT_FOUND
            )
        return known[name]

    def delete_records(self) -> pb.Signed:
        """Have the controller and each custodian destroy the raw records. Returns a signed `Destruction`."""
        return self.ask(lambda s: s.DeleteRecords, pb.Empty())

    def evaluate(self, model: str, site: str, purpose: str) -> pb.Evaluation:
        """A served model's quality on a custodian's subjects of one purpose. Their records stay there."""
        asked, controller = (
            pb.EvaluationRequest(model=model, site=site, purpose=purpose),
            self.peers.controller,
        )
        return self.retry(lambda: controller.call(lambda s: s.EvaluateModel, asked, LONG_TIMEOUT))

    def recheck(self) -> list[str]:
        """Have the auditor check what every model serves now. Returns those that it could not check."""
        auditor = self.peers.auditor
        return list(
            self.retry(lambda: auditor.call(lambda s: s.Recheck, pb.RecheckRequest(), LONG_TIMEOUT)).unchecked
        )

    def register(self) -> pb.Register:
        """The controller's record of processing (Art. 30): purposes, grants, models and holds."""
        return self.ask(lambda s: s.GetRegister, pb.Empty())
