"""The Flower apps: the lead adds up what the sites compute, round by round."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.cohort import Cohort
from expunge.models.kind import Kind, State
from expunge.models.training import add_up, train


@dataclass(frozen=True)
class Job:
    kind: Kind
    width: int
    classes: tuple[str, ...]
    given: Arrays


def server_app(job: Job, finish: Callable[[State], None]) -> ServerApp:
    """The lead's app, which hands the trained state to `finish`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        # Floats are added in the order of the sites, so every transport gives the same bits.
        nodes = list(grid.get_node_ids())

        def collect(broadcast: Arrays) -> Arrays:
            settings = ConfigRecord({"classes": list(job.classes)})
            content = RecordDict({"arrays": _to_flower(broadcast), "job": settings})
            messages = [Message(content, node, MessageType.TRAIN) for node in nodes]
            replies = list(grid.send_and_receive(messages))
            if len(replies) != len(nodes) or any(reply.has_error() for reply in replies):
                raise ExpungeError(Reason.UNAVAILABLE, "a site did not answer a round of training")
            replies.sort(key=lambda reply: nodes.index(reply.metadata.src_node_id))
            return add_up(_arrays(reply) for reply in replies)

        finish(train(job.kind, job.width, job.classes, job.given, collect))

    return app


def client_app(kind: Kind, cohort: Cohort) -> ClientApp:
    """A site's app, which answers each round with sums over its records."""
    app = ClientApp()

    @app.train()
    def summarise(message: Message, context: Context) -> Message:
        classes = message.content.config_records["job"]["classes"]
        if not isinstance(classes, list):
            raise InputError("a round of training names no classes")
        sums = cohort.summarise(kind, [str(name) for name in classes], _arrays(message))
        return Message(RecordDict({"arrays": _to_flower(sums)}), reply_to=message)

    return app


def _to_flower(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def _arrays(message: Message) -> Arrays:
    received = message.content.array_records["arrays"]
    arrays = {name: np.asarray(array.numpy(), dtype=np.float64) for name, array in received.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError("a round of training holds NaN or an infinity")
    return arrays
