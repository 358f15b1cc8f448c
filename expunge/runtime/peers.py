"""Calling the other parties over mutual TLS."""

import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

import grpc
import numpy as np
from google.protobuf.message import Message

from expunge import limits
from expunge.arrays import Encoded
from expunge.errors import ExpungeError, InputError
from expunge.models.calibration import Calibration, Scored
from expunge.protocol import wire
from expunge.protocol.specs import require_schema
from expunge.runtime import transport
from expunge.runtime.config import Directory, Entry
from expunge.runtime.keys.identity import Credential, host_name
from expunge.v1 import Checking, Chunk, PredictRequest
from expunge.v1.auditor_pb2_grpc import AuditorServiceStub
from expunge.v1.controller_pb2_grpc import ControllerServiceStub
from expunge.v1.processor_pb2_grpc import ProcessorServiceStub
from expunge.vocabulary import Role

Stub = TypeVar("Stub")
Sent = TypeVar("Sent", bound=Message)

TIMEOUT = 60.0
# For calls that wait on a whole training run.
LONG_TIMEOUT = 3600.0
# For how long a large message is sent again until it has its turn. A sender that is cut off loses its own
# in less.
TURN_SECONDS = 45.0

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.enable_channelz", 0),
    ("SingleThreadedUnaryStream", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    # A party that is paused or cut off is noticed within seconds, even during a long call.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 8_000),
    ("grpc.http2.ping_timeout_ms", 8_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def open_channel(entry: Entry, credential: Credential) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(credential.authority, credential.key, credential.certificate)
    name = ("grpc.ssl_target_name_override", host_name(entry.name, entry.generation))
    return grpc.secure_channel(entry.address, tls, options=(*_OPTIONS, name))


def prediction_batches(encoded: Encoded) -> list[Encoded]:
    """The rows, cut to fit calls to `Predict`. No rows still take one call."""
    size = min(limits.PREDICTION_ROWS, limits.MIB // encoded.shape[1])
    return [encoded[start : start + size] for start in range(0, max(len(encoded), 1), size)]


def _routes(directory: Directory) -> dict[str, tuple[str, int]]:
    return {entry.name: (entry.address, entry.generation) for entry in directory.parties}


class Peer(Generic[Stub]):
    """One other party. Its refusals, and failures to reach it, are raised as `ExpungeError`."""

    def __init__(self, name: str, stub_type: Callable[[Any], Stub], channel: grpc.Channel) -> None:
        self.name, self._stub_type = name, stub_type
        self.use(channel)

    def use(self, channel: grpc.Channel) -> None:
        """Make the calls on this channel from now on."""
        self.stub = self._stub_type(channel)
        # On the wire, a stream of one chunk is a single request, which gRPC sends without starting threads.
        single = SimpleNamespace(unary_unary=channel.unary_unary, stream_stream=channel.unary_stream)
        self._for_one_chunk: Any = self._stub_type(single)

    def call(
        self,
        method: "Callable[[Stub], grpc.UnaryUnaryMultiCallable[Sent, wire.M]]",
        request: Sent,
        timeout: float = TIMEOUT,
    ) -> wire.M:
        """Make a call whose request and reply are one message each. `method` picks it from the stub."""
        try:
            return method(self.stub)(request, timeout=timeout)
        except grpc.RpcError as error:
            raise transport.unpack_error(error, self.name) from None

    def bulk(
        self,
        method: "Callable[[Stub], grpc.StreamStreamMultiCallable[Chunk, Chunk]]",
        request: Message,
        reply_type: type[wire.M],
        timeout: float = TIMEOUT,
    ) -> wire.M:
        """Make a call whose request and reply travel as streams of chunks, and so may be large.

        It waits for its turn, since a refusal would end a training whose fit has been charged.
        """
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            try:
                return wire.decode(reply_type, self._send(method, request, timeout))
            except ExpungeError as error:
                # The party has waited a second. One that passes this refusal on has itself waited too long.
                if error.message != transport.NO_TURN or time.monotonic() >= deadline:
                    raise

    def _send(
        self,
        method: "Callable[[Stub], grpc.StreamStreamMultiCallable[Chunk, Chunk]]",
        request: Message,
        timeout: float,
    ) -> bytes:
        chunks: Any = transport.split(request)
        if 0 < request.ByteSize() <= transport.CHUNK_BYTES:
            replies = method(self._for_one_chunk)(next(chunks), timeout=timeout)
        else:
            replies = method(self.stub)(chunks, timeout=timeout)
        try:
            return transport.gather(replies)
        except grpc.RpcError as error:
            raise transport.unpack_error(error, self.name) from None
        finally:
            replies.cancel()


class Peers:
    """Every party in a directory, as reached with one credential."""

    def __init__(self, directory: Directory, credential: Credential) -> None:
        self.directory, self._credential = directory, credential
        self._channels: dict[str, grpc.Channel] = {}
        self._processors: dict[str, Peer[ProcessorServiceStub]] = {}
        self._lock = threading.RLock()
        controller, auditor = directory.controller, directory.auditor
        self.controller = Peer(controller.name, ControllerServiceStub, self.channel(controller))
        self.auditor = Peer(auditor.name, AuditorServiceStub, self.channel(auditor))

    def channel(self, entry: Entry) -> grpc.Channel:
        with self._lock:
            if entry.name not in self._channels:
                self._channels[entry.name] = open_channel(entry, self._credential)
            return self._channels[entry.name]

    def processor(self, name: str) -> Peer[ProcessorServiceStub]:
        with self._lock:
            if name not in self._processors:
                channel = self.channel(self.directory.named(name, Role.PROCESSOR))
                self._processors[name] = Peer(name, ProcessorServiceStub, channel)
            return self._processors[name]

    def renew(self, directory: Directory, credential: Credential) -> None:
        """Call with these from now on. A call under way on a channel that is out of date is cut off."""
        with self._lock:
            before, after = (_routes(d) for d in (self.directory, directory))
            stale = [
                self._channels.pop(name)
                for name in list(self._channels)
                if credential != self._credential or before.get(name) != after.get(name)
            ]
            self.directory, self._credential, self._processors = directory, credential, {}
            self.controller.use(self.channel(directory.controller))
            self.auditor.use(self.channel(directory.auditor))
        for channel in stale:
            channel.close()

    def predict(
        self,
        holder: str,
        model: str,
        encoded: Encoded,
        checking: Callable[[], Checking | None] = lambda: None,
        schema: str = "",
    ) -> Scored:
        """A served model's answer for any number of records. Nothing is checked.

        `checking` makes that part of each request, for a caller who must look like a customer who checks.
        `schema` is as in `require_schema`.
        """
        classes, parts = set(), []
        for batch in prediction_batches(encoded):
            request = PredictRequest(model=model, steps=wire.pack_encoded(batch), checking=checking())
            reply = self.processor(holder).call(lambda stub: stub.Predict, request)
            require_schema(model, reply.schema, schema)
            classes.add(tuple(reply.classes))
            parts.append(wire.unpack_array(reply.scores))
            if len(classes) > 1 or parts[-1].shape != (len(batch), len(reply.classes)):
                raise InputError(f"the answers from {model} do not have one score a record and class")
        return Scored(
            classes.pop(), np.vstack(parts), Calibration.parse(reply.calibration, len(reply.classes))
        )

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()
