"""Custodians rank their own subjects, and nobody else gets a record or an exact state."""

import numpy as np
import pytest

from custodians import COLUMNS, SITES, custodians, people
from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.protocol import wire
from expunge_sim.oracle import features_of
from oracles import held_state
from received.watching import secrets_in, watching, who_got
from simulations import bundled


def rank(sites, count, examples=60):
    table, rows = bundled("breast-cancer"), range(300, 300 + examples)
    encoded = sites.schema.encode([{name: table.records[row][name] for name in COLUMNS} for row in rows])
    records = pb.Records(steps=wire.pack_encoded(encoded), labels=[table.labels[row] for row in rows])
    order = pb.RankOrder(model="model", examples=records, count=count)
    return sites.client.peers.controller.bulk(lambda stub: stub.RankSubjects, order, pb.Ranking)


@pytest.mark.parametrize(("kind", "audit"), [("exact", "q1"), ("logistic", "q2")])
def test_poisoners_are_found_from_a_file_and_from_escrow(tmp_path, kind, audit):
    rows, poisoners = {site: people(site, 60) for site in SITES}, []
    for site in SITES:
        poisoner = max(rows[site][1:], key=lambda row: float(row[3]))
        poisoner[-1] = "benign"
        rows[site] += [poisoner] * 9
        poisoners.append(poisoner[0])
    with custodians(tmp_path, rows=rows, escrow=True) as sites:
        sites.set_up(holder="lead", sites=SITES, kind=kind, audit=audit)
        (sites.home("south") / "people.csv").unlink()
        ciphertexts, keys, inside = secrets_in(sites.client)
        with watching() as received:
            ranking = rank(sites, 8)
        assert set(ranking.pseudonyms) >= set(map(sites.pseudonym, poisoners)) and not ranking.unread
        assert (who_got(received, ciphertexts), who_got(received, keys + inside)) == ({"south"}, set())
        assert [entry.split()[0] for entry in sites.client.log()] == ["escrow", "ranking"]

        # What the sites get of the model is what a customer gets.
        task = pb.HarmTask.FromString(next(data for _, method, data in received if method == "ScoreHarms"))
        encoded, weights = sites.encoded(sites.ids())[0], wire.unpack_array(task.terms.arrays["weights"])
        given, served = features_of(encoded) @ weights, sites.client.predict("model", encoded, check=False)[1]
        np.testing.assert_allclose(given, served, atol=1e-6)
        exact = wire.unpack_kind(sites.client.model("model").spec).weights(held_state(sites.client, "model"))
        assert np.abs(given - features_of(encoded) @ exact).max() > 1e-4


@pytest.mark.parametrize("kind", ["exact", "logistic"])
def test_it_counts_those_whom_it_cannot_read_and_takes_a_site_of_one_class(tmp_path, kind):
    rows = {site: people(site) for site in SITES}
    for row in rows["south"]:
        row[-1] = "benign"
    with custodians(tmp_path, rows=rows) as sites:
        sites.set_up(holder="lead", sites=SITES, kind=kind)
        del rows["north"][5:8]
        sites.write("north")
        ranking = rank(sites, 100)
        assert ranking.unread == 3 and ranking.pseudonyms
        with pytest.raises(ExpungeError, match="10 or more"):
            rank(sites, 1, examples=9)
