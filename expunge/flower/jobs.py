"""What a party and the process that runs a user's code say to each other: JSON and safetensors."""

import json
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import safetensors.numpy

from expunge.arrays import Arrays
from expunge.errors import InputError

# The name under which a ClientApp's module has the network that the app trains.
NET = "Net"
# In a reply that failed: the cause, and whether it is that the user's code cannot be imported there.
ERROR, MISSING = "error", "missing"


class Refusal(InputError):
    """A fault that Expunge itself has found in a user's code. Its message quotes no record."""


@dataclass(frozen=True)
class Job:
    """The settings of one model that its code needs."""

    net: str
    """The import path of the network's class."""
    net_options: dict[str, Any]
    input_shape: list[int]
    outputs: int
    regresses: bool
    app: str
    """The import path of the `ClientApp`."""
    config: dict[str, Any]
    strategy: str
    strategy_options: dict[str, Any]
    time_limit: float


def send(channel: Connection, values: dict[str, Any], arrays: Arrays) -> None:
    """Send one request or reply."""
    channel.send_bytes(json.dumps(values).encode())
    whole = {name: np.require(array, np.float64, "C") for name, array in arrays.items()}
    channel.send_bytes(safetensors.numpy.save(whole))


def receive(channel: Connection) -> tuple[dict[str, Any], Arrays]:
    """The next request or reply. Raises `EOFError` if the other process has ended."""
    return json.loads(channel.recv_bytes()), safetensors.numpy.load(channel.recv_bytes())
