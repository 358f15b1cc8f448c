"""Serving over mutual TLS. No call reaches a servicer before its caller's role is checked."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_type_hints

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.protocol import wire
from expunge.runtime import access, transport
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.runtime.stop_signals import StopSignals
from expunge.runtime.worker import Worker
from expunge.v1 import Chunk
from expunge.vocabulary import Role

if TYPE_CHECKING:
    from expunge.runtime.metrics import Metrics

Method = TypeVar("Method", bound=Callable[..., Message])

WORKERS = 48
# How many calls may wait for something to happen, such as a request's end. They have their own threads.
WAITERS = 512
# How soon a new directory or credential is taken up.
REFRESH_SECONDS = 0.5
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    # A caller that is cut off in the middle of a large message must not keep its turn.
    ("grpc.keepalive_time_ms", 20_000),
)


class Servicer:
    """A role's gRPC methods, each `(request, caller) -> reply` and marked with `rpc`."""

    descriptor: ClassVar[ServiceDescriptor]
    worker: Worker | None = None
    """The thread that does the role's own work, if it has any."""

    def check_ready(self, method: str) -> None:
        """Refuse a call that the role cannot answer yet."""

    def start(self) -> None:
        if self.worker:
            self.worker.start()

    def stop(self) -> None:
        if self.worker:
            self.worker.stop()


def rpc(
    *roles: Role, logged: bool = True, waits: Callable[[Any], bool] | None = None
) -> Callable[[Method], Method]:
    """Name the roles that may call a method.

    Predictions and polls are not `logged`. `waits` tells from a request whether it will block.
    """

    def mark(method: Method) -> Method:
        method.__dict__.update(roles=frozenset(roles), logged=logged, waits=waits)
        return method

    return mark


class RateLimit:
    """A token bucket for each caller, which holds one second's calls."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._buckets: dict[Hashable, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def take_token(self, caller: Hashable) -> None:
        with self._lock:
            now, full = time.monotonic(), max(self._rate, 1.0)
            tokens, then = self._buckets.get(caller, (full, now))
            tokens = min(full, tokens + (now - then) * self._rate)
            self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
        if tokens < 1:
            raise ExpungeError(Reason.RATE_LIMITED, f"more than {self._rate:g} calls a second; try again")


class Server:
    """Serves a role's methods at the party's address, with gRPC's health and reflection services."""

    def __init__(self, party: Party, servicer: Servicer) -> None:
        self.party, self.servicer = party, servicer
        self._large_message = threading.Lock()
        self._waiting, self._may_wait = ThreadPoolExecutor(WORKERS + WAITERS), threading.Semaphore(WAITERS)
        self._rate_limit = RateLimit(party.config.calls_per_second)
        self._metrics: Metrics | None = None
        self._refresher = Worker(party.refresh, REFRESH_SECONDS, party.journal)
        service = servicer.descriptor
        methods = {method.name: self._handler(method) for method in service.methods}
        handler = grpc.method_handlers_generic_handler(service.full_name, methods)
        self._server = grpc.server(
            ThreadPoolExecutor(WORKERS), [handler], [access.GuardStandardServices(party)], options=_OPTIONS
        )
        self._health = access.Health()
        self._health.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [service.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)

    def start(self) -> None:
        config, address = self.party.config, self.party.config.listen
        tls = access.server_credentials(self.party)
        try:
            self._server.add_secure_port(address, tls)
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: the port is in use, or the address is wrong"
            ) from None
        if config.metrics_port:
            from expunge.runtime import metrics

            self._metrics = metrics.Metrics(self.party, config.metrics_port)
        self._server.start()
        self._refresher.start()
        self.servicer.start()
        self.party.journal.record("started")

    def stop(self) -> None:
        self._health.enter_graceful_shutdown()
        stopped = self._server.stop(grace=5)
        self.servicer.stop()
        stopped.wait()
        self._refresher.stop()
        if self._metrics:
            self._metrics.close()
        self.party.journal.record("stopped")

    def dispatch(self, method: str, request: Message, caller: Caller) -> Message:
        """Hand a call that passed every check to the servicer."""
        self.servicer.check_ready(method)
        reply: Message = getattr(self.servicer, method)(request, caller)
        return reply

    def _handler(self, descriptor: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        name = descriptor.name
        # A subclass that overrides a method keeps the roles that its base gave it.
        definitions = (vars(cls).get(name) for cls in type(self.servicer).__mro__)
        marked: Any = next(method for method in definitions if hasattr(method, "roles"))
        request_type = get_type_hints(marked)["request"]

        def answer(read: Callable[[], bytes], context: grpc.ServicerContext) -> Message:
            caller, outcome, began = None, "OK", time.monotonic()
            try:
                caller = access.caller_of(context)
                access.refuse_revoked(context, self.party)
                if caller.role not in marked.roles:
                    raise ExpungeError(
                        Reason.WRONG_ROLE, f"a caller in the role {caller.role} may not call {name}"
                    )
                self._rate_limit.take_token(caller)
                request = wire.decode(request_type, read())
                with self._turn_to_wait() if marked.waits and marked.waits(request) else nullcontext():
                    return self.dispatch(name, request, caller)
            except Exception as error:
                refusal = error if isinstance(error, ExpungeError) else self._fault(error)
                # Its frames hold the request, and would outlive the call until a garbage collection.
                error.__traceback__ = error.__context__ = None
                outcome = "REVOKED" if isinstance(error, access.Revoked) else refusal.reason.name
                context.abort_with_status(transport.status_of(refusal))
            finally:
                seconds, who = round(time.monotonic() - began, 4), caller and caller.name
                if self._metrics:
                    self._metrics.count_call(name, outcome, seconds)
                if marked.logged and outcome != Reason.RATE_LIMITED.name:
                    self.party.journal.record(
                        "call", method=name, caller=who, outcome=outcome, seconds=seconds
                    )

        def unary(data: bytes, context: grpc.ServicerContext) -> bytes:
            return answer(lambda: data, context).SerializeToString()

        def bulk(frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            chunks = (wire.decode(Chunk, frame) for frame in frames)
            reply = answer(lambda: transport.gather(chunks, self._large_message), context)
            return (chunk.SerializeToString() for chunk in transport.split(reply))

        if descriptor.client_streaming:
            return grpc.stream_stream_rpc_method_handler(bulk)
        if marked.waits:
            vars(unary)["experimental_thread_pool"] = self._waiting
        return grpc.unary_unary_rpc_method_handler(unary)

    @contextmanager
    def _turn_to_wait(self) -> Iterator[None]:
        if not self._may_wait.acquire(blocking=False):
            raise ExpungeError(Reason.RATE_LIMITED, f"{WAITERS} calls are waiting already; try again")
        try:
            yield
        finally:
            self._may_wait.release()

    def _fault(self, error: Exception) -> ExpungeError:
        self.party.journal.fault(error)
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        return ExpungeError(Reason.INTERNAL, f"{self.party.name} could not finish the call ({cause})")


def serve(server: Server, on_start: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGTERM or SIGINT, then finish the calls under way."""
    signals = StopSignals()
    server.start()
    on_start()
    signals.wait()
    server.stop()
