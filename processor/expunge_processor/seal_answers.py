"""A site's side of a seal: it answers the auditor again, under masks, what it answered the lead."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from expunge import v1 as pb
from expunge.aggregation.masks import Masks, Share
from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import commit_state, tagged_hash
from expunge.models.capabilities import Retrains
from expunge.models.kind import Kind, State
from expunge.models.rounds import Terms, alike, same
from expunge.models.seal_sums import PROBES, ROWS, AnswersProbes, Converges, is_past_noise, is_probed
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.vocabulary import Role

_ROUNDS = "accepted rounds"


def note_round(
    kind: Kind, classes: Sequence[str], broadcast: Arrays, sums: Arrays | None
) -> pb.AcceptedRound:
    """What a site keeps of a round for the seal. `sums` is its answer, or None if it declined.

    A training that is repeated must give the same bits, and its broadcasts are whole models. So of those it
    keeps only hashes.
    """
    if isinstance(kind, Retrains) and sums is not None:
        return pb.AcceptedRound(classes=classes, question=_hash(broadcast), answer=_hash(sums))
    return pb.AcceptedRound(classes=classes, broadcast=wire.pack_arrays(broadcast), declined=sums is None)


def _hash(arrays: Arrays) -> bytes:
    return commit_state(b"", State((), arrays))


def close_rounds(party: Party, accepted: pb.AcceptedRounds) -> bytes:
    """The rounds, signed and encrypted to this site, so that the controller can keep them until the seal."""
    signed = party.signer.sign(accepted).SerializeToString()
    return envelopes.encrypt_to_self(signed, _ROUNDS, party.envelope_key)


def open_rounds(party: Party, closed: bytes) -> pb.AcceptedRounds:
    """What `close_rounds` was given. Raises unless this site made it."""
    signed = wire.decode(pb.Signed, envelopes.decrypt_own(closed, _ROUNDS, party.envelope_key))
    return party.keyring.verify(signed, pb.AcceptedRounds, Role.PROCESSOR, party.name)


class SealAnswers:
    """One site's answers to one seal: each accepted round once, in order."""

    def __init__(self, party: Party, order: pb.Order, terms: Terms, accepted: pb.AcceptedRounds) -> None:
        self._party, self._spec, self._terms, self._accepted = party, order.model, terms, accepted
        self._kind = wire.unpack_kind(order.model)
        self.masks = Masks(order, party.signer)
        self.finished = False
        """Whether it has given the last piece of the last round."""
        self._asked: list[bytes] = []
        self._share: Share | None = None
        self._lock = threading.Lock()

    def answer(
        self, sent: pb.SumsChallenge, rows: int, summarise: Callable[[Sequence[str], Arrays], Arrays]
    ) -> pb.SealSums:
        """One piece. Raises `SEAL_REFUSED` if this site accepted no such round in training."""
        broadcast, directions = wire.unpack_arrays(sent.broadcast), wire.unpack_arrays(sent.directions)
        asked = tagged_hash("seal", _hash(broadcast), _hash(directions))
        with self._lock:
            if sent.round == len(self._asked):
                point = self._accepted_point(sent.round, broadcast)
                if not self.masks.agreed:
                    self.masks.agree(sent.mask_keys, self._party.keyring)
                self._share = None
                if not (noted := self._accepted.rounds[sent.round]).declined:
                    own = summarise(self._terms.classes, point)
                    if noted.answer and noted.answer != _hash(own):
                        message = f"{self._party.name} has not got the answer that it gave in training"
                        raise ExpungeError(Reason.NOT_REPEATABLE, message)
                    sums = self._conceal(own, point, directions)
                    sums[ROWS] = np.array(float(rows))
                    question = commit_state(asked, State(self._terms.classes, point))
                    whole = self._kind.sums_are_whole(point) and not directions
                    auditor = self._party.directory.auditor.name
                    self._share = self.masks.share(auditor, sent.round, question, sums, whole=whole)
                self._asked.append(asked)
            elif self._asked[sent.round :] != [asked]:
                raise ExpungeError(Reason.WRONG_STATE, "a seal asks about each round once, and in order")
            answer = pb.SealSums(
                parts=self._accepted.parts, more=len(self._asked) < len(self._accepted.rounds)
            )
            if self._share is not None:
                answer.sums.CopyFrom(self._share.piece(sent.first, sent.count))
                numbers = 1 + sum(array.size for array in self._share.sums.values())
                self.finished = not answer.more and sent.first + sent.count >= numbers
            return answer

    def _accepted_point(self, number: int, broadcast: Arrays) -> Arrays:
        """What to summarise at. It is never a broadcast of the auditor's choice, which could be a probe."""
        kind, rounds = self._kind, self._accepted.rounds
        if number < len(rounds) and tuple(rounds[number].classes) == self._terms.classes:
            accepted = wire.unpack_arrays(rounds[number].broadcast)
            if rounds[number].question:
                if rounds[number].question == _hash(broadcast):
                    return broadcast
            elif isinstance(kind, Converges):
                if not rounds[number].declined:
                    return kind.last_point(accepted)
            # Only a broadcast that follows from totals may differ by rounding.
            elif (alike if number else same)(accepted, broadcast) and is_past_noise(
                kind, self._terms, accepted
            ):
                return accepted
        raise ExpungeError(Reason.SEAL_REFUSED, f"{self._party.name} accepted no such round in training")

    def _conceal(self, own: Arrays, point: Arrays, directions: Arrays) -> Arrays:
        kind = self._kind
        if not (is_probed(kind, self._spec.audit) and isinstance(kind, AnswersProbes)):
            return dict(own)
        try:
            sums = kind.probe_sums(own, point, directions, len(self._spec.sites))
        except (KeyError, IndexError, ValueError):
            raise InputError("the seal's directions do not fit the model") from None
        # Enough directions would give the parameters themselves.
        if sum(sums[name].size for name in sums.keys() - own.keys()) > PROBES * (
            len(self._terms.classes) + 1
        ):
            raise InputError(f"a seal may ask for the scores of {PROBES} probes, and no more")
        return sums
