"""The seal: before the raw records are deleted, a new model is compared with what those records give."""

import math
import secrets
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import SALT_BYTES, commit_state, manifest_root
from expunge.evidence.seal_answers import answer_challenge
from expunge.evidence.signing import digest
from expunge.models.capabilities import (
    Drifts,
    Retrains,
    attested_of,
    guarantee_of,
    shown_under,
    shows_adoption,
)
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Leaf, Order, Seal, SealAnswer, SealChallenge, SealRequest, Signed
from expunge.vocabulary import Action
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.examiner import synthetic
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import (
    NOT_TRAINED,
    OWN_NOISE,
    Discrepancy,
    Unrepeatable,
    agree,
    check_draws,
    resolution_for,
    size,
)
from expunge_auditor.q2 import Unspanned
from expunge_auditor.registry import Registry
from expunge_auditor.site_totals import SiteTotals
from expunge_auditor.snapshots import Snapshot

DIRECTIONS = 4
# Two converged fits stop at slightly different places, and their curvatures differ by this much.
PRODUCT_TOLERANCE = 1e-8

NOT_REPEATED = (
    "the model shown is not the one that repeating its training gives: its holder used other records or "
    "another seed, or has other versions of the model's libraries"
)


class Sealing:
    """Checks each newly trained model, and keeps its first snapshot."""

    def __init__(self, party: Party, registry: Registry, inspection: Inspection) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._turns = defaultdict[str, threading.Lock](threading.Lock)
        self._manifests: dict[str, Sequence[Leaf]] = {}

    def seal(self, request: SealRequest) -> Signed:
        """The signed seal, which a repeated call gets again. Raises `SEAL_REFUSED` for a wrong model.

        After an `Overlap` the model is retired or is being trained anew, so the seal is not begun again.
        """
        order = self._party.read_order(request.order, Action.TRAIN)
        # Sites answer only one challenge, so a repeat waits for the first call. Nothing else does.
        with self._turns[order.model.name], self._registry.locked(order.model, ordered=True):
            model = self._registry.for_order(order)
            if model.seal:
                return Signed.FromString(model.seal)
            if model.retired or not model.trained or not order.chains:
                raise ExpungeError(
                    Reason.WRONG_STATE, f"{model.name} is not a granted model awaiting its seal"
                )
            self._manifests[model.name] = request.manifest
            try:
                return self._seal(model, order, request)
            finally:
                del self._manifests[model.name]

    def under_way(self, pseudonym: str) -> dict[str, bytes]:
        """A subject's commitment in each model that is being sealed, whose members are not yet stored."""
        found = {}
        for name, manifest in self._manifests.copy().items():
            # The controller lists a manifest in the order of its pseudonyms.
            at = bisect_left(manifest, pseudonym, key=lambda leaf: leaf.pseudonym)
            if at < len(manifest) and manifest[at].pseudonym == pseudonym:
                found[name] = manifest[at].commitment
        return found

    def _seal(self, model: AuditedModel, order: Order, request: SealRequest) -> Signed:
        registry, subjects = self._registry, len(request.manifest)
        unsealed = model.copy()
        model.resolution = resolution_for(model.kind, subjects, model.layout.design_width)
        try:
            with registry.locks.released():
                root = manifest_root(request.manifest)
                snapshot = self._examine(model, request, root, order.change_id)
        except (Discrepancy, Unspanned, Unrepeatable) as discrepancy:
            # Its members are recorded all the same: none gets a certificate until it is destroyed.
            self._store_members(unsealed, request)
            self._party.journal.record("seal", model=model.name, passed=False, reason=discrepancy.message)
            reason = discrepancy.reason if isinstance(discrepancy, Unrepeatable) else Reason.SEAL_REFUSED
            raise ExpungeError(reason, f"the seal is refused: {discrepancy}") from None
        seal = Seal(
            model=model.name,
            manifest=root,
            subjects=subjects,
            version=digest(model.last_verified.version),
            fits=order.fits,
            generation=model.spec.generation,
            attested=model.last_verified.attested,
        )
        signed = self._party.signer.sign(seal)
        model.seal = signed.SerializeToString()
        self._store_members(unsealed, request)
        with registry.snapshots.keeping(model, snapshot) as model.snapshot:
            registry.save(model)
        self._party.journal.record("seal", model=model.name, passed=True, subjects=subjects)
        self._party.journal.record("holds", what="snapshot", model=model.name, version=0)
        return signed

    def _store_members(self, unsealed: AuditedModel, request: SealRequest) -> None:
        self._registry.save(unsealed)
        self._registry.set_members(unsealed.name, request.manifest)

    def _examine(self, model: AuditedModel, request: SealRequest, root: bytes, change_id: str) -> Snapshot:
        """The challenge is chosen after the holder has committed, and it and its answer are never stored."""
        kind, examiner, probes = model.kind, self._inspection.examiner(model), synthetic(model.layout)
        with holder_answers():
            shown = self._inspection.show(model)
            version, state = shown.version, shown.state
            if version.retired or version.number or version.manifest != root:
                raise Discrepancy("the holder did not commit to this manifest")
            if kind.declared and state.classes != kind.declared:
                raise Discrepancy("the model does not have the declared classes")
            attested = attested_of(kind, state)
            # Only a model that an earlier release of Expunge began has no `noise` on record.
            if (model.last_verified.noise or shown.draws.size) and not shown.drawn_for(change_id):
                raise Discrepancy(OWN_NOISE)
            check_draws(kind, state, shown.draws, shown.draws)
            # A state that is a program's input is not loaded until it is known to be the true one.
            release = None if isinstance(kind, Retrains) else examiner.observe(state, shown.draws)
            anchored = not isinstance(kind, Drifts) or kind.starts_with_noise(state)
        challenge = SealChallenge(
            model=model.name, probes=wire.pack_encoded(probes), attested=wire.pack_arrays(attested)
        )
        directions = {}
        if isinstance(kind, Drifts):
            rng = np.random.default_rng()
            for name in state.arrays.keys() - {kind.displacement, *kind.parameters}:
                columns = np.atleast_2d(state.arrays[name]).shape[-1]
                directions[name] = rng.standard_normal((columns, DIRECTIONS))
                challenge.directions[name].CopyFrom(wire.pack_array(directions[name]))
        else:
            challenge.salt = secrets.token_bytes(SALT_BYTES)
        resolution, mixing = model.resolution, None
        if request.HasField("sites"):
            rebuilt = SiteTotals(self._party, self._registry.locks, model, request).rebuild(state, probes)
            answer = answer_challenge(
                challenge, shown_under(model.spec.audit, kind, rebuilt.state), rebuilt.scores
            )
            if rebuilt.mixing is not None:
                # These scores do not come from the holder's own solve, so all of its rounding shows.
                resolution = resolution_for(
                    kind, len(request.manifest), model.layout.design_width, most=math.inf
                )
                mixing = rebuilt.mixing
        else:
            answer = self._ask_controller(challenge)
        if release is None and commit_state(challenge.salt, state) != answer.commitment:
            if (
                not request.HasField("sites")
                and self._ask_controller(challenge).commitment != answer.commitment
            ):
                raise Unrepeatable(kind.name)
            raise Discrepancy(NOT_REPEATED)
        with holder_answers():
            release = release or examiner.observe(state, shown.draws)
            served = release.exact.scores(probes)
        _check_form(state, answer)
        if not agree(
            wire.unpack_array(answer.scores), served if mixing is None else mixing @ served, resolution
        ):
            raise Discrepancy(NOT_TRAINED)
        if challenge.salt and commit_state(challenge.salt, state) != answer.commitment:
            raise Discrepancy(
                "the Hessian and other sums shown are not those of the consenting subjects' records"
            )
        for name, direction in sorted(directions.items()):
            product = wire.unpack_array(answer.products[name])
            error = size(np.atleast_2d(state.arrays[name]) @ direction - product)
            if not error <= PRODUCT_TOLERANCE * size(product):
                raise Discrepancy(f"the {name} shown is not that of the consenting subjects' records")
        examiner.check_observed(release)
        if not anchored:
            raise Discrepancy("the anchor that drift is measured from does not have the agreed noise")
        model.last_verified.version.CopyFrom(shown.signed)
        adopted = model.spec.adopted or shows_adoption(kind, state, model.layout.design_width)
        model.last_verified.attested = bool(attested) or adopted
        model.last_verified.guarantee = guarantee_of(kind, adopted=adopted)
        return examiner.snapshot(state, shown.draws, release)

    def _ask_controller(self, challenge: SealChallenge) -> SealAnswer:
        """It trains the model anew for each call."""
        return self._party.peers.controller.bulk(lambda s: s.AnswerSeal, challenge, SealAnswer, LONG_TIMEOUT)


def _check_form(state: State, answer: SealAnswer) -> None:
    shapes = {name: tuple(array.shape) for name, array in answer.shapes.items()}
    if state.classes != tuple(answer.classes) or shapes != {k: v.shape for k, v in state.arrays.items()}:
        raise Discrepancy("the state does not have the classes and arrays that training gives")
