"""Flower's `Grid`, by which a lead reaches its sites, over our own gRPC calls."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run

from expunge.errors import ExpungeError, InputError
from expunge.flower.identity import FIRST_SITE_NODE, LEAD_NODE, RUN_ID
from expunge.protocol import wire

# Carries one serialised message to a site, and returns the site's.
Send = Callable[[bytes], bytes]

# The queries by which a lead brings a site to its SuperLink, and the key of their values.
NODE_KEY, CONNECT, LINK = "node_key", "connect", "link"


class ChannelGrid(Grid):
    def __init__(self, sites: Sequence[Send], pool: ThreadPoolExecutor) -> None:
        self._sites = dict(enumerate(sites, FIRST_SITE_NODE))
        self._pool = pool
        self._run = Run.create_empty(RUN_ID)
        self._replies: dict[str, Future[Message]] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._sites)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            proto = message_to_proto(message)
            proto.metadata.message_id = message_id = secrets.token_hex(16)
            send = self._sites[message.metadata.dst_node_id]
            self._replies[message_id] = self._pool.submit(_exchange, send, proto)
            ids.append(message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        done = [i for i in message_ids if i in self._replies and self._replies[i].done()]
        return [self._replies.pop(i).result() for i in done]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return [self._replies.pop(i).result(timeout) for i in self.push_messages(messages)]


def run(app: ServerApp, sites: Sequence[Send]) -> None:
    with ThreadPoolExecutor(len(sites)) as pool:
        app(ChannelGrid(sites, pool), Context(RUN_ID, LEAD_NODE, {}, RecordDict(), {}))


def query(send: Send, action: str, values: dict[str, int | bytes]) -> ConfigRecord:
    """Send a site one of the queries that set up a SuperNode, and return the values in its answer."""
    message = Message(RecordDict({LINK: ConfigRecord({**values})}), FIRST_SITE_NODE, f"query.{action}")
    answered = _exchange(send, message_to_proto(message))
    content = answered.content if answered.has_content() else RecordDict()
    return content.config_records.get(LINK, ConfigRecord())


def reply(app: ClientApp, message: Message) -> Message:
    """Run a site's app on a message. Raises `InputError` if it is no round of the training."""
    context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, RecordDict(), {})
    try:
        return app(message, context)
    except ExpungeError:
        raise
    except (KeyError, ValueError, TypeError, EOFError):
        raise InputError("this Flower message is not a round of this training") from None


def answer(app: ClientApp, data: bytes) -> bytes:
    return bytes(message_to_proto(reply(app, _parse(wire.decode(ProtoMessage, data)))).SerializeToString())


def _exchange(send: Send, sent: ProtoMessage) -> Message:
    """The channel says who answered what, whatever the reply's own metadata claims."""
    answered = wire.decode(ProtoMessage, send(sent.SerializeToString()))
    answered.metadata.src_node_id = sent.metadata.dst_node_id
    answered.metadata.reply_to_message_id = sent.metadata.message_id
    return _parse(answered)


def _parse(proto: ProtoMessage) -> Message:
    try:
        return message_from_proto(proto)
    except (ValueError, TypeError):
        raise InputError("this is not a well-formed Flower message") from None
