"""Serving a gateway with uvicorn."""

import signal
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

import uvicorn

from expunge.errors import InputError
from expunge_gateway.config import GatewayConfig
from expunge_gateway.service import Gateway
from expunge_gateway.web.app import create_app

CONNECTIONS = 1_024
GRACE_SECONDS = 5
SWITCH_SECONDS = 0.0005


def server_for(gateway: Gateway) -> uvicorn.Server:
    """Not yet running. Raises `InputError` if the TLS files cannot be used."""
    certificate, key = gateway.config.tls_certificate, gateway.config.tls_key
    settings = uvicorn.Config(
        create_app(gateway),
        ssl_certfile=certificate and gateway.folder / certificate,
        ssl_keyfile=key and gateway.folder / key,
        # A path may hold a subject's link.
        access_log=False,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=CONNECTIONS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    try:
        settings.load()
    except (ssl.SSLError, OSError):
        raise InputError(f"{certificate} must hold a TLS certificate, and {key} its key, in PEM") from None
    return uvicorn.Server(settings)


def serve(config: Path, listener: socket.socket, on_start: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGTERM or SIGINT, then finish the calls under way. The caller holds the folder's lock."""
    with Gateway(config.parent, GatewayConfig.load(config)) as gateway:
        server = server_for(gateway)
        # When it has stopped, uvicorn raises the signal again, which must not end the process just yet.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        # Each call passes between threads several times, and would wait 5 ms for a busy one each time.
        sys.setswitchinterval(SWITCH_SECONDS)
        on_start()
        server.run([listener])
