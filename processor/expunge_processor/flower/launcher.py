"""`python -m expunge_processor.flower.launcher PROGRAM ...`: run Flower until its processor ends."""

import hmac
import os
import shutil
import sys
import threading
from importlib.metadata import entry_points
from pathlib import Path
from typing import NoReturn

# The file in the program's folder, and the header, that hold what only its processor knows.
SECRET = "secret"
SECRET_HEADER = "x-expunge-secret"


def _end(home: Path) -> NoReturn:
    shutil.rmtree(home, ignore_errors=True)
    os._exit(1)


def _end_with_processor(home: Path) -> None:
    """The processor holds the other end of standard input, which closes however it dies."""
    os.read(0, 1)
    _end(home)


def _admit_only_nodes(secret: bytes) -> None:
    """A SuperLink's Control API has no authentication, and shares a port with the API for nodes."""
    from flwr.superlink import extensions
    from starlette.middleware import Middleware
    from starlette.responses import Response
    from starlette.types import ASGIApp, Receive, Scope, Send

    def require_secret(app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            shown = dict(scope.get("headers", ())).get(SECRET_HEADER.encode(), b"")
            open_to_all = scope["type"] == "lifespan" or scope["path"].startswith("/v1/fleet/")
            answer = app if open_to_all or hmac.compare_digest(shown, secret) else Response(status_code=403)
            await answer(scope, receive, send)

        return guarded

    extensions.get_middleware = lambda: (Middleware(require_secret),)


def main() -> None:
    home, sys.argv = Path(os.environ["FLWR_HOME"]), sys.argv[1:]
    threading.Thread(target=_end_with_processor, args=(home,), daemon=True).start()
    try:
        if sys.argv[0] == "flower-superlink":
            _admit_only_nodes((home / SECRET).read_bytes())
        entry_points(group="console_scripts")[sys.argv[0]].load()()
    finally:
        _end(home)


if __name__ == "__main__":
    main()
