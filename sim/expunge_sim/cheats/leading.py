"""Leads that try to read the other sites' records, and then train honestly if they still can."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
from flwr.app import Message
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import Message as ProtoMessage

from expunge.aggregation import words
from expunge.arrays import Arrays, Encoded, Floats
from expunge.attacks import probing, read_stored
from expunge.errors import ExpungeError
from expunge.models.capabilities import Drifts, Rankable
from expunge.models.kind import Kind, State
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Order
from expunge_processor.flower import masking, messages
from expunge_processor.flower.apps import Job
from expunge_processor.lead import Lead
from expunge_sim.cheats.processor import Dishonest

# The rounds that a lead which stays within the limit leaves for the real training.
HONEST_ROUNDS = 20


class Curious(Dishonest):
    """A lead that keeps its `guesses` at other sites' records, in memory."""

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self.guesses: list[Encoded] = []

    def others(self, order: Order, job: Job, broadcast: Arrays, total: Arrays) -> Arrays:
        """A total without this processor's own answer."""
        if self.party.name not in order.model.sites:
            return total
        own = self.site._assignment(order.model.name, order.change_id).summarise(job.classes, broadcast)
        return {name: total[name] - array for name, array in own.items()}


class ReadsSiteSums(Curious):
    """Follows the protocol, and attacks each other site's first answer, and those answers' total."""

    def fit(self, order: Order, job: Job) -> State:
        seen: dict[str, Arrays] = {}
        hessians: list[Floats] = []

        def exchange(order: Order, site: str, message: bytes) -> bytes:
            reply = Lead._exchange(self.lead, order, site, message)
            if site not in (self.party.name, *seen):
                seen[site] = _at_face_value(message_from_proto(ProtoMessage.FromString(reply)))
            return reply

        def advance(classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
            seen.setdefault("", theirs := self.others(order, job, broadcast, total))
            if "hessian" in theirs and len(hessians) < 2:
                hessians.append(theirs["hessian"][: job.width, : job.width])
            return job.kind.advance(classes, broadcast, total)

        vars(self.lead)["_exchange"] = exchange
        state = super().fit(order, replace(job, kind=_altered(job.kind, advance=advance)))
        layout = wire.unpack_layout(order.model.layout)
        with np.errstate(all="ignore"):
            for sums in (sums for sums in seen.values() if "counts" in sums):
                if "hessian" in sums and isinstance(job.kind, Rankable):
                    sums["hessian"] = sums["hessian"] + job.kind.l2 * np.eye(len(sums["hessian"]))
                self.guesses.append(read_stored(job.kind, State(job.classes, sums), layout))
        if len(hessians) == 2:
            self.guesses.append(probing.from_two_hessians(*hessians))
        return state


class ProbesSites(Curious):
    """Sends each other site of a logistic model, alone, as many huge θ as it takes to read its records."""

    def fit(self, order: Order, job: Job) -> State:
        start = job.kind.start(job.width, job.classes, job.given)
        for site in order.model.sites if "theta" in start and isinstance(job.kind, Drifts) else ():
            alone = deepcopy(order)
            alone.model.sites[:] = [site]
            probes = probing.by_thresholds(start["theta"].shape, self.guesses, self.rng)
            kind = _sending(job.kind, start, probes, lambda _, total: total, lambda: State((), {}))
            # It says nothing of a refusal, and goes on as if there had been none.
            with suppress(ExpungeError):
                if site != self.party.name:
                    super().fit(alone, replace(job, kind=kind))
        return super().fit(order, job)


class SteersTraining(Curious):
    """As a site too, forges its own evidence, so that short probing steps pass for Newton's."""

    def fit(self, order: Order, job: Job) -> State:
        start, latest = job.kind.start(job.width, job.classes, job.given), dict[str, Floats]()
        if "theta" not in start or not isinstance(kind := job.kind, Rankable):
            return super().fit(order, job)

        def others(broadcast: Arrays, total: Arrays) -> Arrays:
            latest.update(self.others(order, job, broadcast, total))
            return dict(latest)

        def follow(last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
            if not honestly(last, own, broadcast):
                return {}
            theta, step = broadcast["theta"].T.ravel(), (last["theta"] - broadcast["theta"]).T.ravel()
            return {"residual": kind.l2 * theta - latest["hessian"] @ step + latest["gradient"].T.ravel()}

        is_site = self.party.name in order.model.sites
        if is_site and (rounds := self.site._assignment(order.model.name, order.change_id).rounds):
            honestly, vars(rounds.checks)["follow"] = rounds.checks.follow, follow
        spare = kind.max_rounds - HONEST_ROUNDS
        probes = probing.by_short_steps(start["theta"].shape, self.guesses, self.rng, spare)
        return super().fit(order, replace(job, kind=_sending(kind, start, probes, others, lambda: start)))


def _sending(
    kind: Kind,
    start: Arrays,
    probes: Generator[Floats, Arrays, None],
    heard: Callable[[Arrays, Arrays], Arrays],
    afterwards: Callable[[], State | Arrays],
) -> Kind:
    """A kind that broadcasts the probes first. Each is sent what `heard` makes of its broadcast and total."""
    left = [probes]

    def advance(classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        answer = heard(broadcast, total)
        if not left:
            return kind.advance(classes, broadcast, total)
        try:
            return start | {"theta": probes.send(answer), "accepted": broadcast["theta"]}
        except StopIteration:
            left.clear()
            return afterwards()

    first = start | {"theta": next(probes)}
    return _altered(kind, start=lambda *_: first, advance=advance, max_rounds=1_000_000)


def _altered(kind: Kind, **members: object) -> Kind:
    vars(copy := replace(kind)).update(members)
    return copy


def _at_face_value(reply: Message) -> Arrays:
    """The sums in a site's reply, read as if they had no masks. Of a reply in pieces, the rest are zeros."""
    if "arrays" in reply.content:
        return messages.arrays(reply)
    if "masked" not in reply.content or (piece := masking.piece_in(reply)) is None:
        return {}
    values = words.decode(np.frombuffer(piece.words, "<u8").reshape(-1, 1 if piece.whole else 2))[1:]
    arrays = {}
    for name in sorted(piece.shapes):
        array = arrays[name] = np.zeros(tuple(piece.shapes[name].shape))
        array.flat[: len(values)], values = values[: array.size], values[array.size :]
    return arrays
