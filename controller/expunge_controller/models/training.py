"""From consenting subjects' records to a sealed model in service."""

import secrets
from collections.abc import Collection

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.background import giving_way
from expunge.errors import ExpungeError, Reason
from expunge.evidence.seal_answers import answer_challenge
from expunge.models.capabilities import adopts_weights, shown_under
from expunge.models.predictor import Predictor
from expunge.models.seal_sums import check_repeaters, is_probed
from expunge.protocol import wire
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.worker import at_once
from expunge.vocabulary import Action, Role
from expunge_controller.grants import Grants
from expunge_controller.models import cohorts, delivery, given, masking, repeat, site_seal
from expunge_controller.models.budget import check_budget, draws_noise, most_fits
from expunge_controller.models.lineage import Lineage, TrackedModel, members_of
from expunge_controller.models.orders import Orders
from expunge_controller.models.states import RETIRING_PENDING, RETIRING_SEALING, SEALING, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.private_terms import check_kind
from expunge_controller.tables import MemberRow


class Training:
    """Sends the records to the sites, has the holder train, and has the auditor seal the result."""

    def __init__(self, party: ControllerParty, grants: Grants, lineage: Lineage, orders: Orders) -> None:
        self._party, self._grants, self._lineage, self._orders = party, grants, lineage, orders

    @giving_way
    def train(self, model: TrackedModel, *, leaving_out: Collection[str] = ()) -> None:
        """One attempt. The model stays pending if anyone in it withdrew meanwhile, and is trained again."""
        try:
            self._train(model, leaving_out)
        finally:
            self._lineage.in_training.discard(model.name)

    def _train(self, model: TrackedModel, leaving_out: Collection[str]) -> None:
        party, spec = self._party, model.spec
        order = pb.Order(change_id=secrets.token_hex(16), action=Action.TRAIN)
        signed, arrays = self._orders.sign(model, order), given.without_offsets(party, model)
        check_kind(party.config, kind := wire.unpack_kind(spec))
        # Nobody becomes a member, and so has to wait for this model, while a site or the lead is down.
        masking.check_refusals(spec, self.release(model))
        # The auditor hears of it first, so that no restore of the controller leaves it held and unknown.
        party.peers.auditor.bulk(lambda stub: stub.OpenChange, pb.OpenRequest(order=signed), pb.Envelopes)
        sites = cohorts.choose(
            party, self._lineage, model, everyone=adopts_weights(kind, arrays), leaving_out=leaving_out
        )
        if answering := site_seal.answering_sites(party, model, sites):
            # A seal that the sites could not answer is refused before they train.
            is_probed(kind, spec.audit)
            check_repeaters(kind, spec.holder, answering)
        try:
            classes, rows = delivery.deliver(party, self._grants, model, signed, sites)
            request = masking.prepare(party, model, signed, classes, rows)
            cohorts.fill_manifest(party.store, sites, request.manifest)
            if draws_noise(model):
                # A fit is charged before it starts, since one that is cut short may still give its result.
                with party.store.transaction() as tx:
                    # Another lineage may have spent the budget since the cohort was chosen.
                    check_budget(tx, party.config.privacy_budget, self._lineage.all().values(), model, sites)
                    cohorts.update_members(tx, model.name, sites, fits=MemberRow.fits + 1)
            party.peers.processor(spec.holder).bulk(lambda stub: stub.Train, request, pb.Signed, LONG_TIMEOUT)
            rounds = site_seal.end_rounds(party, order, model.name, answering)
        finally:
            # A site's own word counts, whatever the lead has made of its refusal.
            masking.check_refusals(spec, statements := self.release(model))
        with party.store.transaction() as tx:
            # Those of an earlier attempt are out, now that the lead has replaced it.
            left_out = set(tx.scalars(members_of(model.name))).difference(sites)
            cohorts.update_members(tx, model.name, left_out, present=False)
            if not self._lineage.holds_ineligible(model):
                members = sa.update(MemberRow).filter_by(model=model.name, present=True)
                tx.execute(members.values(first_version=0))
                row = self._lineage.apply(model.name, ModelEvent.TRAINED)
                row.change = order.SerializeToString()
                row.statements = pb.Model(statements=statements).SerializeToString()
                if rounds:
                    given.keep_rounds(tx, row, rounds)

    def wind_up(self, model: TrackedModel) -> None:
        """Before a model is retired, have its sites destroy any records of its training or its seal."""
        if model.status.stage is RETIRING_PENDING:
            if self._party.store.read(sa.select(MemberRow).filter_by(model=model.name).limit(1)):
                self.release(model)
        elif model.status.stage is RETIRING_SEALING and (
            sites := site_seal.answering_sites(self._party, model)
        ):
            # Its holder serves it already, and must stop though a site stays away.
            self._orders.carry_out(model, pb.Order(change_id="retire", action=Action.RETIRE))
            self.release(site_seal.at_sites(model, sites))

    def release(self, model: TrackedModel) -> list[pb.Signed]:
        """Have every site destroy its records. Those that can be reached do, even if one cannot."""

        def release(site: str) -> pb.Signed:
            signed = self._party.peers.processor(site).call(
                lambda stub: stub.Release, pb.ModelName(model=model.name)
            )
            self._party.keyring.verify(signed, pb.Destruction, Role.PROCESSOR, site)
            return signed

        return list(at_once(release, [*model.spec.sites, model.spec.holder]).values())

    @giving_way
    def seal(self, model: TrackedModel) -> None:
        """Have the holder serve the trained model, and the auditor check it.

        The auditor calls `answer`, or the sites if any member has a custodian.
        """
        party, holder = self._party, self._party.peers.processor(model.spec.holder)
        serve = self._orders.sign(model, pb.Order(change_id="serve", action=Action.SERVE))
        holder.bulk(lambda stub: stub.Apply, pb.Instruction(order=serve), pb.Signed)
        order = model.change or pb.Order()
        with party.store.transaction() as tx:
            order.fits = most_fits(tx, model)
        request = pb.SealRequest(order=self._orders.sign(model, order))
        cohorts.fill_manifest(party.store, party.store.read(members_of(model.name)), request.manifest)
        destructions = {each.signer: each for each in pb.Model.FromString(model.row.statements).statements}
        if seal := destructions.pop(party.directory.auditor.name, None):
            # The auditor sealed it before this start, and the sites may still have its records.
            if sites := site_seal.answering_sites(party, model):
                destructions |= {each.signer: each for each in self.release(site_seal.at_sites(model, sites))}
        elif rounds := given.closed_rounds(party, model):
            answering = site_seal.at_sites(model, rounds)
            # No record moves while a site or the auditor is down.
            self.release(answering)
            party.peers.auditor.bulk(
                lambda stub: stub.OpenChange, pb.OpenRequest(order=request.order), pb.Envelopes
            )
            try:
                site_seal.prepare(party, self._grants, self._orders, answering, rounds, request)
                seal = self._ask_auditor(request)
            finally:
                destructions |= {each.signer: each for each in self.release(answering)}
        else:
            seal = self._ask_auditor(request)
        statements = pb.Model(statements=[seal, *destructions.values()])
        with party.store.transaction() as tx:
            row = self._lineage.apply(model.name, ModelEvent.SEALED)
            row.change, row.statements = None, statements.SerializeToString()

    def _ask_auditor(self, request: pb.SealRequest) -> pb.Signed:
        return self._party.peers.auditor.bulk(lambda stub: stub.SealModel, request, pb.Signed, LONG_TIMEOUT)

    @giving_way
    def answer(self, challenge: pb.SealChallenge) -> pb.SealAnswer:
        """Train the model again from its members' records, so that nothing is needed from its holder."""
        model = self._lineage.get(challenge.model)
        if model.status.stage is not SEALING:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not being sealed")
        if given.closed_rounds(self._party, model):
            raise ExpungeError(Reason.WRONG_STATE, f"the sites of {model.name} answer its seal")
        kind, layout = wire.unpack_kind(model.spec), wire.unpack_layout(model.spec.layout)
        state = repeat.trained_again(self._party, model, wire.unpack_arrays(challenge.attested))
        scores = Predictor.of(kind, layout, state).scores(wire.unpack_encoded(challenge.probes, layout))
        return answer_challenge(challenge, shown_under(model.spec.audit, kind, state), scores)
