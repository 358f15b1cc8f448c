"""A party's process: `python -m expunge_sim.fleets.launch ROLE CONFIG [CHEAT CHEAT_AFTER]`."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name

from expunge.errors import ExpungeError
from expunge.runtime.server import Server, serve
from expunge.vocabulary import Role
from expunge_sim.cheats import locate

DETACH = b"detach\n"


def build(role: Role, config: Path, cheat: str | None = None, cheat_after: int = 0) -> Server:
    """Open a party's folder, and make its honest service or the one for `cheat`, not yet started."""
    party = resolve_name(f"expunge_{role}.service:open_party")(config)
    if cheat is None:
        return Server(party, resolve_name(f"expunge_{role}.service:{role.title()}")(party))
    return Server(party, resolve_name(locate(role, cheat))(party, cheat_after))


def _end_with_harness() -> None:
    """The harness holds the other end of standard input, which closes however the harness dies."""
    if os.read(0, len(DETACH)) != DETACH:
        os._exit(0)


def main(arguments: Sequence[str], prepare: Callable[[Server], None] = lambda _: None) -> None:
    """Serve until stopped, and exit. `prepare` gets the server before it starts."""
    threading.Thread(target=_end_with_harness, daemon=True).start()
    role, config, cheat, after = arguments if arguments[2:] else (*arguments, "", "0")
    try:
        prepare(server := build(Role(role), Path(config), cheat or None, int(after)))
        serve(server)
    except (ExpungeError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(2)
    # Calls that outlived their grace period are cut off, as in a crash.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
