"""What is left in the parties' folders, and in every blob that their remaining keys can open."""

import csv
from itertools import combinations

import numpy as np
import pytest

from expunge.protocol import wire
from expunge.v1.data_pb2 import State
from expunge.v1.processor_pb2 import Shown
from expunge_operator import actions
from expunge_operator.actions import make_grant, make_model
from oracles import everything_at, held_state, openable, rows_of
from simulations import started

MARKED = "MARKER-ID-7"
MODELS = [
    {"name": "exact-q1"},
    {"name": "exact-q2", "audit": "q2", "holder": "b"},
    {"name": "logistic", "kind": "logistic", "audit": "q2", "settings": {"drift_budget": 9}},
    {"name": "copy", "source": "exact-q1", "relation": "replica", "holder": "b"},
]


def write_table(path):
    rng = np.random.default_rng(1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["who", "note", "town", *"uvwxyz", "outcome"])
        for number in range(80):
            label = "MARKER-LABEL" if number == 7 else rng.choice(["yes", "no"])
            cells = [f"MARKER-NOTE-{number}", f"MARKER-TOWN-{number % 3}", *rng.uniform(size=6).round(5)]
            writer.writerow([f"MARKER-ID-{number}", *cells, label])
    return {"path": path, "label": "outcome", "subject": "who", "limit": None}


def holding(folder, *markers):
    return sorted(place for place, data in everything_at(folder).items() if any(m in data for m in markers))


def grams(folder):
    found = []
    for home in (folder / "parties").iterdir():
        for data in openable(home).values() if home.name != "controller" else ():
            state = State.FromString(data) if home.name == "auditor" else Shown.FromString(data).state
            found += [wire.unpack_array(state.arrays["gram"])] if "gram" in state.arrays else []
    return found


@pytest.mark.parametrize("escrow", [False, True])
def test_nothing_of_an_erased_subject_can_be_found_or_opened(tmp_path, escrow):
    data, folder = write_table(tmp_path / "people.csv"), tmp_path / "run"
    with started(
        folder, processors="ab", data=data, models=MODELS, escrow=escrow, processes=not escrow
    ) as stage:
        client, scenario = stage.client, stage.client.folder.scenario
        actions.enrol(stage)
        kit = client.folder.kit(MARKED)
        opening = client.kits.opening(kit)
        (row, _), (plain, _) = rows_of(client, [MARKED]), rows_of(client, [MARKED], plain=True)
        record = [opening.records.steps, opening.salt, *((r[0, :-1] / 1024).tobytes() for r in (row, plain))]
        names = [b"MARKER-ID", b"MARKER-NOTE", b"MARKER-TOWN", kit.records[0]["u"].encode() + b","]
        # The search can succeed: until they are deleted, the controller can open the encoded records.
        assert [place.split()[0] for place in holding(folder, *record)] == ["controller"]

        for grant in scenario.all_grants():
            make_grant(stage, grant)
        for model in scenario.models:
            make_model(stage, model)
        client.delete_records()
        assert holding(folder, *record, *names) == []
        assert all(" opens " in place for place in holding(folder, b"MARKER-LABEL"))
        old_grams, old_blobs = (
            grams(folder),
            {b for n in client.fleet.names for b in openable(client.folder.party(n)).values()},
        )
        held = [item for m in MODELS for item in held_state(client, m["name"]).arrays.items()]
        # `blocks` only says which column each feature belongs to.
        old_arrays = [array.tobytes() for name, array in held if array.size > 10 and name != "blocks"]

        assert client.erase(MARKED).state == "erased"
        assert holding(folder, b"MARKER", *record, *names, *old_arrays) == []
        assert not old_blobs & set(everything_at(folder).values())
        # Differencing would give the record away, if an old version were left.
        np.testing.assert_array_equal(
            old_grams[0] - grams(folder)[0], (row.T @ row)[np.tril_indices(row.size)]
        )
        assert len(grams(folder)) == 4
        assert not any((one - other).any() for one, other in combinations(grams(folder), 2))
        escrowed = b"".join(openable(client.folder.party("controller")).values())
        assert kit.pseudonym.encode() not in escrowed
        assert (client.pseudonym("MARKER-ID-8").encode() in escrowed) == escrow

        journals = b"".join(path.read_bytes() for path in folder.glob("parties/*/journal.jsonl"))
        assert kit.pseudonym.encode() not in journals
        assert b"Predict" not in journals
        stripped = client.folder.kit(MARKED)
        assert (stripped.records, stripped.labels, stripped.salt, stripped.receipts) == (
            [],
            [],
            b"",
            kit.receipts,
        )
    assert holding(folder, b"MARKER", *record) == []
