"""The live view's process: `python -m expunge_sim.report.server FOLDER SOCKET`.

It reads the run's journals, asks the controller and the auditor only what they have recorded, and answers
nothing but GET under its token.
"""

import json
import os
import secrets
import socket
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from expunge.runtime.party_folder import running_pid
from expunge_sim.report import live
from expunge_sim.report.page import render
from expunge_sim.report.watching import Watcher

# With no party running for this long, there is nothing left to watch.
IDLE_SECONDS = 5


class ViewServer(ThreadingHTTPServer):
    def __init__(self, folder: Path, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), ViewHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.watcher = listener, Watcher(folder)
        self.url = urlsplit((live.home_of(folder) / live.ADDRESS).read_text())


class ViewHandler(BaseHTTPRequestHandler):
    server: ViewServer
    timeout = 30

    def do_GET(self) -> None:
        url, (path, _, query) = self.server.url, self.path.partition("?")
        token, page = path[: len(url.path)], path[len(url.path) :]
        # Another name in Host means a page elsewhere that has pointed its own name at this machine.
        host = self.headers.get("Host", "").rpartition(":")[0] in ("127.0.0.1", "localhost")
        if not (host and secrets.compare_digest(token.encode(), url.path.encode())):
            return self._send(HTTPStatus.FORBIDDEN, "Use the address that `expunge status` prints.\n")
        if page not in ("", "facts.json"):
            return self._send(HTTPStatus.NOT_FOUND, "There is no such page.\n")
        if page and query == f"since={self.server.watcher.stamp()}":
            return self._send(HTTPStatus.NO_CONTENT, "")
        facts = self.server.watcher.facts()
        if page:
            return self._send(HTTPStatus.OK, json.dumps(facts, separators=(",", ":")), "application/json")
        return self._send(HTTPStatus.OK, render(facts, live=True).html, "text/html")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """A request's line holds the token, so none is logged."""


def _end_with_the_run(folder: Path) -> None:
    """Standard input closes however the starter dies. Once detached, this lasts while any party does."""
    if os.read(0, 1) == live.DETACH:
        idle = 0
        with suppress(OSError):
            while idle < IDLE_SECONDS:
                time.sleep(1)
                idle = 0 if any(map(running_pid, (folder / "parties").iterdir())) else idle + 1
    os._exit(0)


if __name__ == "__main__":
    run = Path(sys.argv[1])
    threading.Thread(target=_end_with_the_run, args=(run,), daemon=True).start()
    ViewServer(run, socket.socket(fileno=int(sys.argv[2]))).serve_forever()
