"""A site's share of a seal. This processor is no custodian, so it has no parts."""

import numpy as np
from hashes import manifest_root, state_commitment, tagged
from kinds import Exact, kind_of
from masks import Masks
from party import SUITE
from wire import ONE, from_array, require

from expunge.v1.data_pb2 import State
from expunge.v1.processor_pb2 import AcceptedRounds, ClosedRounds, SealSums
from expunge.v1.statements_pb2 import Signed


def close_rounds(party, model, last):
    signed = party.sign(AcceptedRounds(model=model, rounds=[last]))
    return ClosedRounds(rounds=SUITE.encrypt(signed.SerializeToString(), party.envelope_key.public_key()))


class Sealing:
    def __init__(self, party, order, terms):
        signed = Signed.FromString(SUITE.decrypt(terms.rounds, party.envelope_key))
        accepted = party.verify(signed, AcceptedRounds, "processor")
        ours = (signed.signer, accepted.model) == (party.name, terms.model)
        require(ours, "RECORDS_MISMATCH", "These are the rounds of another training.")
        self.party, self.spec, self.masks = party, order.model, Masks(party, order)
        self.kind, self.classes, self.last = kind_of(order.model), list(terms.classes), accepted.rounds[0]
        self.exact, self.asked, self.masked = isinstance(self.kind, Exact), None, None

    def answer(self, challenge, summarise):
        """The piece that is asked for, and whether it is the last."""
        both = (
            state_commitment(b"", State(arrays=each)) for each in (challenge.broadcast, challenge.directions)
        )
        asked = tagged("seal", *both)
        require(self.asked in (None, asked) and not challenge.round, "WRONG_STATE", "Another challenge.")
        if not self.asked:
            accepted = self.last.classes == self.classes and not self.last.declined
            require(accepted and not (self.exact and challenge.broadcast), "SEAL_REFUSED", "No such round.")
            arrays = {} if self.exact else {"theta": self.last.broadcast["theta"]}
            point = {name: from_array(array) for name, array in arrays.items()}
            sums = summarise(self.classes, point)
            sums["seal.rows"], whole = sums["counts"].sum(), self.exact and self.spec.audit == "q1"
            if not whole:
                self.conceal(sums, point, {name: from_array(a) for name, a in challenge.directions.items()})
            self.masks.agree(challenge.mask_keys)
            question = state_commitment(asked, State(classes=self.classes, arrays=arrays))
            self.asked, self.masked = asked, self.masks.mask(self.party.auditor, 0, question, sums, whole)
        answer, size = SealSums(parts=manifest_root({}), sums=self.masked), 8 if self.masked.whole else 16
        end = size * (challenge.first + challenge.count)
        answer.sums.first, answer.sums.words = (
            challenge.first,
            self.masked.words[size * challenge.first : end],
        )
        return answer, end >= len(self.masked.words)

    def conceal(self, sums, point, directions):
        fits = all(each.ndim <= 3 and each.shape[-1] <= 8 for each in directions.values())
        require(fits and "pulls" in directions, "BAD_INPUT", "These are not directions for eight probes.")
        if self.exact:
            sums["seal.scores"] = directions["pulls"].T @ sums.pop("moments") / ONE
            return
        share = point["theta"] / len(self.spec.sites)
        gradient = (sums.pop("gradient") + self.kind.l2 * share).ravel("F")
        scores = directions["probes"].T @ share - np.tensordot(gradient, directions["pulls"], 1).T
        sums["seal.scores"] = scores * [-0.5, 0.5] if len(self.classes) == 2 else scores
        sums["loss"] += self.kind.l2 / 2 * (point["theta"] * share).sum()
        sums["slopes"] = gradient @ directions["random"]
