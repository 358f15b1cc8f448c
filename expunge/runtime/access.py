"""Who is calling a server, and whether their credential has been revoked."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import grpc
from cryptography import x509
from grpc_health.v1.health import HealthServicer

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime import transport
from expunge.runtime.keys.identity import Caller, serial_of
from expunge.runtime.party import Party
from expunge.runtime.worker import begin

REFLECTION_STREAMS = 16


class Revoked(ExpungeError):
    """A revoked caller. Its reason is `UNAVAILABLE`, so that a party's work waits for a new credential."""


def server_credentials(party: Party) -> grpc.ServerCredentials:
    """Mutual TLS, with whichever credential the party has at each handshake."""
    if (shown := party.credential).expires < datetime.now(UTC):
        raise InputError(f"the TLS certificate of {party.name} has expired; `expunge keys rotate` renews it")

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(shown.key, shown.certificate)], shown.authority)

    def changed() -> Any:
        nonlocal shown
        if party.credential == shown:
            return None
        shown = party.credential
        return configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), changed, require_client_authentication=True)


def caller_of(context: grpc.ServicerContext) -> Caller:
    """The role and name in the caller's certificate. Raises `WRONG_ROLE` if it has none."""
    for name in context.peer_identities() or ():
        if caller := Caller.from_uri(name.decode()):
            return caller
    raise ExpungeError(Reason.WRONG_ROLE, "the caller's certificate names no role")


def refuse_revoked(context: grpc.ServicerContext, party: Party) -> None:
    """Raises `Revoked`. Call it at each call, since a connection may be older than the revocation."""
    if (revoked := party.directory.revoked) and _serial(*context.auth_context()["x509_pem_cert"]) in revoked:
        raise Revoked(Reason.UNAVAILABLE, f"{party.name} refuses the caller's credential, which is revoked")


@lru_cache(1_024)
def _serial(pem: bytes) -> str:
    return serial_of(x509.load_pem_x509_certificate(pem))


class Health(HealthServicer):
    """A watcher that leaves is dropped in another thread.

    The library sends to watchers under a lock. If gRPC's polling thread waited for it, no send would end.
    """

    def _on_close_callback(self, *watch: object) -> Callable[[], object]:
        forget = super()._on_close_callback(*watch)  # type: ignore[misc]
        return lambda: begin(forget)


class GuardStandardServices(grpc.ServerInterceptor):
    """Health and reflection take any role, but no revoked credential.

    Their streams stay open as long as the caller likes, so they take none of the party's workers.
    """

    def __init__(self, party: Party) -> None:
        self._party = party
        self._reflecting = ThreadPoolExecutor(REFLECTION_STREAMS)

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], details: grpc.HandlerCallDetails
    ) -> Any:
        handler = continuation(details)
        if handler is None or not details.method.startswith("/grpc."):
            return handler
        shapes = ("unary_unary", "unary_stream", "stream_stream")
        shape = next(name for name in shapes if getattr(handler, name))
        answer = getattr(handler, shape)

        def guarded(request: object, context: grpc.ServicerContext, *send: object) -> object:
            try:
                refuse_revoked(context, self._party)
            except Revoked as error:
                context.abort_with_status(transport.status_of(error))
            return answer(request, context, *send)

        # gRPC reads these two. A health watcher is non-blocking, and so needs no thread.
        vars(guarded).update(
            experimental_non_blocking=getattr(answer, "experimental_non_blocking", False),
            experimental_thread_pool=self._reflecting if shape == "stream_stream" else None,
        )
        return handler._replace(**{shape: guarded})
