"""A retraining that goes wrong earns no false certificate, and loses no model that could be kept."""

from types import SimpleNamespace

import pytest
from safetensors.numpy import save_file

from expunge.arrays import GRID
from expunge.errors import ExpungeError
from expunge.models import catalogue, imports
from expunge.vocabulary import Right
from expunge_controller.models import retraining
from mishaps import back_up, eventually, restore
from oracles import assert_trained_on
from simulations import bundled, trained, verdicts

TREE = "sklearn.tree:DecisionTreeClassifier"
MODEL = {"name": "model", "sites": ["a", "b"], "settings": {"noise": 0}}
SMALL = {"processors": "ab", "keep_records": True, "recheck_seconds": 3600}
WITH_A_NEWCOMER = {"limit": 30, "late": ["7"]}


def servicer(client, party):
    return client.fleet.servers[party].servicer


def successors(client):
    return [m for m in servicer(client, "controller").engine.lineage.all().values() if m.spec.replaces]


def revoke_grant_of(client, holder):
    client.revoke(next(g.grant.grant_id for g in client.register().grants if g.grant.holder == holder))
    client.settle()


def test_a_newcomer_is_not_certified_while_the_model_may_have_become_their_successor(tmp_path):
    with trained(tmp_path / "run", models=[MODEL], data=WITH_A_NEWCOMER, **SMALL) as client:
        holder = servicer(client, "a")
        holdings, changes = holder.holdings, holder.changes
        old, commit, apply = holdings.get("model").predictor, holdings.commit_replacement, changes.apply

        def replace_and_fail_the_audit(*arguments):
            commit(*arguments)
            vars(holdings.get("model"))["predictor"] = old

        holdings.commit_replacement = replace_and_fail_the_audit
        client.consent(["7"])
        client.retrain("model")
        client.settle()
        with pytest.raises(ExpungeError, match="is taking the place of model"):
            client.change_model(successors(client)[0].name, "retire")
        changes.apply = lambda signed, order, envelopes: (
            holdings.get("model").signed if order.model.name == "model" else apply(signed, order, envelopes)
        )
        client.change_model("model", "retire")
        client.settle()
        request = client.erase("7")
        assert holdings.commitments("model", [request.pseudonym])
        assert (request.state, request.certificate) == ("failed", "")
        assert "model at a may hold the subject" in request.reason
        changes.apply = apply
        client.change_model("model", "reaudit")
        eventually(lambda: client.request(request.request_id).certificate)


def test_given_centres_are_not_covered_until_the_last_copy_of_them_has_followed(tmp_path):
    table = bundled("iris").taken(range(100))
    schema = table.draft().schema
    save_file({"centres": table.encode(schema)[[0, 99]] * GRID}, path := tmp_path / "given")
    models = [
        {"name": "model", "kind": "k-means", "sites": ["a"], "given": path, "settings": {"clusters": 2}},
        {"name": "copy", "source": "model", "holder": "b", "relation": "replica"},
    ]
    plan = {"table": table, "schema": schema, "models": models, "data": {"late": ["7", "9"]}}
    with trained(tmp_path / "run", **plan, **SMALL) as client:
        client.fleet.stop("b")
        client.wait_seconds = 0
        client.retrain("model", kind="exact")
        eventually(lambda: client.model("model").spec.generation)
        client.wait_seconds = 15
        client.consent(["7", "9"])
        request = client.request(client.request_erasure("7").request_id, wait=True)
        assert verdicts(request) == {"model": "not-in-model", "copy": "not-covered"}
        client.fleet.start("b")
        client.settle()
        assert verdicts(client.erase("9")) == {"model": "not-in-model", "copy": "not-in-model"}


def test_a_training_that_keeps_failing_is_tried_less_and_less_often(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(retraining, "time", SimpleNamespace(monotonic=lambda: now[0]))
    (path := tmp_path / "t.csv").write_text("x,label\n" + "".join(f"{n % 7},{n > 0}\n" for n in range(30)))
    models = [{"name": "model", "kind": "sklearn.linear_model:LogisticRegression"}]
    with trained(tmp_path / "run", models=models, data={"path": path}) as client:
        request = client.erase(next(s for s, rows in client.population.rows.items() if list(rows) == [0]))
        assert request.state == "waiting" and "will be retired on" in request.reason
        for _ in range(7):
            now[0] += retraining.RETRY_SECONDS
            client.settle()
        # At the start, and after 1, 3 and 7 minutes.
        assert len(successors(client)) == 4


def test_a_join_that_was_ordered_ends_with_a_kind_that_takes_none(tmp_path):
    plan = {"models": [MODEL], "data": {"limit": 30}, "imports": [TREE], "escrow": True}
    with trained(tmp_path / "run", **plan, **SMALL) as client:
        lead = servicer(client, "a").lead
        train = lead.fit
        lead.fit = lambda *arguments: client.change_model("model", "join") and train(*arguments)
        client.retrain("model", kind=TREE)
        client.settle()
        client.delete_records()
        assert (client.model("model").spec.kind, client.register().raw_records_held) == (TREE, 0)


def test_a_site_whose_grant_has_ended_takes_no_part_and_its_subjects_stay(tmp_path):
    models = [MODEL | {"kind": "logistic", "settings": {"drift_budget": 1e-6}}]
    with trained(tmp_path / "run", models=models, data={"limit": 30}, **SMALL) as client:
        revoke_grant_of(client, "b")
        assert verdicts(client.erase(client.population.members[0])) == {"model": "retrained"}
        client.retrain("model", kind="exact", settings={"noise": 0})
        client.settle()
        assert client.model("model").spec.sites == ["a"]
        assert_trained_on(client, "model", client.population.members[1:])


def test_the_own_subjects_of_a_site_whose_grant_has_ended_are_missing(tmp_path):
    plan = {"processors": "abc", "data": {"limit": 60, "at_sites": True}, "models": [{"name": "model"}]}
    with trained(tmp_path / "run", **plan) as client:
        leaving = next(site for site in "abc" if site != client.model("model").spec.holder)
        own = next(each.subjects for each in client.register().custodians if each.site == leaving)
        revoke_grant_of(client, leaving)
        with pytest.raises(ExpungeError, match=rf"{own} of the 60 .*custodian.*--without-missing"):
            client.retrain("model")
        client.retrain("model", without_missing=True)
        client.settle()
        model = client.model("model")
        assert (model.spec.generation, model.subjects, leaving in model.spec.sites) == (1, 60 - own, False)


def test_a_model_whose_code_is_gone_is_retired_when_a_request_is_due_and_then_holds_nobody_up(
    tmp_path, monkeypatch
):
    models = [MODEL, {"name": "tree", "kind": TREE}]
    with trained(tmp_path / "run", models=models, data=WITH_A_NEWCOMER, **SMALL) as client:
        monkeypatch.setattr(imports, "_allowed", set())
        catalogue._imported.cache_clear()
        client.wait_seconds = 0
        request = client.erase(client.population.members[0])
        eventually(lambda: "needs the package" in client.request(request.request_id).reason)
        client.advance(32)
        eventually(lambda: client.request(request.request_id).certificate)
        assert verdicts(client.request(request.request_id)) == {"model": "verified", "tree": "retired"}
        client.wait_seconds = 15
        client.consent(["7"])
        assert client.exercise("7", Right.ACCESS).epsilon_spent == 0
        assert verdicts(client.erase("7")) == dict.fromkeys(("model", "tree"), "not-in-model")


@pytest.mark.parametrize("kind", [TREE, "exact"])
def test_an_estimator_is_still_retrained_after_the_controller_is_restored(tmp_path, kind):
    plan = {"models": [{"name": "model", "kind": kind}], "data": {"limit": 30}, "imports": [TREE]}
    with trained(tmp_path / "run", escrow=True, **plan) as client:
        first, second = client.population.members[:2]
        back_up(client, "controller", tmp_path / "backup")
        if kind != TREE:
            client.retrain("model", kind=TREE)
            client.settle()
        client.erase(first)
        restore(client, "controller", tmp_path / "backup")
        client.settle()
        request = client.erase(second)
        if kind != TREE:
            # Only the operator knows the names of the columns, and the backup does not have them.
            assert request.state == "waiting" and "`expunge retrain`" in request.reason
            client.retrain("model")
            client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "retrained"}
