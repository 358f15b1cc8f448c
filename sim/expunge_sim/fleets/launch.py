"""A party's process, from the moment that it is forked."""

import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from expunge.errors import ExpungeError
from expunge.runtime.server import Server, serve
from expunge.vocabulary import Role
from expunge_sim.cheats import locate
from expunge_sim.fleets.forks import DETACH


def build(role: Role, config: Path, cheat: str | None = None, cheat_after: int = 0) -> Server:
    """Open a party's folder, and make its honest service or the one for `cheat`, not yet started."""
    party = resolve_name(f"expunge_{role}.service:open_party")(config)
    try:
        if cheat is None:
            return Server(party, resolve_name(f"expunge_{role}.service:{role.title()}")(party))
        return Server(party, resolve_name(locate(role, cheat))(party, cheat_after))
    except BaseException:
        party.close()
        raise


def _end_with_harness(lifeline: socket.socket) -> None:
    """The harness holds the other end, which closes however the harness dies."""
    if os.read(lifeline.fileno(), len(DETACH)) != DETACH:
        os._exit(0)


def main(lifeline: socket.socket, prepare: Callable[[Server], None] = lambda _: None) -> None:
    """Serve the party in `sys.argv` until it is stopped, and exit. `prepare` gets its server first."""
    threading.Thread(target=_end_with_harness, args=(lifeline,), daemon=True).start()
    role, config, cheat, after = sys.argv[1:]
    try:
        prepare(server := build(Role(role), Path(config), cheat or None, int(after)))
        serve(server)
    except (ExpungeError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(2)
    # Calls that outlived their grace period are cut off, as in a crash.
    os._exit(0)
