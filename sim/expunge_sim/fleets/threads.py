"""Every party in this process, for benchmarks and tests that need many runs and no crashes.

The services, TLS and stores are the real ones. Only the cost of starting Python is saved.
"""

import os

from expunge.runtime.config import CONFIG
from expunge.runtime.server import Server
from expunge_sim.fleets.launch import build
from expunge_sim.fleets.processes import Fleet
from expunge_sim.folder import RunFolder


class ThreadFleet(Fleet):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.servers: dict[str, Server] = {}

    @classmethod
    def prepare(cls, *, controller: bool) -> None:
        """No other process needs the code."""

    def pid(self, name: str) -> int | None:
        return os.getpid() if self.entry(name).name in self.servers else None

    def start(self, *names: str) -> None:
        for name in names or self.names:
            if name not in self.servers:
                config = self.folder.party(name) / CONFIG
                self.servers[name] = build(self.entry(name).role, config, *self.cheat(name))
                self.servers[name].start()

    def stop(self, *names: str, kill: bool = False) -> None:
        for name in names or self.names:
            if server := self.servers.pop(name, None):
                server.stop()
                server.party.close()

    def close(self) -> None:
        self.stop()
        super().close()
