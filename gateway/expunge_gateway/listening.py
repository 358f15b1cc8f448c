"""Opening a gateway's port."""

import socket

from expunge.errors import InputError
from expunge.runtime.config import split_address
from expunge_gateway.config import GatewayConfig


def listen(config: GatewayConfig) -> socket.socket:
    """From now on calls wait until they are served. Raises `InputError` if the port cannot be had."""
    host, port = split_address(config.listen)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError:
        message = f"the gateway cannot listen on {config.listen}: the port is in use, or the address is wrong"
        raise InputError(message) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
