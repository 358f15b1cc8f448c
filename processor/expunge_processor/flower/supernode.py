"""A site's side of Flower's deployment runtime: a SuperNode, and the `ClientApp` on it."""

import threading
from contextlib import closing

import httpx
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from flwr.clientapp import ClientApp
from flwr.common.constant import SubStatus
from flwr.supercore.constant import TaskType
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from expunge.errors import ExpungeError, Reason
from expunge.runtime.config import join_address, split_address
from expunge.runtime.party import Party
from expunge.runtime.storage.files import write_secret
from expunge.vocabulary import Role
from expunge_processor.flower import grid
from expunge_processor.flower.programs import LOOPBACK, POLL_SECONDS, Program

# For how long a SuperNode tries to reach its SuperLink.
RECONNECT_SECONDS = 20


class Node:
    """A SuperNode with a key of its own, and the thread that runs `app` on its messages."""

    def __init__(self, party: Party, lead: str, app: ClientApp) -> None:
        self._party, self._lead, self._app = party, lead, app
        self._key, public_key = generate_key_pairs()
        self.public_key = public_key_to_bytes(public_key)
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()
        self._failure: ExpungeError | None = None

    def connect(self, port: int, authority: bytes) -> None:
        """Join the SuperLink on the lead's own host. A repeat raises whatever has gone wrong since."""
        if self._failure:
            raise self._failure
        if self._thread is None:
            host, _ = split_address(self._party.directory.named(self._lead, Role.PROCESSOR).address)
            self._thread = threading.Thread(
                target=self._run, args=(join_address(host, port), authority), name="supernode", daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _run(self, address: str, authority: bytes) -> None:
        try:
            with closing(Program(self._party, "flower-supernode", LOOPBACK, None, LOOPBACK)) as node:
                key = self._key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
                write_secret(node.home / "node.key", key)
                write_secret(node.home / "link.pem", authority)
                node.start(
                    f"--superlink={address}",
                    "--root-certificates=link.pem",
                    "--auth-supernode-private-key=node.key",
                    f"--max-wait-time={RECONNECT_SECONDS}",
                )
                self._execute(node)
        except ExpungeError as error:
            self._failure = error
        except Exception as error:
            if not isinstance(error, httpx.HTTPError):
                self._party.journal.fault(error)
            self._failure = ExpungeError(
                Reason.UNAVAILABLE, f"the SuperNode at {self._party.name} has failed"
            )

    def _execute(self, node: Program) -> None:
        with node.executor() as executor:
            while not self._closing.wait(POLL_SECONDS):
                if token := node.acquire(executor, [TaskType.CLIENT_APP]):
                    with node.task(token) as client:
                        message, context, _, _ = pull_task_input(client)
                        push_message(client, grid.reply(self._app, message), context)
                        push_task_output(client, context, SubStatus.COMPLETED, "")
