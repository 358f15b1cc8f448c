"""The controller itself keeps a private model's ε true, whatever a client checks."""

import numpy as np
import pytest

from expunge.client import SubjectClient
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.v1 import controller_pb2 as pb
from expunge.v1.statements_pb2 import ModelSpec
from expunge.vocabulary import Right
from expunge_controller.models import administration, training
from expunge_operator import actions
from expunge_operator.inputs.models import populate
from expunge_operator.plan import ModelPlan
from expunge_processor.lead import Lead
from simulations import bundled, scenario, started, trained, verdicts

COLUMNS = [{"type": "number", "name": "worst radius", "low": 10, "high": 25}]
SCHEMA = {"columns": COLUMNS, "classes": ["benign", "malignant", "rare"]}
TREE = {"name": "tree", "kind": "local-tree", "settings": {"epsilon": 1}}


def order_directly(client, kind, **settings):
    spec = ModelSpec(
        name="direct", purpose="training", holder="a", relation="trained", audit="q1", sites=["a"]
    )
    spec.MergeFrom(ModelSpec(kind=kind, settings=settings))
    client.operator.controller.bulk(lambda stub: stub.CreateModel, pb.NewModel(spec=spec), pb.Model)
    client.settle()
    return client.model("direct")


def patients(rare):
    """Thirty patients, of whom the first may be alone in a class."""
    table = bundled("breast-cancer").taken(range(10, 40))
    table.labels[0] = "rare" if rare else table.labels[0]
    return table


def patients_file(tmp_path, labels):
    rows = (f"{10 + place % 15},{label}" for place, label in enumerate(labels))
    (path := tmp_path / "patients.csv").write_text("\n".join(["worst radius,label", *rows]))
    return path


@pytest.mark.parametrize("rare", [True, False])
def test_served_classes_do_not_show_who_is_or_was_there(tmp_path, rare):
    table, descent = patients(rare), {"steps": 2, "rate": 0.5}
    models = [
        {"name": "whole", "kind": "private-logistic"},
        {"name": "step", "kind": "private-newton-logistic", "audit": "q2", "settings": descent},
    ]
    with trained(tmp_path, table=table, schema=SCHEMA, models=models) as client:
        probes = client.population.encoded
        before = {name: client.predict(name, probes) for name in ("whole", "step")}
        assert client.erase(table.subjects[0]).state == "erased"
        after = {name: client.predict(name, probes) for name in before}
        assert {classes for classes, _ in (*before.values(), *after.values())} == {tuple(SCHEMA["classes"])}
        assert np.array_equal(before["whole"][1], after["whole"][1])


@pytest.mark.parametrize(
    ("schema", "kind", "cause"),
    [
        (SCHEMA | {"drafted_from_subjects": True}, "private-logistic", "drafted from the subjects"),
        ({"columns": COLUMNS}, "private-logistic", "needs a public list of classes"),
        (SCHEMA, "local-tree", "no local_epsilon"),
    ],
)
def test_the_controller_refuses_a_model_whose_epsilon_would_be_untrue(tmp_path, schema, kind, cause):
    data = {"path": patients_file(tmp_path, ["benign", "malignant"] * 10)}
    with trained(tmp_path / "run", data=data, schema=schema, models=[], keep_records=True) as client:
        with pytest.raises(ExpungeError, match=cause):
            order_directly(client, kind)
        assert not client.register().models


def test_a_label_outside_the_declared_classes_stops_training_and_is_not_named(tmp_path):
    schema = SCHEMA | {"classes": ["benign", "malignant"]}
    with trained(tmp_path, table=patients(True), schema=schema, models=[], keep_records=True) as client:
        model = order_directly(client, "private-logistic")
        assert (model.state, model.reason) == (
            "retired",
            "a subject's label is not among the declared classes",
        )


def test_classes_are_drafted_only_from_people_who_are_not_trained_on(tmp_path):
    def drafted(labels):
        data = {"path": patients_file(tmp_path, labels), "holdout": 0.4}
        return populate(scenario(data=data, models=[{"name": "m", "kind": "private-logistic"}]))

    labels = ["a", "b"] * 30
    population = drafted(labels)
    inside, outside = (population.rows[group[0]][0] for group in (population.members, population.held_out))
    assert drafted([*labels[:outside], "alone", *labels[outside + 1 :]]).schema.classes == ("a", "b")
    with pytest.raises(InputError, match=f"row {inside + 2}: the label is not among the schema's classes"):
        drafted([*labels[:inside], "alone", *labels[inside + 1 :]])


@pytest.mark.parametrize(("mishap", "budget"), [("withdrawal", 12), ("outage", 12), ("withdrawal", 10)])
def test_every_fit_is_charged(tmp_path, monkeypatch, mishap, budget):
    settings = {"schema": SCHEMA, "models": [], "keep_records": True, "privacy_budget": {"epsilon": budget}}
    with trained(tmp_path, data={"limit": 20}, **settings) as client:
        *leaving, stayer = client.population.members[:4]
        fits, honest = [], Lead.fit

        def eventful(self, order, job):
            fits.append(honest(self, order, job))
            if len(fits) < 4 and mishap == "outage":
                raise ExpungeError(Reason.UNAVAILABLE, "a site did not answer")
            if len(fits) < 4:
                client.request_erasure(leaving[len(fits) - 1])
            return fits[-1]

        monkeypatch.setattr(Lead, "fit", eventful)
        client.create_model(ModelPlan(name="m", kind="private-logistic", settings={"epsilon": 3}))
        client.create_model(ModelPlan(name="copy", source="m", relation="replica", holder="a"))
        while client.model("copy").state not in ("serving", "retired"):
            client.settle()

        spent = [client.exercise(subject, Right.ACCESS).epsilon_spent for subject in (leaving[0], stayer)]
        assert spent == [3 if mishap == "withdrawal" else 12, 3 * len(fits)]
        if budget == 10:
            assert (len(fits), client.model("m").state) == (3, "retired")
            assert client.model("m").reason.startswith("fitting it again would overspend")
            return
        assert (len(fits), client.model("m").state) == (4, "serving")
        assert "overspend" in order_directly(client, "private-logistic", epsilon=0.5).reason
        keys = client.folder.directory.auditor.signing_keys
        findings = certificates.verify(client.erase(stayer).certificate, keys).erasure.findings
        assert {f.model: f.epsilon for f in findings if f.model != "direct"} == {"m": 12, "copy": 12}


@pytest.mark.parametrize("split", [{"split": "label"}, {"split": "column", "split_column": "worst radius"}])
def test_reports_cannot_be_divided_by_the_values_that_they_hide(split):
    with pytest.raises(InputError, match="the site would tell the controller"):
        populate(scenario(("a", "b"), data=split, schema=SCHEMA, models=[TREE]))


def test_a_report_names_no_site_and_only_its_own_kind_learns_from_it(tmp_path, monkeypatch):
    sent, enrol = [], SubjectClient.enrol
    monkeypatch.setattr(
        SubjectClient, "enrol", lambda self, asked: sent.extend(asked.enrollees) or enrol(self, asked)
    )
    with started(tmp_path, processors=("a", "b"), schema=SCHEMA, models=[TREE], keep_records=True) as stage:
        actions.set_up(stage)
        assert stage.unmet == [] and {enrollee.site for enrollee in sent} == {""}
        with pytest.raises(ExpungeError, match="must be a local-tree with that epsilon"):
            order_directly(stage.client, "local-tree", epsilon=0.1)


def test_a_stored_model_whose_classes_came_from_the_records_goes_with_a_classs_last_member(
    tmp_path, monkeypatch
):
    table, descent = patients(True), {"steps": 2, "rate": 0.5}
    models = [
        {"name": "whole", "kind": "private-logistic"},
        {"name": "step", "kind": "private-newton-logistic", "audit": "q2", "settings": descent},
    ]
    for module in (administration, training):
        monkeypatch.setattr(module, "check_kind", lambda config, kind: None)
    monkeypatch.setattr(administration, "public_classes", lambda config, kind: ())
    with trained(tmp_path, table=table, schema=SCHEMA, models=models) as client:
        assert set(verdicts(client.erase(table.subjects[1])).values()) == {"attested"}
        assert verdicts(client.erase(table.subjects[0])) == {"whole": "retired", "step": "retired"}


@pytest.mark.parametrize(
    ("slip", "cause"), [("site", "may not name a site"), ("record", "randomise them first")]
)
def test_the_controller_takes_nothing_but_a_report_under_local_privacy(tmp_path, slip, cause):
    schema = SCHEMA | {"columns": [*COLUMNS, {"type": "number", "name": "mean radius", "low": 5, "high": 30}]}
    with started(tmp_path, schema=schema, models=[TREE], data={"limit": 10}) as stage:
        client, subject = stage.client, stage.client.population.members[0]
        if slip == "site":
            client.population.sites[subject] = "a"
        else:
            client.folder.terms = client.folder.terms._replace(local_epsilon=None)
        with pytest.raises(ExpungeError, match=cause):
            client.consent([subject])
        assert client.register().raw_records_held == 0
