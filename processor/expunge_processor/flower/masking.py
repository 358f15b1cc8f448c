"""Masked rounds as Flower messages: the mod on a site's `ClientApp`, and the lead's side of it.

Flower's own SecAgg+ clips and quantises, so its totals are not exact.
"""

from collections.abc import Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.serverapp import Grid

from expunge import limits
from expunge.aggregation.masks import Total
from expunge.arrays import Arrays
from expunge.errors import InputError
from expunge.protocol import wire
from expunge.v1 import MaskedSums, Signed
from expunge_processor.flower import messages
from expunge_processor.rounds import SiteRounds

# The config record of a masked round, and the query for a site's evidence.
MASKS, EVIDENCE = "masks", "evidence"
# The most numbers that the lead has from all the sites at once. Larger answers come in pieces.
NUMBERS_AT_ONCE = 64 * limits.MIB // 16


def masking_mod(rounds: SiteRounds) -> Mod:
    """A mod that lets only the rounds of a real training through, and masks the app's answers to them."""

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        statements = message.content.config_records[MASKS]["statements"]
        if not isinstance(statements, list) or not all(isinstance(each, bytes) for each in statements):
            raise InputError("a masked round has a list of signed statements")
        first, count = _number(message, "first"), _number(message, "count")
        share = rounds.answer(
            _number(message, "round"),
            messages.classes(message),
            messages.arrays(message),
            [wire.decode(Signed, each) for each in statements if isinstance(each, bytes)],
            lambda: messages.arrays(call_next(message, context)),
        )
        if share is None:
            return Message(RecordDict({MASKS: ConfigRecord({"declined": True})}), reply_to=message)
        # Flower carries an array in chunks, and a config record whole.
        words = np.frombuffer((piece := share.piece(first, count)).words, "<u8")
        piece.ClearField("words")
        values = ConfigRecord({"sums": piece.SerializeToString()})
        return Message(
            RecordDict({MASKS: values, "masked": ArrayRecord({"words": Array(words)})}), reply_to=message
        )

    return mod


def answer_evidence(app: ClientApp, rounds: SiteRounds) -> None:
    """Have the app answer the lead's query for this site's evidence on a step."""

    @app.query(EVIDENCE)
    def evidence(message: Message, context: Context) -> Message:
        signed = rounds.evidence(
            _number(message, "round"), messages.classes(message), messages.arrays(message)
        )
        return Message(
            RecordDict({MASKS: ConfigRecord({EVIDENCE: signed.SerializeToString()})}), reply_to=message
        )


class Collector:
    """The lead's side: it relays the sites' keys and evidence, and adds up their masked answers."""

    def __init__(self, grid: Grid, classes: Sequence[str], keys: Sequence[Signed], *, evidence: bool) -> None:
        self._grid, self._classes, self._evidence = grid, classes, evidence
        self._statements = [key.SerializeToString() for key in keys]
        self._count = NUMBERS_AT_ONCE // len(list(grid.get_node_ids())) // 2 * 2
        self._round = -1

    def collect(self, broadcast: Arrays) -> Arrays | None:
        """The total of the next round, or None if a site declines it."""
        self._round += 1
        content, total, first = messages.content(broadcast, self._classes), None, 0
        if self._round:
            self._statements = self._gather_evidence(content) if self._evidence else []
        while total is None or first < total.size:
            asked = {"round": self._round, "first": first, "count": self._count}
            content[MASKS] = ConfigRecord({**asked, "statements": self._statements})
            for reply in messages.ask(self._grid, content, MessageType.TRAIN):
                if (piece := piece_in(reply)) is None:
                    return None
                total = total or Total(piece)
                total.add(piece, first, self._count)
            first += self._count
        return total.sums()

    def _gather_evidence(self, content: RecordDict) -> list[bytes]:
        content[MASKS] = ConfigRecord({"round": self._round})
        replies = messages.ask(self._grid, content, f"{MessageType.QUERY}.{EVIDENCE}")
        return list(map(evidence_in, replies))


def _number(message: Message, name: str) -> int:
    value = message.content.config_records[MASKS][name]
    if not isinstance(value, int) or value < 0:
        raise InputError(f"a masked round's {name} is a whole number, and not negative")
    return value


def _bytes(reply: Message, name: str) -> bytes:
    value = reply.content.config_records.get(MASKS, ConfigRecord()).get(name)
    if not isinstance(value, bytes):
        raise InputError("a site's answer is not that of a masked round")
    return value


def evidence_in(reply: Message) -> bytes:
    """The signed `StepEvidence` in a site's reply, serialised."""
    return _bytes(reply, EVIDENCE)


def piece_in(reply: Message) -> MaskedSums | None:
    """The masked sums in a site's reply, or None if it has declined the round."""
    if reply.content.config_records.get(MASKS, ConfigRecord()).get("declined") is True:
        return None
    piece = wire.decode(MaskedSums, _bytes(reply, "sums"))
    try:
        piece.words = messages.read(reply.content.array_records["masked"]["words"]).tobytes()
    except (KeyError, ValueError, TypeError, EOFError):
        raise InputError("a site's answer is not that of a masked round") from None
    return piece
