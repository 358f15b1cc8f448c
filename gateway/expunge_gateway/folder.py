"""A gateway's folder: what is where in it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.party_folder import running_pid
from expunge_gateway.config import GatewayConfig

CONFIG = "gateway.toml"
TOKENS = "tokens.toml"
# A simulation's gateway is in this folder of the run's. It also has a token with every scope, and its URL.
IN_RUN = "gateway"
TOKEN = "token"
URL = "url"


def gateway_in(path: Path) -> Path:
    """The gateway's folder, given that or a simulation's. Raises `InputError` if there is none."""
    for home in (path, path / IN_RUN):
        if (home / CONFIG).is_file():
            return home
    raise InputError(
        f"{path} has no gateway; `expunge up` or `expunge keys create gateway` makes one", Reason.NOT_FOUND
    )


def describe(run: Path) -> dict[str, Any] | None:
    """What `status` says of a simulation's gateway. `None` if it has none, or its settings cannot be read."""
    home = (run / IN_RUN).resolve()
    with suppress(ExpungeError, OSError, ValueError):
        url, pid = GatewayConfig.load(home / CONFIG).base_url, running_pid(home)
        paths = {"token_file": str(home / TOKEN), "config": str(home / CONFIG)}
        return {"url": url, **paths, "running": pid is not None, "pid": pid}
    return None
