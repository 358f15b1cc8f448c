"""The event in which subjects have their records corrected (Art. 16)."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from expunge.data.labels import respell
from expunge.data.tables import Table
from expunge.features.names import find_column
from expunge.v1 import Request
from expunge.vocabulary import RequestState
from expunge_operator.inputs.population import Population
from expunge_operator.output import listed
from expunge_operator.plan.data import SubjectId
from expunge_sim.client import Client
from expunge_sim.events.rights import AboutRequests
from expunge_sim.session import RunSession
from expunge_sim.site_files import rewrite_rows


class RectifyEvent(AboutRequests):
    """Each subject's rows, or those of `like`, are given these `cells` and this `label`."""

    do: Literal["rectify"]
    expect: RequestState = RequestState.RECTIFIED
    cells: dict[str, str | int | float] = Field(default_factory=dict)
    label: str | int | float | None = None
    like: SubjectId | None = None
    add: bool = False

    def act(self, session: RunSession) -> None:
        client, subjects = session.client, self.chosen(session)
        session.say(
            f"{'Records are added for' if self.add else 'Correction of'} {listed(subjects)}: Art. 16."
        )
        with session.working("Correcting and auditing"):
            made = [
                correct(client, each, self._rows(client.population, each), add=self.add) for each in subjects
            ]
            client.settle()
        for subject in subjects:
            client.follow_corrections(subject)
        self.judge(session, subjects, [client.request(request.request_id) for request in made])

    def _rows(self, population: Population, subject: str) -> Table:
        table = population.table.taken(population.rows_of(self.like or subject))
        cells = {find_column(name, table.columns): str(cell) for name, cell in self.cells.items()}
        labels = table.labels if self.label is None else [str(self.label)] * len(table.labels)
        return replace(
            table,
            records=[record | cells for record in table.records],
            labels=respell(labels, set(population.table.labels)),
            subjects=[subject] * len(labels),
        )


def correct(client: Client, subject: str, rows: Table, *, add: bool = False) -> Request:
    """Request a correction, and make it in the simulator's copy of the data, which oracles rebuild from."""
    population = client.population
    if client.sites:
        homes = {site: client.folder.party(site) for site in client.sites.lists().sites_of(subject)}
        rewrite_rows(client.folder.path, homes, subject, rows, add=add)
        request = client.request_correction(subject)
    else:
        request = client.request_correction(subject, rows, add=add)
    kept = [row for row, whose in enumerate(population.table.subjects) if add or whose != subject]
    encoded = np.vstack([population.encoded[kept], rows.encode(population.schema)])
    population.table, population.encoded = population.table.taken(kept).followed_by(rows), encoded
    population.rows = population.table.rows_by_subject()
    return request
