"""Models with ramps and crosses, through the services: erased exactly, audited, checked and copied."""

import numpy as np
import pytest

import corpus
import oracles
from client_faults import write_table
from expunge.client.answer_checks import Checked
from expunge.models.summation import triangles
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
    models += [{"name": "bare", "audit": audit, "settings": {"noise": 0}}]
    with trained(tmp_path, plan(table, processors=("a", "b", "c"), models=models)) as client:
        layout = wire.unpack_layout(client.model("m").spec.layout)
        assert layout.expansion.crosses >= 20
        assert wire.unpack_layout(client.model("bayes").spec.layout).expansion is None
        erased = client.population.members[:3]
        for subject in erased:
            assert verdicts(client.erase(subject)) == {model["name"]: "verified" for model in models}
        oracles.assert_trained_on(client, "m", left := oracles.without(client, *erased))
        assert client.offsets.keys() == {"m"}
        oracles.assert_trained_on(client, "bare", left)
        encoded, features = oracles.probes(client)
        answer = client.as_customer.answers(client.holder_of("m"), "m", encoded)
        assert answer.checked is Checked.SCORES
        np.testing.assert_allclose(
            answer.scores, features @ oracles.rebuilt_release(client, "m", left), atol=1e-9
        )


@pytest.mark.parametrize("masked", [True, False])
def test_only_the_sums_with_a_cross_get_noise_and_only_once(table, tmp_path, masked):
    with trained(tmp_path, plan(table, processors="abc", models=[{"name": "m", "masked": masked}])) as client:
        layout, offsets = client.population.schema.layout, client.offsets["m"].arrays
        added, crosses = triangles.unpack(offsets["gram"]) / 1024**2, np.s_[-1 - layout.crosses : -1]
        others = np.delete(np.delete(added, crosses, 0), crosses, 1)
        assert np.array_equal(others, others[0, 0] * np.eye(len(others))) and not offsets["moments"].any()
        assert (added - others[0, 0] * np.eye(len(added)))[crosses].std() == pytest.approx(
            offsets["cross_noise"], rel=0.2
        )


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_words_and_crosses_in_one_model_are_erased_under_both_audits(tmp_path, audit):
    rng, texts = np.random.default_rng(0), corpus.messages(100)[0]
    rows = zip(*rng.random((2, 100)).round(3), texts, rng.integers(1, 3, 100), strict=True)
    data = {"path": write_table(tmp_path / "people.csv", rows, "x,y,text,outcome"), "label": "outcome"}
    columns = [{"type": "number", "name": name, "low": 0, "high": 1, "bins": 4} for name in "xy"]
    schema = {"version": 4, "expansion": {"crosses": 20}}
    schema["columns"] = [*columns, {"type": "text", "name": "text", "buckets": 128}]
    models = [{"name": kind, "kind": kind, "audit": audit} for kind in ("exact", "ls-svm")]
    models += [{"name": "ridge", "kind": "ridge", "audit": audit, "settings": {"spread": 0.5}}]
    with trained(tmp_path / "run", processors="ab", data=data, schema=schema, models=models) as client:
        assert verdicts(client.erase("7")) == {model["name"]: "verified" for model in models}
        oracles.assert_trained_on(client, "exact", oracles.without(client, "7"))
        for model in models:
            assert {"text_noise", "cross_noise"} < oracles.held_state(client, model["name"]).arrays.keys()


def test_a_regression_on_labels_far_from_zero_is_accurate_and_erased_under_both_audits(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 200)).round(3)
    years = (2_000 + 10 * x + rng.normal(size=200) / 2).round(2)
    data = {"path": write_table(tmp_path / "people.csv", zip(x, y, years, strict=True), "x,y,year")}
    columns = [{"type": "number", "name": name, "low": 0, "high": 1, "bins": 4} for name in "xy"]
    schema = {"version": 4, "expansion": {"crosses": 20}, "columns": columns}
    settings = {"spread": 1, "noise": 0.1}
    models = [
        {"name": audit, "kind": "ridge", "audit": audit, "settings": settings} for audit in ("q1", "q2")
    ]
    models += [{"name": "student", "source": "q2", "relation": "distilled", "holder": "a"}]
    data["label"], names = "year", [model["name"] for model in models]
    with trained(tmp_path / "run", processors="ab", data=data, schema=schema, models=models) as client:
        assert verdicts(client.erase(client.population.members[0])) == dict.fromkeys(names, "verified")
        truth = np.array(client.population.table.labels, float)
        for name in names:
            scores = client.predict(name, client.population.encoded)[1]
            assert np.square(scores[:, 0] - truth).mean() < truth.var() / 2
