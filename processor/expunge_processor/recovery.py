"""Noticing that a held model is damaged or out of date, and mending it on the controller's order."""

import time
from collections.abc import Iterator
from contextlib import suppress

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_state
from expunge.evidence.signing import peek
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.catching_up import CatchUp, recall
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Draws, HoldingsReport, ModelHistory, ModelSpec, Order, Signed, VerifiedModel, Version
from expunge.vocabulary import Action, Relation, Role
from expunge_processor.changes import OrderExecutor
from expunge_processor.holdings import Holding, Holdings, LeafChanges, shown_part, unpack_blob

# How often a processor with nothing amiss tells the controller what it holds.
REPORT_SECONDS = 10
_BEHIND = "it is from an earlier backup, and is not the version that was last verified"


class ProcessorRecovery:
    def __init__(self, party: Party, holdings: Holdings) -> None:
        self._party, self._holdings = party, holdings
        self.catch_up = CatchUp(party.name, self._compare_with_auditor)
        self._may_predict = False
        self._specs: dict[str, ModelSpec] = {}
        self._report_due = 0.0

    def allow_predictions(self) -> None:
        """Raises `UNAVAILABLE` until the auditor, or else the controller, has named the latest versions."""
        if not self._may_predict:
            try:
                self.catch_up.ensure()
            except ExpungeError as error:
                try:
                    self._compare_with_controller()
                except ExpungeError:
                    raise error from None
            self._may_predict = True

    def tick(self) -> None:
        """Tell the controller what is held and what is damaged, and destroy what it says has ended."""
        with suppress(ExpungeError):
            self.catch_up.ensure()
            if self._holdings.damaged or time.monotonic() > self._report_due:
                self._report()
            self._destroy_unlisted()

    def restore_or_retire_damaged(
        self, changes: OrderExecutor, signed: Signed, order: Order
    ) -> Signed | None:
        """Carry out a `restore`, or retire a damaged model. None for any other order, which may go on."""
        name = order.model.name
        self.catch_up.ensure()
        self._specs[name] = order.model
        with suppress(ExpungeError):
            self._holdings.find(name)
        if order.action == Action.RESTORE:
            answer = self._restore(changes, signed, order)
        elif order.action == Action.RETIRE and name in self._holdings.damaged:
            answer = self._retire(order)
        else:
            answer = None
        if not self._destroy_unlisted() and answer is None and order.action != Action.SERVE:
            # The next version would say that every earlier one is destroyed.
            raise ExpungeError(
                Reason.DAMAGED,
                f"{self._party.name} keeps files from before its restore "
                f"until {', '.join(self._irreplaceable())} is mended or retired",
            )
        return answer

    def _compare_with_auditor(self) -> None:
        for known in recall(self._party, Role.AUDITOR).models:
            self._compare(known, self._holdings.has_signed(known.spec.name, known.version))
        for name in self._holdings.live():
            with suppress(ExpungeError):
                self._holdings.find(name)
        self._destroy_unlisted()

    def _compare_with_controller(self) -> None:
        for known in recall(self._party, Role.CONTROLLER).models:
            own = self._holdings.stored(known.spec.name, with_state=False)
            self._compare(known, own is not None and own.version.number >= known.number and not known.retired)

    def _compare(self, known: ModelHistory, up_to_date: bool) -> None:
        own = self._holdings.stored(known.spec.name, with_state=False)
        if known.HasField("number") and not up_to_date and not (own and own.version.retired):
            self._specs[known.spec.name] = known.spec
            self._holdings.mark_damaged(known.spec.name, _BEHIND)

    def _report(self) -> None:
        report = HoldingsReport(models=self._holdings.live(), damaged=list(self._holdings.damaged))
        with self._party.dial() as peers:
            ended = peers.controller.call(lambda stub: stub.ReportHoldings, report).models
        for name in {*ended} & {*report.models, *report.damaged}:
            self._retire(Order(change_id="retire", action=Action.RETIRE, model=self._spec(name)))
        self._report_due = time.monotonic() + REPORT_SECONDS

    def _destroy_unlisted(self) -> bool:
        """Returns whether none is left. They are kept while one may be the only good copy of a model."""
        if self._party.store.unlisted and not self._irreplaceable():
            self._party.store.destroy_unlisted()
        return not self._party.store.unlisted

    def _irreplaceable(self) -> list[str]:
        """The damaged models that cannot be made again from a source."""
        damaged = sorted(self._holdings.damaged)
        return [name for name in damaged if self._spec(name).relation in (Relation.TRAINED, Relation.OTHER)]

    def _spec(self, name: str) -> ModelSpec:
        own = self._holdings.stored(name, with_state=False)
        return own.spec if own else self._specs[name]

    def _retire(self, order: Order) -> Signed:
        holdings, name = self._holdings, order.model.name
        with holdings.lock(name):
            before = holdings.stored(name, with_state=False)
            if before and before.version.retired:
                holdings.damaged.pop(name, None)
                return before.signed
            after = holdings.retirement(order, before)
            holdings.commit_restored(after, {}, order.change_id)
            return after.signed

    def _restore(self, changes: OrderExecutor, signed: Signed, order: Order) -> Signed:
        holdings, name = self._holdings, order.model.name
        with holdings.lock(name):
            if name not in holdings.damaged and (answer := holdings.answer_to(order)):
                return answer
            before = holdings.stored(name, with_state=False)
            if before and before.version.retired:
                return before.signed
            members: LeafChanges = {}
            if order.model.relation == Relation.TRAINED:
                after, members = self._verified(signed, order)
            else:
                after = changes.derive(signed, order, before)
            holdings.commit_restored(after, members, order.change_id)
            return after.signed

    def _verified(self, signed: Signed, order: Order) -> tuple[Holding, LeafChanges]:
        """The last verified version, signed again under a new salt, and its members. Its draws stay."""
        self._party.check_grant(order)
        kept = self._party.peers.auditor.bulk(
            lambda stub: stub.GetVerifiedModel, signed, VerifiedModel, LONG_TIMEOUT
        )
        spec, version = order.model, peek(kept.version, Version)
        state = wire.unpack_state(kept.state) if kept.HasField("state") else self._own_copy(spec, version)
        verified = Holding(spec, kept.version, state, b"", serving=True)
        draws = Draws(values=kept.draws, statement=version.drawn) if version.HasField("drawn") else None
        after = self._holdings.next_version(
            order, verified, state, number=version.number, manifest=version.manifest, draws=draws
        )
        return after, {member.pseudonym: member.commitment or None for member in kept.members}

    def _own_copy(self, spec: ModelSpec, version: Version) -> State:
        for state, salt in self._readable_states(spec.name):
            if commit_state(salt, shown_part(spec, state)) == version.commitment:
                return state
        raise ExpungeError(
            Reason.DAMAGED,
            f"{self._party.name} has no good copy of {spec.name}, and under Q2 nobody else has its "
            "parameters; put its latest keys/ and blobs/ back, or retire it",
        )

    def _readable_states(self, name: str) -> Iterator[tuple[State, bytes]]:
        with suppress(ExpungeError):
            if (own := self._holdings.stored(name)) and own.state:
                yield own.state, own.salt
        yield from (unpack_blob(blob)[:2] for blob in self._party.store.read_unlisted())
