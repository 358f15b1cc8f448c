"""For tests of a change of schema: forty people who gain a column, in each kind of folder."""

import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from client_faults import write_table
from expunge.features.schema import Schema
from expunge_operator.client import FolderClient
from expunge_operator.dropping_kits import drop_kits
from expunge_operator.folder.layout import OperatorFolder
from expunge_sim.client import Client
from simulations import scenario, trained

IDS = [f"p{number}@example.org" for number in range(40)]
FRAME = pd.DataFrame(np.random.default_rng(0).uniform(10, 90, (40, 3)).round(4), IDS, ["a", "b", "c"])
FRAME["outcome"] = np.where(FRAME.a + FRAME.c > 2 * FRAME.b, "yes", "no")
PLAIN = {"noise": 0, "l2": 1}
MODELS = [
    {"name": "model", "holder": "north", "settings": PLAIN},
    {"name": "copy", "holder": "south", "source": "model", "relation": "replica"},
    {"name": "other", "holder": "south", "settings": PLAIN},
]
NAMES = [each["name"] for each in MODELS]
# With kits alone, with escrow too, with escrow and no kits, and with the sites as custodians.
FOLDERS = ["kits", "escrow", "no-kits", "sites", "sites-escrow"]


def schema_with(columns, **more):
    numbers = [{"type": "number", "name": name, "low": 0, "high": 100} for name in columns]
    return {"version": 4, "classes": ["no", "yes"], "columns": numbers} | more


def write_rows(path, frame, columns):
    rows = [
        [subject, *row] for subject, row in zip(frame.index, frame[[*columns, "outcome"]].values, strict=True)
    ]
    return write_table(path, rows, ",".join(["email", *columns, "outcome"]))


@dataclass
class Run:
    """`client` is the operator's, and `simulation` starts and stops the parties."""

    home: Path
    client: FolderClient
    simulation: Client

    def schema_file(self, columns, **more):
        path = self.home / "new.toml"
        path.write_text(tomli_w.dumps({"schema": schema_with(columns, **more)}))
        return path

    def files(self, frame=FRAME, columns="abc"):
        """Write these rows where the folder takes them from, and return the arguments that name them."""
        if not self.client.sites:
            return {"data": write_rows(self.home / "new.csv", frame, columns)}
        write_site_files(self.home, frame, columns)
        return {}

    def change(self, frame=FRAME, columns="abc", *, wait=True, **choices):
        self.client.retrain("model", schema=self.schema_file(columns), **self.files(frame), **choices)
        if wait:
            self.client.settle()

    def reopened(self):
        """Another client of the same folder, as the next command would have."""
        return FolderClient(OperatorFolder.open(self.client.folder.path))

    def assert_serves(self, columns, *absent, frame=FRAME, names=NAMES):
        """The models answer as a ridge regression does that is fitted here, on all but the `absent`."""
        schema = Schema.model_validate(schema_with(columns))

        def features(rows):
            encoded = schema.encode(rows[list(columns)].astype(str).to_dict("records"))
            return np.column_stack([encoded / 1024, np.ones(len(rows))])

        x, y = features(kept := frame.drop(list(absent))), pd.get_dummies(kept.outcome).to_numpy(float)
        weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
        for name in names:
            scores = self.client.predict(name, FRAME[list(columns)])[1]
            np.testing.assert_allclose(scores, features(FRAME) @ weights, atol=1e-8)

    def columns_in_scenario(self):
        columns = tomllib.loads((self.client.folder.path / "scenario.toml").read_text())["schema"]["columns"]
        return "".join(column["name"] for column in columns)


def write_site_files(home, frame, columns):
    for site, own in (("north", IDS[:20]), ("south", IDS[20:])):
        write_rows(home / f"{site}.csv", frame[frame.index.isin(own)], columns)


@contextmanager
def running(home, folder, data=None, **settings):
    """Trained on the columns a and b, with the records deleted."""
    data = {"label": "outcome", "subject": "email", "limit": None} | (data or {})
    processors = ["north", "south"]
    if folder.startswith("sites"):
        write_site_files(home, FRAME, "ab")
        processors = [{"name": site, "data": home / f"{site}.csv"} for site in processors]
        data["bundled"] = None
    else:
        data["path"] = write_rows(home / "old.csv", FRAME, "ab")
    escrow = folder in ("escrow", "no-kits", "sites-escrow")
    values = {"models": MODELS, "schema": schema_with("ab"), "escrow": escrow, "recheck_seconds": 3600}
    with trained(home / "run", scenario(processors, data, **values | settings)) as simulation:
        run = Run(home, simulation, simulation)
        if folder != "no-kits":
            yield run
            return
        drop_kits(simulation)
        with run.reopened() as run.client:
            yield run
