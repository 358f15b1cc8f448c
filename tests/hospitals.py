"""Three sites' files, which differ in the order and case of their columns, and scenarios that name them."""

import csv

import numpy as np

from custodians import COLUMNS, SCHEMA
from expunge_sim.expansion_oracle import expanded
from expunge_sim.scenario import Scenario
from oracles import held_state
from simulations import bundled

SITES = ("north", "south", "west")
# This person has a record at north, and another at south, which writes ids in capitals.
BOTH = "p-000"


class Hospitals:
    """`rows` is the test's own copy: by site, each record's id, cells and label."""

    def __init__(self, folder, count=40):
        table, self.folder = bundled("breast-cancer"), folder
        self.rows = {
            site: [
                [f"p-{row:03}", *(table.records[row][name] for name in COLUMNS), table.labels[row]]
                for row in range(100 * place, 100 * place + count)
            ]
            for place, site in enumerate(SITES)
        }
        self.rows["south"][0][0] = BOTH
        for site in SITES:
            self.write(site)

    def path(self, site):
        return self.folder / f"{site}.csv"

    def write(self, site):
        lines = [["id", *COLUMNS, "diagnosis"], *self.rows[site]]
        if site == "south":
            lines = [[cell.upper() for cell in reversed(line)] for line in lines]
        with self.path(site).open("w", newline="") as file:
            csv.writer(file).writerows(lines)

    def scenario(self, data=None, each=None, **settings):
        processors = [{"name": site, "data": self.path(site)} | (each or {}) for site in SITES]
        data = {"label": "diagnosis", "subject": "id", "holdout": 0} | (data or {})
        values = {"processors": processors, "data": data, "schema": SCHEMA} | settings
        return Scenario.parse(values, "the test's scenario")

    def without(self, *subjects):
        return {row[0] for rows in self.rows.values() for row in rows} - {each.lower() for each in subjects}

    def encoded(self, schema, subjects):
        rows = [row for rows in self.rows.values() for row in rows if row[0] in subjects]
        cells = [dict(zip(COLUMNS, row[1:-1], strict=True)) for row in rows]
        return schema.encode(cells), np.array([row[-1] for row in rows])

    def assert_trained_on(self, client, subjects, model="model"):
        """The holder's sums are those of these subjects' rows pooled, and each person counts once."""
        encoded, labels = self.encoded(client.folder.schema, subjects)
        steps = expanded(client.folder.schema.layout, encoded)
        features = np.column_stack([steps.astype(np.int64), np.full(len(encoded), 1024)])
        held = held_state(client, model).arrays
        assert np.array_equal(held["gram"], (features.T @ features)[np.tril_indices(features.shape[1])])
        assert np.array_equal(held["moments"], features.T @ (labels[:, None] == np.unique(labels)))
        assert client.model(model).subjects == len(subjects)
