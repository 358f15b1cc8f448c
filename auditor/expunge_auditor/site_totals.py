"""Rebuilding a new model from its sites' masked totals, where the controller does not have the records."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from expunge import v1 as pb
from expunge.aggregation.masks import Total
from expunge.arrays import Arrays, Encoded, Floats
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_parts, manifest_root
from expunge.limits import MIB
from expunge.models.capabilities import attested_of
from expunge.models.kind import State
from expunge.models.predictor import Predictor
from expunge.models.seal_sums import (
    PROBES,
    ROWS,
    SCORES,
    AnswersProbes,
    Converges,
    check_repeaters,
    is_probed,
)
from expunge.models.training import train, with_offsets
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.bad_answers import judging_answers
from expunge_auditor.judgement import NOT_TRAINED, Discrepancy, Unrepeatable
from expunge_auditor.locks import Locks

# The most numbers that the auditor has from all the sites at once. Larger answers come in pieces.
NUMBERS_AT_ONCE = 64 * MIB // 16


@dataclass(frozen=True)
class Rebuilt:
    """What the records give. It is never stored."""

    state: State
    """Its parameters are missing or zero if the sites answered only probes."""
    scores: Floats
    mixing: Floats | None = None
    """The combinations of the probes that `scores` are for, if not for the probes themselves."""


class SiteTotals:
    """One seal's calls to the sites. Wrong answers raise `Discrepancy`, and an outage `UNAVAILABLE`."""

    def __init__(self, party: Party, locks: Locks, model: AuditedModel, request: pb.SealRequest) -> None:
        self._party, self._locks, self._model, self._terms = party, locks, model, request.sites
        self._roots = _roots_of_parts(request)
        if not self._roots or not self._roots.keys() <= set(model.spec.sites):
            raise InputError(f"the seal of {model.name} can be answered only by its own sites")
        check_repeaters(model.kind, model.spec.holder, self._roots)
        self._round = 0
        self._ended: set[str] = set()
        self._scores: Floats | None = None

    def rebuild(self, shown: State, probes: Encoded) -> Rebuilt:
        """The state and the probes' scores that the records give. From `shown` it takes what is attested."""
        with judging_answers(
            Unrepeatable,
            refused="the sites' answers give no model",
            nonsense="the state shown and the sites' answers do not fit together",
        ):
            return self._rebuild(shown, probes)

    def _rebuild(self, shown: State, probes: Encoded) -> Rebuilt:
        kind, classes = self._model.kind, tuple(self._terms.classes)
        mixing, directions = None, {}
        if is_probed(kind, self._model.spec.audit) and isinstance(kind, AnswersProbes):
            mixing = np.random.default_rng().standard_normal((PROBES, len(probes))) / len(probes) ** 0.5
            directions = kind.probe_directions(
                shown, mixing @ kind.lift(kind.frozen(shown), self._model.layout.design(probes))
            )
        given, collect = (
            attested_of(kind, shown) | wire.unpack_arrays(self._terms.given),
            partial(self._total, directions),
        )
        if not isinstance(kind, Converges):
            state = train(kind, self._model.layout.design_width, classes, given, collect)
        elif (total := collect({})) and (converged := kind.converged_state(classes, total)):
            state = with_offsets(converged, given)
        else:
            raise Discrepancy(NOT_TRAINED)
        if (counted := kind.record_count(state)) is not None:
            self._check_rows(counted)
        if mixing is None:
            return Rebuilt(state, Predictor.of(kind, self._model.layout, state).scores(probes))
        return Rebuilt(state, np.zeros(0) if self._scores is None else self._scores, mixing)

    def _total(self, directions: Arrays, broadcast: Arrays) -> Arrays | None:
        """The total of the next round, or None if a site declined it in training."""
        challenge = pb.SumsChallenge(
            model=self._model.name,
            change_id=self._terms.change_id,
            mask_keys=self._terms.mask_keys,
            round=self._round,
            broadcast=wire.pack_arrays(broadcast),
            directions=wire.pack_arrays(directions),
            count=NUMBERS_AT_ONCE // len(self._roots) // 2 * 2,
        )
        self._round += 1
        total = None
        with ThreadPoolExecutor(len(self._roots)) as threads:
            while total is None or challenge.first < total.size:
                # A site answers once, so a seal that can no longer be stored must not go on asking.
                self._locks.check()
                for answer in list(threads.map(partial(self._ask, challenge), self._roots)):
                    if not answer.HasField("sums"):
                        return None
                    total = total or Total(answer.sums)
                    total.add(answer.sums, challenge.first, challenge.count)
                challenge.first += challenge.count
        sums = total.sums()
        self._check_rows(float(sums.pop(ROWS).sum()))
        self._scores = sums.pop(SCORES, None)
        return sums

    def _ask(self, challenge: pb.SumsChallenge, site: str) -> pb.SealSums:
        if site in self._ended and not challenge.first:
            raise _not_accepted_by(site)
        peer = self._party.peers.processor(site)
        try:
            answer = peer.bulk(lambda stub: stub.AnswerSums, challenge, pb.SealSums, LONG_TIMEOUT)
        except ExpungeError as error:
            if error.transient:
                raise ExpungeError(error.reason, f"the seal waits for {site}: {error}") from None
            if error.reason is Reason.SEAL_REFUSED:
                raise _not_accepted_by(site) from None
            if error.reason is Reason.NOT_REPEATABLE:
                raise Unrepeatable(self._model.kind.name, f" at {site}") from None
            # A site's own words could be anything, so only the reason is kept.
            raise Discrepancy(f"the answer of {site} cannot be used ({error.reason.name})") from None
        if answer.parts != self._roots[site]:
            raise Discrepancy(f"{site} did not train on exactly the subjects that the manifest has for it")
        if not answer.more:
            self._ended.add(site)
        return answer

    def _check_rows(self, counted: float) -> None:
        if counted != self._terms.rows:
            raise Discrepancy(
                f"the sites summed {counted:,.0f} records, and the subjects enrolled {self._terms.rows:,}"
            )


def _not_accepted_by(site: str) -> Discrepancy:
    return Discrepancy(f"the model does not follow from the rounds that {site} accepted")


def _roots_of_parts(request: pb.SealRequest) -> dict[str, bytes]:
    """By site, the Merkle root of its parts. Raises `InputError` unless they make up the manifest."""
    manifest, roots, divided = request.manifest, {}, dict[int, list[bytes]]()
    for site, parts in sorted(request.sites.parts.items()):
        if max(parts.members, default=-1) >= len(manifest):
            raise InputError(f"{site} is said to have a part of someone who is not in the manifest")
        roots[site] = manifest_root(
            pb.Leaf(
                pseudonym=manifest[at].pseudonym,
                commitment=parts.commitments.get(at) or manifest[at].commitment,
            )
            for at in parts.members
        )
        for at in parts.members:
            divided.setdefault(at, []).append(parts.commitments.get(at) or manifest[at].commitment)
    if any(commit_parts(parts) != manifest[at].commitment for at, parts in divided.items()):
        raise InputError(
            "the sites' parts are not those that the manifest commits to", Reason.RECORDS_MISMATCH
        )
    return roots
