"""The controller gives a regression the public spread that its noise is scaled by."""

import numpy as np
import pytest

from client_faults import write_table
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge_operator.plan import ModelPlan
from oracles import held_draws, rows_of
from simulations import started, trained

DIABETES = {"bundled": "diabetes", "limit": 200}


def ridge(name, audit="q1", **settings):
    return {"name": name, "kind": "ridge", "audit": audit, "settings": settings}


def order(client, *arguments, **settings):
    return client.create_model(ModelPlan(**ridge(*arguments, **settings))).spec.settings


def stated_noise(client, subject):
    keys = client.folder.directory.auditor.signing_keys
    findings = certificates.verify(client.erase(subject).certificate, keys).erasure.findings
    assert {finding.verdict for finding in findings} == {"verified"}
    return {finding.model: finding.noise for finding in findings}


def test_an_order_without_a_spread_gets_one_and_can_be_repeated(tmp_path):
    models = [ridge("drafted", "q2"), ridge("given", spread=3), ridge("bare", noise=0)]
    with trained(tmp_path, data=DIABETES, models=models) as client:
        members = client.population.members
        spread = client.model("drafted").spec.settings["spread"]
        assert 0.35 < spread / rows_of(client, members)[1].astype(float).std() < 2.2
        assert [order(client, "drafted", "q2")["spread"] for _ in range(5)] == [spread] * 5
        assert order(client, "given", spread=3)["spread"] == 3
        assert dict(order(client, "bare", noise=0)) == {"noise": 0}
        with pytest.raises(ExpungeError) as refusal:
            order(client, "drafted", "q2", spread=2 * spread)
        assert refusal.value.reason is Reason.ALREADY_EXISTS

        first = held_draws(client, "drafted")
        assert stated_noise(client, members[0]) == {"drafted": 0.35, "given": 0.35, "bare": 0}
        for draws, size in (
            (first, spread),
            (held_draws(client, "drafted"), spread),
            (held_draws(client, "given"), 3),
        ):
            assert 0.5 < draws.std() / (0.35 * size) < 1.6


def test_labels_far_from_zero_get_a_centre_which_keeps_text_offsets_harmless(tmp_path):
    x, z = np.random.default_rng(0).random((2, 600)).round(3)
    rows = zip(x, z, ["no news", "see the note"] * 300, 10_000 + 3 * x - 2 * z, strict=True)
    data = {"path": write_table(tmp_path / "people.csv", rows, "x,z,note,outcome"), "label": "outcome"}
    columns = [{"type": "number", "name": name, "low": 0, "high": 1, "bins": 2} for name in "xz"]
    columns.append({"type": "text", "name": "note", "buckets": 64})
    schema = {"version": 4, "expansion": {"crosses": 20}, "columns": columns}
    models = [ridge(audit, audit) for audit in ("q1", "q2")] + [ridge("none", centre=0)]
    with trained(tmp_path / "run", data=data, schema=schema, models=models) as client:
        members = client.population.members
        assert stated_noise(client, members[0]) == {"q1": 0.35, "q2": 0.35, "none": 0.35}
        encoded, labels = client.population.encoded, np.array(client.population.table.labels, float)
        for model in ("q1", "q2"):
            assert abs(order(client, model, model)["centre"] - 10_000) < 8
            assert np.abs(client.predict(model, encoded)[1][:, 0] - labels).mean() < 4
        assert np.abs(client.predict("none", encoded)[1][:, 0] - labels).mean() > 4


def test_too_few_subjects_for_a_spread_still_get_noise(tmp_path):
    models = [ridge(audit, audit) for audit in ("q1", "q2")]
    with trained(tmp_path, data=DIABETES | {"limit": 55}, models=models) as client:
        members = client.population.members
        assert "spread" not in order(client, "q1")
        spread = rows_of(client, members)[1].astype(np.float64).std()
        for subject in members[:2]:
            assert stated_noise(client, subject) == {"q1": 0.35, "q2": 0.35}
            assert all(0.2 < held_draws(client, m).std() / (0.35 * spread) < 3.5 for m in ("q1", "q2"))


def test_an_order_before_anyone_has_enrolled_ends_with_its_cause(tmp_path):
    with started(tmp_path, data=DIABETES, models=[ridge("model")]) as stage:
        client = stage.client
        client.grant(*client.folder.scenario.all_grants())
        assert "spread" not in order(client, "early")
        client.settle()
        assert "has no records that may be used" in client.model("early").reason
