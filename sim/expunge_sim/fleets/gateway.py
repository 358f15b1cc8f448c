"""A simulation's gateway: making its folder, and starting and stopping its process."""

import subprocess
import sys
from pathlib import Path
from typing import cast

from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.bundles import credentials_of
from expunge.runtime.party_folder import lock_folder
from expunge.runtime.storage.files import replace_file
from expunge.vocabulary import Role
from expunge_gateway.config import GatewayConfig
from expunge_gateway.folder import CONFIG, IN_RUN, TOKEN, URL
from expunge_gateway.listening import listen
from expunge_gateway.tokens import Scope, Tokens
from expunge_sim.fleets.forks import environment
from expunge_sim.fleets.processes import ERRORS, pid_in, stop_parties
from expunge_sim.folder import RunFolder, reserve_port

NAME = "gateway"


def create(run: RunFolder) -> None:
    """In a folder that this process made, give it credentials of its own and a token with every scope."""
    (home := run.path / IN_RUN).mkdir(mode=0o700)
    for place, caller in credentials_of(Role.OPERATOR, NAME).items():
        cast(Authority, run.authority).issue(caller, home / place)
    loopback = ("127.0.0.1", "localhost", "[::1]")
    config = GatewayConfig(operator=Path(".."), listen=reserve_port(run.ports), callback_hosts=loopback)
    replace_file(home / CONFIG, config.toml())
    replace_file(home / TOKEN, Tokens(home).create("simulation", Scope), 0o600)


def start(run: Path) -> None:
    """Start it, if there is one and it is stopped. It outlives this process, and takes calls at once."""
    home = (run / IN_RUN).resolve()
    if not home.is_dir() or pid_in(home) is not None:
        return
    config = GatewayConfig.load(home / CONFIG)
    # The process inherits the port and the lock, so it can be called and stopped before it has loaded.
    with lock_folder(home) as lock, listen(config) as listener, (home / ERRORS).open("ab") as log:
        replace_file(home / URL, config.base_url)
        lock.truncate(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}_launch", home / CONFIG, str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment(),
            pass_fds=(listener.fileno(), lock.fileno()),
            process_group=0,
        )
        print(process.pid, file=lock, flush=True)


def stop(run: Path) -> bool:
    """Stop it, and return whether it was running."""
    running = pid_in(run / IN_RUN) is not None
    stop_parties([run / IN_RUN])
    return running
