"""A model is trained again under its own name, and whoever was left out gets the verdict `retrained`."""

import io
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.models.capabilities import attested_of
from expunge.models.kind import Rows
from expunge.models.training import fit
from expunge.vocabulary import Right
from expunge_operator.results.summary import summarise
from expunge_operator.results.writing import Results
from expunge_sim.invariants.requests import violations
from mishaps import assert_nobody_is_blamed, assert_serves, eventually, spoil
from oracles import assert_trained_on, held_state, openable, probes, query, rows_of, without
from simulations import trained, verdicts

PLAIN = {"noise": 0}
CHAIN = [
    {"name": "model", "sites": ["a", "b"], "settings": PLAIN},
    {"name": "copy", "source": "model", "holder": "b", "relation": "replica"},
    {"name": "student", "source": "copy", "holder": "a", "relation": "distilled"},
]
NAMES = [each["name"] for each in CHAIN]
SMALL = {"processors": "ab", "keep_records": True, "recheck_seconds": 3600}


def retrained(client, name="model", **changes):
    client.retrain(name, **changes)
    client.settle()
    return client.model(name)


def logistic(audit="q1", **settings):
    return {
        "name": "model",
        "kind": "logistic",
        "audit": audit,
        "settings": {"drift_budget": 0.051} | settings,
    }


def servicer(client, party):
    return client.fleet.servers[party].servicer


def test_it_takes_in_the_new_and_leaves_out_the_erased_and_the_restricted(tmp_path):
    with trained(tmp_path / "run", models=CHAIN, data={"limit": 40, "late": ["7"]}, **SMALL) as client:
        erased, restricted, later = client.population.members[:3]
        client.erase(erased)
        client.exercise(restricted, Right.RESTRICT)
        client.consent(["7"])
        model, members = retrained(client), [*without(client, erased, restricted), "7"]
        assert (model.version, model.spec.generation, model.subjects) == (2, 1, len(members))
        assert [each.spec.name for each in client.register().models] == NAMES
        assert_trained_on(client, "model", members)
        assert_serves(client, members)
        [held] = (each for each in client.exercise("7", Right.ACCESS).models if each.model == "model")
        assert (held.first_version, held.present) == (2, True)
        request = client.erase(restricted)
        assert verdicts(request) == dict.fromkeys(NAMES, "retrained")
        certificates.verify(request.certificate, client.folder.directory.auditor.signing_keys)
        for subject in (later, "7"):
            assert verdicts(client.erase(subject)) == dict.fromkeys(NAMES, "verified")
        assert violations(client) == []
        # Nothing is left of the old model, or of its successor.
        assert len(openable(client.folder.party("auditor"))) == 1
        for party in ("auditor", "controller"):
            assert query(client.folder.party(party), "select distinct model from members") == [("model",)]


def test_the_kind_and_settings_change_and_a_customer_and_the_derived_models_follow(tmp_path):
    with trained(tmp_path / "run", models=CHAIN, **SMALL) as client:
        encoded, features = probes(client, plain=True)
        before = [client.predict(name, encoded)[1] for name in NAMES]
        assert dict(retrained(client, settings={"l2": 5}).spec.settings) == {"l2": 5, "noise": 0}
        model = retrained(client, kind="logistic", settings=PLAIN | {"l2": 2})
        assert [each.spec.kind for each in client.register().models] == ["logistic"] * 3
        rows, labels = rows_of(client, client.population.members, plain=True)
        oracle = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-10, max_iter=10_000).fit(
            rows / 1024, labels
        )
        for name in NAMES[:2]:
            found = softmax(client.predict(name, encoded)[1], axis=1)
            np.testing.assert_allclose(found, oracle.predict_proba(features), atol=1e-4)
        assert not np.allclose(client.predict("student", encoded)[1], before[2])
        assert (model.guarantee, client.recheck()) == ("approximate", [])
        assert_nobody_is_blamed(client)


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_a_model_whose_drift_budget_is_spent_is_retrained_and_serves_throughout(tmp_path, audit):
    with trained(tmp_path / "run", models=[logistic(audit), CHAIN[1]], data={"limit": 60}, **SMALL) as client:
        holder, encoded = servicer(client, "a"), probes(client)[0]
        answered, train = [], holder.lead.fit

        def train_and_ask(*arguments):
            answered.append(client.predict("model", encoded))
            return train(*arguments)

        holder.lead.fit = train_and_ask
        found = [verdicts(client.erase(subject)) for subject in client.population.members[:12]]
        model = client.model("model")
        assert (
            found.count({"model": "retrained", "copy": "retrained"})
            == model.spec.generation
            == len(answered)
            > 0
        )
        assert (model.state, model.subjects, model.spec.audit) == ("serving", 48, audit)
        assert violations(client) == []


def test_without_the_records_it_is_refused_and_a_spent_model_is_retired_with_the_cause(tmp_path):
    with trained(tmp_path / "run", models=[logistic()], data={"limit": 40}) as client:
        for options in ({}, {"without_missing": True}):
            with pytest.raises(ExpungeError, match="40"):
                client.retrain("model", **options)
        assert any(verdicts(client.erase(each)) == {"model": "retired"} for each in client.population.members)
        assert "could not be retrained" in client.model("model").reason


def test_it_goes_on_without_the_missing_only_when_told(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:1], processors="ab", data={"limit": 30}) as client:
        client.consent(renewed := client.population.members[:20])
        with pytest.raises(ExpungeError, match=r"10 of.* 30.*--without-missing"):
            client.retrain("model")
        assert retrained(client, without_missing=True).subjects == 20
        assert_trained_on(client, "model", renewed)
        assert verdicts(client.erase(client.population.members[-1])) == {"model": "retrained"}


def test_a_request_that_arrives_during_the_training_neither_undoes_it_nor_is_lost(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:1], data={"limit": 30, "late": ["7"]}, **SMALL) as client:
        lead, member = servicer(client, "a").lead, client.population.members[0]
        client.consent(["7"])
        leaving, requests, train = ["7", member], [], lead.fit

        def train_while_someone_asks(*arguments):
            requests.append(client.request_erasure(leaving.pop(0)))
            return train(*arguments)

        lead.fit = train_while_someone_asks
        # The newcomer must never be served from, so that attempt is made again. The member was in it before.
        assert retrained(client).spec.generation == 1
        found = [verdicts(client.request(each.request_id)) for each in requests]
        assert found == [{"model": "not-in-model"}, {"model": "verified"}]
        assert_trained_on(client, "model", without(client, member))


def test_erasures_go_on_while_it_waits_for_a_site(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:1], data={"limit": 30}, **SMALL) as client:
        client.fleet.stop("b")
        client.wait_seconds, subject = 0, client.population.members[0]
        waiting = retrained(client)
        assert waiting.retraining and "b cannot be reached" in waiting.reason
        assert verdicts(client.erase(subject)) == {"model": "verified"}
        with pytest.raises(ExpungeError, match="still needs the raw records"):
            client.delete_records()
        client.retrain("model", settings={"l2": 3})
        client.fleet.start("b")
        client.wait_seconds = 15
        client.settle()
        model = client.model("model")
        assert (model.retraining, model.spec.generation, model.spec.settings["l2"], model.subjects) == (
            False,
            1,
            3,
            29,
        )


def test_a_repeated_order_retrains_once_and_bad_ones_are_refused(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:2], data={"limit": 30}, **SMALL) as client:
        asked = pb.Retraining(model=pb.NewModel(spec=client.model("model").spec))
        for _ in range(2):
            client.order_retraining(asked)
            client.settle()
        assert client.model("model").spec.generation == 1
        asked.generation, asked.model.spec.holder = 1, "b"
        for refused, cause in (
            (lambda: client.order_retraining(asked), "purpose or holder"),
            (lambda: client.retrain("copy"), "derived from model"),
            (lambda: client.retrain("model", settings={"depth": 3}), "no setting 'depth'"),
            (lambda: client.retrain("model", kind="private-logistic"), "public|drafted"),
        ):
            with pytest.raises(ExpungeError, match=cause):
                refused()
        assert retrained(client, kind="ridge").reason.startswith("it could not be retrained")
        assert (client.model("model").spec.kind, violations(client)) == ("exact", [])
        summarise(Console(file=(shown := io.StringIO()), width=200), Results(client).write(), tmp_path)
        assert "model is serving: it could not be retrained: a ridge model's" in shown.getvalue()


def keeps_the_old_state(holder):
    honest = holder.changes.replacement
    holder.changes.replacement = lambda s, o, before, successor: honest(
        s, o, before, replace(successor, state=before.state)
    )


def serves_the_old_model(holder):
    old, commit = holder.holdings.get("model").predictor, holder.holdings.commit_replacement

    def commit_and_go_back(*arguments):
        commit(*arguments)
        vars(holder.holdings.get("model"))["predictor"] = old

    holder.holdings.commit_replacement = commit_and_go_back


def trains_with_the_subject(holder):
    old = holder.holdings.get("model").state
    holder.lead.fit = lambda *_: old


def ignores_the_order(holder):
    holder.changes._replace = lambda signed, order, before: before.signed


@pytest.mark.parametrize(
    "cheat", [keeps_the_old_state, serves_the_old_model, trains_with_the_subject, ignores_the_order]
)
def test_a_holder_that_keeps_the_subject_is_not_certified(tmp_path, cheat):
    with trained(
        tmp_path / "run", models=[logistic(drift_budget=1e-6)], data={"limit": 40}, **SMALL
    ) as client:
        cheat(servicer(client, "a"))
        request = client.erase(client.population.members[0])
        assert (request.state, request.certificate) == ("failed", "")
        assert "a is answerable" in request.reason
        client.change_model("model", "retire")
        client.settle()
        assert set(verdicts(client.request(request.request_id)).values()) == {"retired"}


def test_weights_that_the_seal_takes_on_trust_earn_only_attested_and_may_not_be_the_old_ones(tmp_path):
    models = [{"name": "model", "kind": "private-logistic", "settings": {"epsilon": 4}}]
    with trained(tmp_path / "run", models=models, data={"limit": 60, "holdout": 0.3}, **SMALL) as client:
        left, staying = client.population.members[:2]
        client.exercise(left, Right.RESTRICT)
        retrained(client)
        [finding] = client.erase(left).findings
        assert (finding.verdict, finding.epsilon) == ("attested", 8)
        assert client.exercise(staying, Right.ACCESS).epsilon_spent == 8
        assert "overspend the privacy budget" in retrained(client).reason
        state = held_state(client, "model")
        client.exercise(staying, Right.RESTRICT)
        rows, labels = rows_of(client, without(client, left, staying), plain=True)
        lead = servicer(client, "a").lead
        lead.fit = lambda _, job: fit(job.kind, Rows(rows / 1024, labels), attested_of(job.kind, state))
        model = retrained(client, settings={"epsilon": 1})
        assert "weights that it was to replace" in model.reason
        assert (model.spec.generation, model.failure) == (1, "")


def test_a_request_without_records_has_the_model_retrained_before_it_is_due(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:1], processors="ab", data={"limit": 30}) as client:
        subject, *others = client.population.members
        client.consent(others)
        request = client.erase(subject, by_controller=True)
        assert request.state == "waiting" and "model at a will be retrained on" in request.reason
        client.advance(31)
        client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "retrained"}
        assert_trained_on(client, "model", others)


def test_a_damaged_order_is_given_up_and_holds_nothing_up(tmp_path):
    with trained(tmp_path / "run", models=CHAIN[:1], data={"limit": 30}, **SMALL) as client:
        client.fleet.stop("b")
        client.wait_seconds, home = 0, client.folder.party("controller")
        retrained(client)
        [(blob,)] = query(home, "select retraining from models where name = 'model'")
        spoil(home / "blobs" / blob)
        eventually(lambda: "give it again" in client.model("model").reason)
        client.fleet.start("b")
        client.wait_seconds = 15
        client.settle()
        client.delete_records()


def test_with_escrow_a_logistic_model_outlives_the_erasure_of_two_sevenths(tmp_path):
    """There are more subjects than one stored batch of escrow holds."""
    features, labels = make_classification(1_050, 12, n_informative=6, flip_y=0.1, random_state=0)
    pd.DataFrame(features).add_prefix("x").assign(label=labels).to_csv(
        path := tmp_path / "people.csv", index=False
    )
    models, data = [{"name": "model", "kind": "logistic"}], {"path": path, "limit": None}
    with (
        trained(tmp_path / "run", models=models, data=data, escrow=True) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        encoded, finished = client.population.encoded[:3], threading.Event()

        def customer():
            answers = 0
            while not finished.wait(0.5):
                answers += len(client.predict("model", encoded)[1])
            return answers

        asking = pool.submit(customer)
        try:
            for wave in np.array_split(client.population.members[:300], 6):
                for subject in wave:
                    client.request_erasure(str(subject))
                client.settle()
        finally:
            finished.set()
        found = Counter((each.state, verdicts(each)["model"]) for each in client.requests())
        assert found.keys() == {("erased", "verified"), ("erased", "retrained")} and found.total() == 300
        model = client.model("model")
        assert (model.state, model.subjects, client.register().raw_records_held) == ("serving", 750, 0)
        assert model.spec.generation > 1 and asking.result() > 0
