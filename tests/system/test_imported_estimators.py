"""An estimator that an import path names is retrained at each erasure, and no false one is certified."""

import json
import tomllib

import numpy as np
import pytest

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.models.seeds import SEED
from expunge.runtime.config import CONFIG
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim import harness
from simulations import expunge, result_in, scenario, started, trained, verdicts

TREE, FOREST = "sklearn.tree:DecisionTreeClassifier", "sklearn.ensemble:RandomForestClassifier"
DERIVED = [
    {"name": "copy", "source": "model", "holder": "b", "relation": "replica"},
    {"name": "student", "source": "model", "holder": "b", "relation": "distilled"},
]


def model(kind=FOREST, **settings):
    return {"name": "model", "kind": kind, "settings": settings or {"n_estimators": 5}}


def state_of(client, holder="a"):
    return client.fleet.servers[holder].servicer.holdings.get("model").state


def test_an_erasure_retrains_it_with_a_fresh_seed_and_derived_models_follow(tmp_path):
    with trained(tmp_path, processors=("a", "b"), models=[model(), *DERIVED]) as client:
        before, rows = state_of(client), client.population.encoded[:50]
        assert (client.model("model").subjects, client.model("model").spec.sites) == (120, ["a"])
        request = client.erase(client.population.members[0])
        assert verdicts(request) == dict.fromkeys(("model", "copy", "student"), "retrained")
        assert client.model("model").subjects == 119
        assert not np.array_equal(before.arrays[SEED], state_of(client).arrays[SEED])
        assert np.array_equal(client.predict("model", rows)[1], client.predict("copy", rows)[1])
        assert client.recheck() == [] and client.model("model").failure == ""
        erasure = certificates.verify(
            request.certificate, client.folder.directory.auditor.signing_keys
        ).erasure
        assert erasure.findings[0].uncovered == ["earlier-answers", "code-and-settings"]


def test_requests_that_wait_together_share_one_retraining(tmp_path):
    with trained(tmp_path, models=[model()]) as client:
        client.fleet.stop("a")
        for subject in client.population.members[:4]:
            client.request_erasure(subject)
        client.settle()
        client.fleet.start("a")
        found = [client.request(each.request_id, wait=True) for each in client.requests()]
        assert [verdicts(each)["model"] for each in found] == ["retrained"] * 4
        assert (client.model("model").spec.generation, client.model("model").subjects) == (1, 116)


@pytest.mark.parametrize("kind", ["xgboost:XGBClassifier", "lightgbm:LGBMRegressor"])
def test_other_libraries_are_certified(tmp_path, kind):
    table = tmp_path / "table.csv"
    table.write_text("x,z,label\n" + "".join(f"{n % 50},{n % 7},{n % 50 // 25}\n" for n in range(150)))
    with trained(tmp_path / "run", data={"path": table}, models=[model(kind)]) as client:
        assert verdicts(client.erase(client.population.members[0])) == {"model": "retrained"}
        assert len(client.predict("model", client.population.encoded[:1])[0]) == 1 + ("Classifier" in kind)


@pytest.mark.parametrize(
    ("cheat", "cause"),
    [
        ("does-nothing", "the stored model is not the one that was retrained"),
        ("serves-old", "does not serve the model that was verified"),
        ("retrains-with-subject", "not the one that repeating its training gives"),
        ("serves-with-subject", "does not serve the model that was verified"),
    ],
)
def test_a_holder_that_keeps_the_subject_is_not_certified_though_few_answers_differ(tmp_path, cheat, cause):
    """The subject is one of two who lie beyond everyone else, and moves one split by 1/200 of the scale."""
    table, values = tmp_path / "table.csv", [*range(60), 100, 102]
    table.write_text("x,label\n" + "".join(f"{x},{'far' if x > 99 else 'near'}\n" for x in values))
    schema = {"columns": [{"type": "number", "name": "x", "low": 0, "high": 200}]}
    plan = {"processors": [{"name": "a", "cheat": cheat}], "data": {"path": table}, "schema": schema}
    with trained(tmp_path / "run", models=[model(TREE, leave_out=0, random_state=0)], **plan) as client:
        request = client.erase(next(s for s, rows in client.population.rows.items() if list(rows) == [60]))
        assert (request.state, request.certificate) == ("failed", "")
        assert cause in client.model("model").failure
        client.fleet.repair("a")
        client.change_model("model", "reaudit")
        client.settle()
        assert verdicts(client.request(request.request_id, wait=True))["model"] == "retrained"


def test_a_replica_that_stays_behind_is_not_certified(tmp_path):
    processors = ("a", {"name": "b", "cheat": "stale-replica"})
    with trained(tmp_path, processors=processors, models=[model(), DERIVED[0]]) as client:
        assert verdicts(client.erase(client.population.members[0])) == {
            "model": "retrained",
            "copy": "failed",
        }


def test_a_customer_who_is_served_the_old_model_wins_a_dispute(tmp_path):
    with trained(tmp_path, processors=[{"name": "a", "cheat": "two-faced"}], models=[model()]) as client:
        rows, customer = client.population.encoded[:60], client.as_customer
        honest = customer.answers("a", "model", rows, keep=True).kept[0]
        with pytest.raises(ExpungeError, match="does not show that the answer is false"):
            customer.dispute(honest, show_records=True)
        assert client.erase(client.population.members[0]).certificate
        false = customer.answers("a", "model", rows, keep=True).kept[0]
        assert customer.dispute(false, show_records=True).revoked == 1


def refusal(tmp_path, plan, **settings):
    with started(tmp_path, models=[plan | {"expect": "retired"}], **settings) as stage:
        actions.set_up(stage)
        assert stage.unmet == []
        return stage.client.model("model").reason


def test_a_model_that_does_not_train_repeatably_is_refused_and_nobody_is_blamed(tmp_path):
    reason = refusal(tmp_path, model("own_models:Unseeded", max_iter=5))
    assert "the seal is refused: own_models:Unseeded does not train repeatably" in reason
    assert "holder" not in reason


def test_the_auditor_loads_no_state_that_the_repeat_did_not_give(tmp_path, monkeypatch):
    with started(tmp_path, processors=[{"name": "a", "cheat": "false-hessian"}], models=[model()]) as stage:
        asked = []
        monkeypatch.setattr("expunge_auditor.q1.SumsExaminer.observe", lambda *given: asked.append(given))
        actions.set_up(stage)
        assert "not the one that repeating its training gives" in stage.client.model("model").reason
        assert asked == []


def test_stored_rows_are_refused_or_else_certified_as_uncovered(tmp_path):
    kind = "sklearn.neighbors:KNeighborsClassifier"
    assert "keeps training records" in refusal(tmp_path / "refused", model(kind, n_neighbors=3))
    with trained(tmp_path / "allowed", models=[model(kind, allow_stored_rows=True)]) as client:
        certificate = client.erase(client.population.members[0]).certificate
        erasure = certificates.verify(certificate, client.folder.directory.auditor.signing_keys).erasure
        assert "stored-rows" in erasure.findings[0].uncovered


def test_nothing_is_left_that_could_not_be_retrained(tmp_path):
    with pytest.raises(InputError, match="leave out escrow = false"):
        scenario(models=[model()], escrow=False)
    with trained(tmp_path, keep_records=True, imports=[FOREST]) as client:
        client.create_model(ModelPlan(**model() | {"name": "trees"}))
        client.settle()
        with pytest.raises(ExpungeError, match="without escrow nothing would be left") as refused:
            client.delete_records()
        assert refused.value.reason is Reason.NOT_ALLOWED
        assert verdicts(client.erase(client.population.members[0]))["trees"] == "retrained"


def test_a_model_becomes_an_estimator_that_the_scenario_names_and_goes_back(tmp_path):
    events = [{"do": "retrain", "model": "model", "kind": TREE}]
    with trained(tmp_path, processors=("a", "b"), events=events) as client:
        settings = tomllib.loads((client.folder.party("auditor") / CONFIG).read_text())
        assert (settings["imports"], client.register().escrow) == ([TREE], True)
        for kind, sites in ((TREE, ["a"]), ("exact", ["a", "b"])):
            client.retrain("model", kind=kind)
            client.settle()
            now = client.model("model")
            assert (now.spec.kind, now.spec.sites, now.subjects, now.reason) == (kind, sites, 120, "")


def test_one_custodian_trains_it_and_several_cannot(tmp_path):
    two = trained(tmp_path / "two", processors=("a", "b"), data={"at_sites": True}, models=[model()])
    with pytest.raises(InputError, match=r"needs every record in one place.*Flower app"), two:
        pass
    with trained(tmp_path / "one", data={"at_sites": True}, models=[model()]) as client:
        assert client.model("model").spec.holder != "a"
        assert verdicts(client.erase(client.people.members[0])) == {"model": "retrained"}


def test_the_membership_attack_takes_an_estimator(tmp_path):
    attack = {"do": "attack", "attacks": ["membership"], "random": 10}
    plan = {"data": {"holdout": 0.3}, "models": [model(TREE, max_depth=2)], "events": [attack]}
    with started(tmp_path, **plan) as stage:
        result = harness.play(stage)
    assert {"before", "after", "retrained"} <= result["attacks"][0]["variants"].keys()
    assert [each["state"] for each in result["requests"]] == ["erased"] * 10


OWN = """
import os
from sklearn.tree import DecisionTreeClassifier

with open(os.path.join(os.path.dirname(__file__), "imported-by"), "a") as file:
    print(os.getpid(), file=file)

def build():
    return DecisionTreeClassifier()
"""


def test_the_command_runs_a_users_module_and_only_where_it_is_allowed(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "mine.py").write_text(OWN)
    (home / "t.csv").write_text("x,label\n" + "".join(f"{n % 50},{'ab'[n % 50 > 24]}\n" for n in range(150)))
    (home / "s.toml").write_text('[data]\npath = "t.csv"\n[[processors]]\nname = "a"\n')
    run = tmp_path / "run"
    expunge(
        "run",
        "s.toml",
        "--model",
        "mine:build",
        "--set",
        "max_depth=2",
        "--erase",
        17,
        "--out",
        run,
        cwd=home,
    )
    (request,) = result_in(run)["requests"]
    assert [each["verdict"] for each in request["verdicts"]] == ["retrained"]
    said = expunge("verify", run / request["certificate"], "--trust", run / "auditor.pub").stdout
    assert "code and settings of model owe nothing to the subject" in " ".join(said.split())

    settings = run / "parties/auditor" / CONFIG
    settings.write_text(settings.read_text().replace('"mine:build"', '"mine:other"'))
    (home / "imported-by").unlink()
    try:
        expunge("start", run, cwd=tmp_path)
        answer = json.loads(expunge("predict", run, home / "t.csv", "--no-check", "--json").stdout)
        assert answer["predictions"][:50:49] == ["a", "b"]
        importers = set((home / "imported-by").read_text().split())
        assert importers <= {
            (run / "parties" / name / "pid").read_text().strip() for name in ("a", "controller")
        }
    finally:
        expunge("down", run)
