"""A certificate claims only what the auditor checked."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from expunge.evidence import certificates
from expunge.models.capabilities import attested_of, layout_for
from expunge.models.catalogue import kind_named
from expunge.models.training import fit
from expunge.privacy.central.pate import Pate
from expunge.vocabulary import Right
from expunge_auditor.sealing import Sealing
from expunge_controller.models import delivery
from expunge_controller.models.administration import ModelAdministration
from expunge_operator.plan import ModelPlan
from expunge_operator.results.writing import Results
from expunge_processor.lead import Lead
from simulations import trained, verdicts

COLUMNS = [{"type": "number", "name": "worst radius", "low": 10, "high": 25}]
NETWORK = {"hidden": 2, "rounds": 10, "drift_budget": 10}
LATE = "1"


def certified(client, request):
    assert (request.state, request.reason) == ("erased", "")
    keys = client.folder.directory.auditor.signing_keys
    findings = certificates.verify(request.certificate, keys).erasure.findings
    return {finding.model: (finding.verdict, finding.guarantee) for finding in findings}


def make(client, name, **plan):
    client.create_model(ModelPlan(name=name, **plan))
    client.settle()


def learnt(client, path, kind, settings, names):
    """A file of arrays that were learnt, elsewhere, from everyone in the data."""
    kind, population = kind_named(kind, settings), client.population
    state = fit(kind, population.records_of(population.rows, layout_for(kind, population.schema.layout)))
    arrays = state.arrays | {"start": kind.weights(state), "centres": kind.weights(state)[:-1].T}
    save_file({name: np.ascontiguousarray(arrays[name]) for name in names}, path)
    return path


@contextmanager
def nothing_said_of_given_input(monkeypatch):
    """Models that are made here are stored as in format 1, with no word on what they were given."""
    specify, examine = ModelAdministration._trained, Sealing._examine

    def unsaid(self, new):
        spec = specify(self, new)
        for field, _ in spec.ListFields():
            if field.name in ("adopted", "classes"):
                spec.ClearField(field.name)
        return spec

    def unnoticed(self, record, *arguments):
        snapshot = examine(self, record, *arguments)
        record.last_verified.attested = bool(attested_of(record.kind, snapshot.state))
        record.last_verified.guarantee = record.kind.guarantee
        return snapshot

    with monkeypatch.context() as patch:
        patch.setattr(ModelAdministration, "_trained", unsaid)
        patch.setattr(Sealing, "_examine", unnoticed)
        yield


def test_a_model_trained_with_no_noise_is_only_attested(tmp_path, monkeypatch):
    honest = Lead.fit
    monkeypatch.setattr(
        Lead,
        "fit",
        lambda self, order, job: honest(self, order, replace(job, kind=replace(job.kind, epsilon=1e7))),
    )
    derived = [
        {"name": relation, "source": "m", "relation": relation, "holder": "a"}
        for relation in ("replica", "distilled")
    ]
    models = [{"name": "m", "kind": "private-logistic"}, *derived]
    with trained(tmp_path, schema={"columns": COLUMNS}, models=models) as client:
        subject = client.population.members[0]
        found = certified(client, client.erase(subject))
        assert found == dict.fromkeys(["m", "replica", "distilled"], ("attested", "private"))

        # A copy that is made later has the same noisy weights, and is never audited again.
        make(client, "tuned", source="m", relation="other", holder="a")
        client.consent([subject])
        assert verdicts(client.erase(subject))["tuned"] == "not-covered"


@pytest.mark.parametrize("stored_without_a_word", [False, True])
def test_given_centres_and_starts_are_neither_exact_nor_free_of_outsiders(
    tmp_path, monkeypatch, stored_without_a_word
):
    settings = {"schema": {"columns": COLUMNS}, "models": [], "keep_records": True}
    with trained(tmp_path / "run", data={"limit": 30, "late": [LATE]}, **settings) as client:
        centres = learnt(client, tmp_path / "centres", "k-means", {}, ["centres"])
        start = learnt(client, tmp_path / "start", "newton-logistic", {}, ["start"])

        def make_all():
            make(client, "centres", kind="k-means", given=centres)
            make(client, "start", kind="newton-logistic", given=start, audit="q2")
            make(client, "copy", source="centres", relation="distilled", holder="a")
            make(client, "seeded", kind="k-means")
            make(client, "zero", kind="newton-logistic")

        if stored_without_a_word:
            with nothing_said_of_given_input(monkeypatch):
                make_all()
            assert [(m.state, m.guarantee) for m in client.register().models] == [("serving", "partial")] * 5
        else:
            make_all()
            assert [model.guarantee for model in client.register().models] == ["partial"] * 3 + ["exact"] * 2
        client.consent([LATE])

        given, own = ["centres", "start", "copy"], ["seeded", "zero"]
        assert certified(client, client.erase(client.population.members[0])) == {
            **dict.fromkeys(given, ("attested", "partial")),
            **dict.fromkeys(own, ("verified", "exact")),
        }
        assert certified(client, client.erase(LATE)) == {
            **dict.fromkeys(given, ("not-covered", "partial")),
            **dict.fromkeys(own, ("not-in-model", "exact")),
        }
        assert [model.guarantee for model in client.register().models] == ["partial"] * 3 + ["exact"] * 2


@pytest.mark.parametrize("stored_without_a_word", [False, True])
def test_nobody_is_said_to_be_out_of_pates_public_records(tmp_path, monkeypatch, stored_without_a_word):
    data = {"public_share": 0.2, "late": [LATE]}
    with trained(tmp_path, data=data, schema={"columns": COLUMNS}, models=[], keep_records=True) as client:
        with monkeypatch.context() as patch:
            if stored_without_a_word:
                patch.setattr(Pate, "adoptable", ())
                patch.setattr(Pate, "descriptive", ("public",))
            make(client, "m", kind="pate", settings={"teachers": 5, "queries": 20, "answers": 20})
            make(client, "copy", source="m", relation="replica", holder="a")
        client.consent([LATE])
        for subject, verdict in ((LATE, "not-covered"), (client.population.members[0], "attested")):
            found = certified(client, client.erase(subject))
            assert found == dict.fromkeys(["m", "copy"], (verdict, "private"))


def test_the_result_counts_every_fit_of_a_private_model(tmp_path, monkeypatch):
    settings = {"schema": {"columns": COLUMNS}, "privacy_budget": {"epsilon": 10, "delta": 1e-3}}
    with trained(tmp_path, models=[], keep_records=True, **settings) as client:
        deliver, leaving = delivery.deliver, client.population.members[:2]

        def deliver_and_withdraw(*given):
            delivered = deliver(*given)
            if leaving:
                client.request_erasure(leaving.pop())
            return delivered

        monkeypatch.setattr(delivery, "deliver", deliver_and_withdraw)
        make(client, "m", kind="private-logistic", settings={"epsilon": 3})
        make(client, "copy", source="m", relation="replica", holder="a")
        findings = client.erase(client.population.members[5]).findings
        spent = [model["privacy"] for model in Results(client).write()["models"]]
        assert spent == [{"epsilon": 9, "delta": finding.delta} for finding in findings]


def test_nobody_is_said_to_be_out_of_adopted_weights(tmp_path, monkeypatch):
    settings = {"schema": {"columns": COLUMNS}, "models": [], "keep_records": True}
    with trained(tmp_path / "run", data={"limit": 30, "late": [LATE]}, **settings) as client:
        names = ["architecture", "input_shape", "theta"]
        weights = learnt(client, tmp_path / "weights", "network", NETWORK, names)
        # The operator's own check of the data file is not what protects anyone.
        client.population.members[:] = client.population.rows
        make(client, "adopted", kind="network", settings=NETWORK, given=weights)
        make(client, "replica", source="adopted", relation="replica", holder="a")
        make(client, "trained", kind="network", settings=NETWORK)
        with nothing_said_of_given_input(monkeypatch):
            make(client, "unknown", kind="network", settings=NETWORK, given=weights)
        client.consent([LATE])

        found = {name: verdict for name, (verdict, _) in certified(client, client.erase(LATE)).items()}
        assert found == dict.fromkeys(["adopted", "replica", "unknown"], "not-covered") | {
            "trained": "not-in-model"
        }


@pytest.mark.parametrize("how", ["restricted", "erased"])
def test_weights_are_not_adopted_while_someone_who_enrolled_is_left_out(tmp_path, how):
    with trained(
        tmp_path / "run", data={"bundled": "iris", "limit": None}, models=[], keep_records=True
    ) as client:
        names, subject = ["architecture", "input_shape", "theta"], client.population.members[0]
        weights = learnt(client, tmp_path / "weights", "network", NETWORK, names)
        if how == "restricted":
            client.exercise(subject, Right.RESTRICT)
        else:
            client.erase(subject)
        make(client, "m", kind="network", settings=NETWORK, given=weights)
        assert client.model("m").state == "retired"
        assert "may have learnt from 1 of the subjects" in client.model("m").reason
        client.consent([subject])
        assert certified(client, client.erase(subject)) == {"m": ("retired", "approximate")}


def test_a_network_is_retired_when_the_step_moves_the_subjects_own_scores_too_far(tmp_path):
    models = [
        {"name": "m", "kind": "network", "settings": {"rounds": 40, "drift_budget": 100, "noise": 0}},
        {"name": "copy", "source": "m", "relation": "replica", "holder": "a"},
    ]
    with trained(tmp_path, models=models) as client:
        population = client.population
        rows, own = (
            population.records_of(population.members, population.schema.layout),
            [population.rows[s][0] for s in population.members],
        )
        classes, scores = client.predict("m", population.encoded[own])
        order = np.argsort(kind_named("network", {}).loss(scores, rows.targets(classes)))
        typical, outlier = (population.members[place] for place in order[[len(order) // 2, -1]])

        small, request = client.erase(typical), client.erase(outlier)
        assert certified(client, request) == dict.fromkeys(["m", "copy"], ("retired", "approximate"))
        assert not any(finding.HasField("relative_error") for finding in request.findings)
        assert verdicts(small) == {"m": "step-applied", "copy": "step-applied"}
