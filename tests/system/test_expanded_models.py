"""Models with ramps and crosses, through the services: erased exactly, audited, checked and copied."""

import numpy as np
import pytest

import oracles
from client_faults import write_table
from expunge.client.answer_checks import Checked
from expunge.protocol import wire
from simulations import scenario, trained, verdicts


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng = np.random.default_rng(0)
    x, y, job = rng.normal(size=800).round(3), rng.normal(size=800).round(3), rng.choice([*"abcd"], 800)
    rows = zip(x, y, job, np.where(x * y > 0, "yes", "no"), strict=True)
    return write_table(tmp_path_factory.mktemp("table") / "people.csv", rows, "x,y,job,outcome")


def plan(table, **settings):
    return scenario(data={"path": table, "label": "outcome", "limit": 800}, **settings)


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_erasures_leave_a_rebuilds_sums_and_a_customers_check_covers_the_crosses(table, tmp_path, audit):
    models = [{"name": "m", "audit": audit}, {"name": "bayes", "kind": "categorical-bayes"}]
    with trained(tmp_path, plan(table, processors=("a", "b", "c"), models=models)) as client:
        layout = wire.unpack_layout(client.model("m").spec.layout)
        assert layout.expansion.crosses >= 20
        assert wire.unpack_layout(client.model("bayes").spec.layout).expansion is None
        erased = client.population.members[:3]
        for subject in erased:
            assert verdicts(client.erase(subject)) == {"m": "verified", "bayes": "verified"}
        oracles.assert_trained_on(client, "m", left := oracles.without(client, *erased))
        encoded, features = oracles.probes(client)
        answer = client.as_customer.answers(client.holder_of("m"), "m", encoded)
        assert answer.checked is Checked.SCORES
        np.testing.assert_allclose(
            answer.scores, features @ oracles.rebuilt_release(client, "m", left), atol=1e-9
        )
