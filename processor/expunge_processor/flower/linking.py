"""A site's answers to a lead that trains over a SuperLink."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.party import Party
from expunge_processor.flower.grid import CONNECT, LINK, NODE_KEY

if TYPE_CHECKING:
    from expunge_processor.flower.supernode import Node


class Linking:
    """A site has at most one SuperNode for a training, and none until its lead asks."""

    def __init__(self, party: Party, lead: str) -> None:
        self._party, self._lead = party, lead
        self._node: Node | None = None
        self._closed = False
        self._lock = threading.Lock()

    def extend(self, make_app: Callable[[], ClientApp]) -> ClientApp:
        """The app, with the two queries added. The SuperNode runs one without them."""
        app = make_app()

        @app.query(NODE_KEY)
        def node_key(message: Message, context: Context) -> Message:
            from expunge_processor.flower import supernode

            self._replace(node := supernode.Node(self._party, self._lead, make_app()))
            values = ConfigRecord({"public_key": node.public_key})
            return Message(RecordDict({LINK: values}), reply_to=message)

        @app.query(CONNECT)
        def connect(message: Message, context: Context) -> Message:
            port, authority = (message.content.config_records[LINK][key] for key in ("port", "authority"))
            if not (isinstance(port, int) and 0 < port < 65_536 and isinstance(authority, bytes)):
                raise InputError("a SuperLink is named by a port and a certificate")
            with self._lock:
                if self._closed or self._node is None:
                    raise ExpungeError(
                        Reason.UNAVAILABLE, f"{self._party.name} has no SuperNode for this training"
                    )
                self._node.connect(port, authority)
            return Message(RecordDict(), reply_to=message)

        return app

    def close(self) -> None:
        self._closed = True
        self._replace(None)

    def _replace(self, node: "Node | None") -> None:
        with self._lock:
            if self._node:
                self._node.close()
            self._node = node
