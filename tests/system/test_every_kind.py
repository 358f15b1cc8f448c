"""Each kind through the services: trained by Flower, sealed, erased, audited and certified."""

import numpy as np
import pytest

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.models.catalogue import KINDS, kind_class
from expunge.models.predictor import Release
from expunge.protocol import wire
from expunge.vocabulary import Exemption
from expunge_operator import actions
from expunge_operator.inputs.examples import Examples
from oracles import held_draws, held_state
from simulations import bundled, started, verdicts

DESCENT = {"steps": 2, "rate": 0.5}
SETTINGS = {
    "logistic": {"drift_budget": 10},
    "svm": {"drift_budget": 10},
    "network": {"drift_budget": 10, "move_budget": 100, "hidden": 3, "rounds": 10},
    "private-sgd": DESCENT,
    "private-backbone": DESCENT,
    "private-newton-logistic": DESCENT,
    "private-k-means": {"iterations": 2},
    "pate": {"teachers": 5, "queries": 10},
    # So that each report has its subject's own label.
    "local-tree": {"epsilon": 50},
}
PRIVATE = [name for name in KINDS if name.startswith("private") or name == "pate"]
UNCHANGING = ["private-logistic", "private-moments", "private-sgd", "pate"]
APART = ["logistic", "svm", "network", "local-tree"]
# Kinds that go through the same steps share a simulation.
GROUPS = [
    pytest.param("exact", [name for name in KINDS if name not in PRIVATE + APART], id="sums"),
    pytest.param("exact", ["local-tree"], id="local-tree"),
    pytest.param("private", PRIVATE, id="private"),
    pytest.param("approximate", ["logistic", "svm"], id="convex"),
    pytest.param("approximate", ["network"], id="network"),
]
COLUMNS = [
    {"type": "number", "name": "flavanoids", "low": 0, "high": 4, "bins": 2},
    {"type": "number", "name": "proline", "low": 300, "high": 1500, "bins": 2},
]
NOT_LINEAR = ("network", "local-tree", "gaussian-bayes", "private-backbone")
BATCH, ALONE, LATE, CHEATED = ["1", "70"], "3", "71", "2"


def wines():
    """Labels that are also numbers, so that every kind can take them. One subject is alone in class 3."""
    table = bundled("wine").taken(range(178))
    table.labels[:] = [label[-1] for label in table.labels]
    table.labels[int(ALONE) - 1] = "3"
    return table


def simulation(folder, kinds, honest_orders):
    """Each kind under each audit that it offers, with a replica, at a holder that cheats in the end."""
    trained, derived = [], []
    for kind in kinds:
        for audit in kind_class(kind).audits:
            settings = SETTINGS.get(kind, {})
            trained.append({"name": f"{kind} {audit}", "kind": kind, "audit": audit, "settings": settings})
        for relation in ("replica", "distilled") if kind in NOT_LINEAR else ("replica",):
            source = trained[-1]["name"]
            derived.append(
                {"name": f"{kind} {relation}", "source": source, "relation": relation, "holder": "b"}
            )
    return started(
        folder,
        table=wines(),
        processors=[{"name": "a", "cheat": "does-nothing", "cheat_after": honest_orders * len(trained)}, "b"],
        data={"bundled": "wine", "limit": 30, "late": [LATE], "public_share": 0.25 * ("pate" in kinds)},
        schema={"columns": COLUMNS, "classes": ["0", "1", "2", "3"]},
        models=[*trained, *derived],
        privacy_budget={"epsilon": 100},
        events=[{"do": "check", "subjects": [*BATCH, ALONE, CHEATED]}],
    )


def certified(client, requests):
    assert [(request.state, request.reason) for request in requests] == [("erased", "")] * len(requests)
    keys = client.folder.directory.auditor.signing_keys
    return [
        f for request in requests for f in certificates.verify(request.certificate, keys).erasure.findings
    ]


def erase_in_one_order(client, subjects):
    """Holds that end together make the requests wait for each other."""
    for subject in subjects:
        client.hold(subject, Exemption.LEGAL_CLAIMS, "a test", days=1)
    ids = [client.request_erasure(subject).request_id for subject in subjects]
    client.settle()
    client.advance(2)
    client.settle()
    return [client.request(request_id) for request_id in ids]


def assert_serves_its_release(client, name):
    """The holder's answers are those of its stored draws, and are not the exact ones."""
    kind, draws = wire.unpack_kind(client.model(name).spec), held_draws(client, name)
    layout = wire.unpack_layout(client.model(name).spec.layout)
    release, queries = (
        Release.of(kind, layout, held_state(client, name), draws),
        client.population.encoded[:30],
    )
    served = client.predict(name, queries)[1]
    np.testing.assert_allclose(served, release.served.scores(queries), atol=1e-8)
    assert np.array_equal(release.served.weights, release.exact.weights) == (kind.name in UNCHANGING)


def assert_each_is_measured(stage):
    """Replicas and students too, each by the figures that suit its kind."""
    stage.results.measuring.examples = Examples.of(wines(), stage.client.folder.schema)
    for model in stage.results.write()["models"]:
        found = model["metrics"]
        keys = {"accuracy": ["accuracy", "auc", "log_loss"], "R²": ["r2"], "purity": ["purity"]}[
            model["metric"]
        ]
        assert list(found["baseline"]) == keys and found[keys[0]] == model["accuracy_after"]
        assert np.isfinite([found[key] for key in keys]).all()
        assert list(found.get("recall", [])) == list("0123") * ("auc" in keys)


@pytest.mark.parametrize(("guarantee", "kinds"), GROUPS)
def test_honest_erasures_are_certified_and_doing_nothing_is_caught(tmp_path, guarantee, kinds):
    # A network is retired with a class's last member, which test_adoption.py shows.
    joins, loses_class = guarantee == "exact", kinds != ["network"]
    with simulation(tmp_path, kinds, 1 + joins + loses_class) as stage:
        actions.set_up(stage)
        assert stage.unmet == []
        client, probe = stage.client, stage.client.population.encoded[:1]
        models = client.folder.scenario.models
        word = (
            "step-applied" if kinds == ["network"] else "attested" if guarantee == "private" else "verified"
        )
        trained, verified = [m.name for m in models if not m.source], {(m.name, word) for m in models}

        findings = certified(client, erase_in_one_order(client, BATCH))
        assert {(f.model, f.verdict) for f in findings} == verified
        assert {(f.kind, f.guarantee, f.HasField("epsilon")) for f in findings} == {
            (kind, guarantee, kind in [*PRIVATE, "local-tree"]) for kind in kinds
        }
        assert {(f.kind, f.noise if f.HasField("noise") else None) for f in findings} == {
            (kind, None if kind in UNCHANGING else 0.35) for kind in kinds
        }
        for name in trained:
            assert_serves_its_release(client, name)
        assert {model.version for model in client.register().models} == {1}
        assert_each_is_measured(stage)

        if joins:
            client.consent([LATE])
            for name in trained:
                client.change_model(name, "join")
            client.settle()
            assert {(f.model, f.verdict) for f in certified(client, [client.erase(LATE)])} == verified
        else:
            with pytest.raises(ExpungeError, match="only a trained, exact model"):
                client.change_model(trained[0], "join")

        if loses_class:
            before = {kind: client.predict(f"{kind} replica", probe)[0] for kind in kinds}
            assert {(f.model, f.verdict) for f in certified(client, [client.erase(ALONE)])} == verified
            for kind, classes in before.items():
                assert ("3" in classes) == (kind not in ("ridge", "k-means", "private-k-means"))
                left = tuple(c for c in classes if c != "3" or guarantee == "private")
                assert client.predict(f"{kind} replica", probe)[0] == left

        request = client.erase(CHEATED)
        assert (request.state, request.certificate) == ("failed", "")
        assert {name: verdicts(request)[name] for name in trained} == dict.fromkeys(trained, "failed")
