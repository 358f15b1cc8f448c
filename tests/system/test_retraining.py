"""A model is trained again under its own name, and whoever was left out gets the verdict `retrained`."""

from simulations import trained, verdicts

CHAIN = [
    {"name": "model", "sites": ["a", "b"]},
    {"name": "copy", "source": "model", "holder": "b", "relation": "replica"},
    {"name": "student", "source": "copy", "holder": "a", "relation": "distilled"},
]


def retrained(client, name="model", **changes):
    client.retrain(name, **changes)
    client.settle()
    return client.model(name)


def test_smoke(tmp_path):
    with trained(tmp_path / "run", processors=("a", "b"), models=CHAIN, keep_records=True) as client:
        rows, members = client.population.encoded[:5], client.population.members
        client.predict("model", rows), client.predict("student", rows)
        assert verdicts(client.erase(members[0]))["model"] == "verified"
        model = retrained(client)
        assert (model.state, model.reason, model.failure, model.version, model.subjects) == (
            "serving",
            "",
            "",
            2,
            119,
        )
        model = retrained(client, kind="logistic", settings={"drift_budget": 0.06})
        assert (model.state, model.reason, model.failure, model.spec.kind) == ("serving", "", "", "logistic")
        for name in ("model", "copy", "student"):
            client.predict(name, rows)
        found = [verdicts(client.erase(each)) for each in members[1:20]]
        print(
            found, [(m.spec.name, m.state, m.version, m.reason, m.failure) for m in client.register().models]
        )
        assert {"model": "retrained", "copy": "retrained", "student": "retrained"} in found
        assert client.recheck() == []
