"""A simulation's gateway's process: `python -m expunge_sim.fleets.gateway_launch CONFIG SOCKET`.

Many simulations never call their gateway, so a new one loads nothing until its first call.
"""

import select
import socket
import sys
from pathlib import Path

if __name__ == "__main__":
    config, listener = Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    # One that has a store may have requests to finish.
    if not (config.parent / "store.sqlite").exists():
        select.select([listener], [], [])

    from expunge.errors import ExpungeError
    from expunge_gateway.server import serve

    try:
        serve(config, listener)
    except (ExpungeError, OSError) as error:
        sys.exit(str(error))
