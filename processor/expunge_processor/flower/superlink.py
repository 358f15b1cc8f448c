"""The lead's side of Flower's deployment runtime: a SuperLink, and the `ServerApp` on it."""

import io
import time
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import httpx
from flwr.app import Context, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import ServerApp
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.superlink.grid.http_grid import HttpGrid

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.config import split_address
from expunge.runtime.party import Party
from expunge.vocabulary import Role
from expunge_processor.flower.grid import CONNECT, NODE_KEY, Send, query
from expunge_processor.flower.programs import POLL_SECONDS, Program

START_SECONDS = 180
# How often the sites are asked whether all is well. Flower would take a minute to miss one.
WATCH_SECONDS = 1.0

# A run needs an app bundle. This one holds no code.
_PROJECT = b"""
[project]
name = "expunge"
version = "1.0.0"
description = "Sums over the records of each site"

[tool.flwr.app]
publisher = "expunge"

[tool.flwr.app.components]
serverapp = "expunge_processor.flower.apps:server_app"
clientapp = "expunge_processor.flower.apps:client_app"
"""


class LinkGrid(HttpGrid):
    """Flower's own grid, for these nodes in this order, which gives up as soon as `watch` raises."""

    def __init__(self, client: RuntimeHttpClient, nodes: Sequence[int], watch: Callable[[], None]) -> None:
        super().__init__(token="held by the client")
        self._client, self._nodes, self._watch = client, nodes, watch
        given = client.PullTaskInput(PullTaskInputRequest())
        self._task_id = given.task_id
        self.set_run(run_from_proto(given.run))

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def all_online(self) -> bool:
        return set(self._nodes) <= set(super().get_node_ids())

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        messages, replies = list(messages), list[Message]()
        for message in messages:
            # Flower takes these from globals, but one process may be a lead and a site at once.
            stamps = {
                "_run_id": self.run.run_id,
                "_src_node_id": SUPERLINK_NODE_ID,
                "_src_task_id": self._task_id,
            }
            vars(message.metadata).update(stamps)
        if "" in (waiting := set(self.push_messages(messages))):
            raise ExpungeError(Reason.UNAVAILABLE, "the SuperLink has lost a site")
        deadline = None if timeout is None else time.monotonic() + timeout
        while waiting and (deadline is None or time.monotonic() < deadline):
            self._watch()
            replies += self.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        return replies


def run(app: ServerApp, sites: Sequence[Send], party: Party, port: int | None) -> None:
    """Run the app on a new SuperLink, once every site has connected. Raises `UNAVAILABLE` if one fails."""
    host, _ = split_address(party.config.listen)
    known_as, _ = split_address(party.directory.named(party.name, Role.PROCESSOR).address)
    with closing(Program(party, "flower-superlink", host, port, known_as)) as link:
        link.start("--enable-supernode-auth", "--disable-runtime-dependency-installation")
        try:
            _train(app, sites, link)
        except httpx.HTTPError:
            raise ExpungeError(Reason.UNAVAILABLE, f"{link.title} does not answer") from None


def _train(app: ServerApp, sites: Sequence[Send], link: Program) -> None:
    began, watched = time.monotonic(), 0.0

    def watch() -> None:
        nonlocal watched
        time.sleep(POLL_SECONDS)
        if time.monotonic() > watched + WATCH_SECONDS:
            for site in sites:
                query(site, CONNECT, {"port": link.port, "authority": link.authority})
            watched = time.monotonic()

    def wait_until(ready: Callable[[], bool], pause: Callable[[], None]) -> None:
        while not ready():
            if time.monotonic() > began + START_SECONDS:
                raise ExpungeError(Reason.UNAVAILABLE, f"not every site has reached {link.title}")
            pause()

    with link.executor() as executor, link.client(ControlHttpClient) as control:
        keys = [query(site, NODE_KEY, {}).get("public_key") for site in sites]
        wait_until(lambda: link.acquire(executor, []) is not None, lambda: time.sleep(POLL_SECONDS))
        nodes = [_register(control, key) for key in keys]
        control.StartRun(StartRunRequest(fab=_bundle()))
        token = link.acquire(executor, [TaskType.SERVER_APP])
    with link.task(token or "") as client:
        grid = LinkGrid(client, nodes, watch)
        wait_until(grid.all_online, watch)
        app(grid, Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {}))


def _bundle() -> Fab:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("pyproject.toml", _PROJECT)
    return Fab(content=content.getvalue())


def _register(control: ControlHttpClient, key: object) -> int:
    if not isinstance(key, bytes):
        raise InputError("a site has no key for its SuperNode")
    return control.RegisterNode(RegisterNodeRequest(public_key=key)).node_id
