"""A client for a simulation's folder, which can also start its parties and move their clock."""

from pathlib import Path
from typing import cast

from expunge.errors import InputError
from expunge.models.kind import State
from expunge.runtime.clock import DAY
from expunge_operator.client import FolderClient
from expunge_operator.inputs.population import Population
from expunge_sim.faults.fleet import FAULT_EVENTS, FaultyFleet
from expunge_sim.fleets.processes import Fleet
from expunge_sim.folder import RunFolder, mend_parties
from expunge_sim.site_files import pool


class Client(FolderClient):
    """Acts for the subjects, the operator and a customer. A refusal is an `ExpungeError`."""

    folder: RunFolder

    def __init__(
        self, folder: RunFolder | Path | str, population: Population | None = None, fleet: type[Fleet] = Fleet
    ) -> None:
        super().__init__(
            folder if isinstance(folder, RunFolder) else RunFolder.open(Path(folder)), population
        )
        if not self.folder.deployed:
            mend_parties(self.folder)
            faulty = any(event["do"] in FAULT_EVENTS for event in self.folder.scenario.events)
            self.parties = (FaultyFleet if faulty and fleet is Fleet else fleet)(self.folder)
        self.offsets: dict[str, State] = {}
        """By model, as `expunge_sim.offsets` has found them."""
        self.operator, self.subject, self.customer = self.peers, self.as_subject.peers, self.as_customer.peers

    @property
    def fleet(self) -> Fleet:
        """The parties' processes. Raises `InputError` for a deployment's folder."""
        self.folder.require_simulation()
        return cast(Fleet, self.parties)

    def _read_population(self) -> Population:
        """With sites as custodians, the simulator's oracles alone ask for this, and it opens their files."""
        if self.sites is None or self.folder.deployed:
            return super()._read_population()
        homes = {site: self.folder.party(site) for site in self.sites.names}
        return pool(homes, self.sites.roster, self.folder.schema, self.sites.labels)

    def close(self) -> None:
        super().close()
        if isinstance(self.parties, Fleet):
            self.parties.close()

    def now(self) -> int:
        return super().now() + self.folder.clock_offset()

    def advance(self, days: int) -> None:
        """Move every party's clock forward."""
        if not 0 <= days <= 36_500:
            raise InputError("the clock moves forward, by at most 36,500 days")
        with self.folder.subjects.locked():
            self.folder.set_clock(self.folder.clock_offset() + days * DAY)
