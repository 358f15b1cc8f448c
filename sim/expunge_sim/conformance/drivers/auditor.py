"""Calling the auditor, as the controller would."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from expunge import v1 as pb
from expunge.evidence.commitments import commit_state
from expunge.evidence.signing import peek
from expunge.models.capabilities import shown_under
from expunge.models.training import fit
from expunge.protocol import wire
from expunge.vocabulary import Action, Ground, Relation, Verdict
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, Environment
from expunge_sim.conformance.expectations import expect_equal, setting_up
from expunge_sim.conformance.people import Person, records_of


class AuditorModel(ProcessorModel):
    """A model that can also be sealed, and whose changes can be opened and audited."""

    def seal(self, order: pb.Signed | None = None, manifest: Sequence[pb.Leaf] = ()) -> pb.Signed:
        self.env.stand_ins[CONTROLLER].scripts["AnswerSeal"] = lambda challenge, _: self._answer(challenge)
        request = pb.SealRequest(order=order or self.training, manifest=manifest or self.manifest)
        return self.env.client(AUDITOR).call("SealModel", request, pb.Signed)

    def sealed(self) -> Self:
        with setting_up():
            self.served().seal()
        return self

    def open(self, order: pb.Signed, people: Sequence[Person]) -> Sequence[pb.Envelope]:
        """Open a change at the auditor. Returns the people's records, encrypted to the holder."""
        auditor, context = self.env.entry(AUDITOR), peek(order, pb.Order).change_id
        request = pb.OpenRequest(order=order, envelopes=[p.envelope(auditor, context) for p in people])
        return self.env.client(AUDITOR).call("OpenChange", request, pb.Envelopes).envelopes

    def audit(self, order: pb.Signed) -> pb.Outcome:
        return self.env.client(AUDITOR).call("AuditChange", order, pb.Outcome)

    def carry_out(self, action: Action, *people: Person, version: int = 0) -> pb.Signed:
        """As set-up, open a change and have the holder apply it. Returns the order, not yet audited."""
        order = self.order(action, people, version=version)
        with setting_up():
            self.apply(order, self.open(order, people) if people else ())
        return order

    def expect_verdict(self, what: str, order: pb.Signed, verdict: Verdict) -> pb.Outcome:
        outcome, count = self.audit(order), len(peek(order, pb.Order).pseudonyms) or 1
        found = [finding.verdict for finding in outcome.findings]
        expect_equal(f"the verdicts on {what}", found, [verdict.value] * count)
        return outcome

    def settle(self, action: Action, *people: Person, version: int = 0) -> None:
        """An honest change that the case only builds on."""
        order = self.carry_out(action, *people, version=version)
        with setting_up():
            self.expect_verdict("an honest change", order, Verdict.VERIFIED)

    def followed(self, relation: Relation, *path: str) -> Self:
        """A derived model whose first copy is made and verified."""
        derived = self.derived(relation, *path)
        derived.settle(Action.FOLLOW)
        return derived

    def _answer(self, challenge: pb.SealChallenge) -> pb.SealAnswer:
        kind, rows = wire.unpack_kind(self.spec), wire.unpack_rows(records_of(self.people), self.layout)
        state = fit(kind, rows, self.given)
        shown = shown_under(self.spec.audit, kind, state)
        probes = self.features(wire.unpack_encoded(challenge.probes, self.layout))
        directions = wire.unpack_arrays(challenge.directions)
        return pb.SealAnswer(
            classes=state.classes,
            scores=wire.pack_array(probes @ kind.weights(state)),
            products=wire.pack_arrays({k: np.atleast_2d(shown.arrays[k]) @ v for k, v in directions.items()}),
            commitment=commit_state(challenge.salt, shown),
            shapes={name: pb.Array(shape=array.shape) for name, array in shown.arrays.items()},
        )


def claim_for(env: Environment, person: Person, *purposes: str) -> pb.Claim:
    """The controller's claim to have carried out a new request of this person's."""
    request = person.request(Ground.CONSENT_WITHDRAWN)
    request.MergeFrom(pb.ErasureRequest(public_key=person.signer.public_key, purposes=purposes))
    destruction = env.signers[CONTROLLER].sign(
        pb.Destruction(scope=request.request_id, destroyed=["envelope"])
    )
    signed = person.signer.sign(request)
    return pb.Claim(request=signed, received=wire.pack_time(env.now()), destruction=destruction)
