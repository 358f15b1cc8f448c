"""A round of training as Flower messages."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from numpy.typing import NDArray

from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason

# NumPy reads an array's header with `ast`, which in Python 3.11 can fail if two threads use it at once.
_READING = threading.Lock()


def read(array: Array) -> NDArray[Any]:
    """One of Flower's arrays as NumPy's."""
    with _READING:
        return array.numpy()


def record(arrays: Arrays) -> ArrayRecord:
    """The arrays as Flower carries them."""
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def content(broadcast: Arrays, classes: Sequence[str]) -> RecordDict:
    """What the lead sends in one round."""
    return RecordDict({"arrays": record(broadcast), "job": ConfigRecord({"classes": list(classes)})})


def arrays(message: Message) -> Arrays:
    """The broadcast or the plain sums in a message. Raises `InputError` unless they are finite."""
    received = message.content.array_records["arrays"]
    found = {name: np.asarray(read(array), dtype=np.float64) for name, array in received.items()}
    if not all(np.isfinite(array).all() for array in found.values()):
        raise InputError("a round of training holds NaN or an infinity")
    return found


def classes(message: Message) -> list[str]:
    """The classes that a round names."""
    names = message.content.config_records["job"]["classes"]
    if not isinstance(names, list):
        raise InputError("a round of training names no classes")
    return [str(name) for name in names]


def ask(grid: Grid, sent: RecordDict, message_type: str) -> list[Message]:
    """Every site's reply, in the order of the sites, so that floats add up alike on every transport."""
    nodes = list(grid.get_node_ids())
    replies = list(grid.send_and_receive([Message(sent, node, message_type) for node in nodes]))
    if len(replies) != len(nodes) or any(reply.has_error() for reply in replies):
        raise ExpungeError(Reason.UNAVAILABLE, "a site did not answer a round of training")
    return sorted(replies, key=lambda reply: nodes.index(reply.metadata.src_node_id))
