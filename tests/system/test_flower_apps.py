"""A user's Flower app through the services: who repeats its training, and what is never certified."""

import json
import re
import shutil
import tomllib
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from unittest import mock

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg

from checkout import ROOT
from expunge.errors import ExpungeError
from expunge.features.layout import design
from expunge.models.kind import Rows, State
from expunge.models.local_training import ALONE
from expunge.models.seeds import SEED
from expunge.models.training import add_up
from expunge.protocol import wire
from expunge.v1 import Model, ModelSpec
from expunge_controller.models import repeat, training
from expunge_operator.plan import ModelPlan
from expunge_processor.lead import Lead
from flower_apps import SETTINGS, by_flower, module_with
from guides import follow
from oracles import held_state, stored_at
from simulations import expunge, result_in, scenario, trained

SITES = ["north", "south"]
AT_SITES = pytest.mark.parametrize("at_sites", [True, False], ids=["custodians", "controller"])


def model(path, name="model", masked=True, **settings):
    settings = SETTINGS | {"rounds": 2} | settings
    return {
        "name": name,
        "kind": path,
        "holder": "lead",
        "sites": SITES,
        "masked": masked,
        "settings": settings,
    }


def federation(folder, models, at_sites=True, **plan):
    data = {"at_sites": at_sites or None, "limit": 60}
    return trained(
        folder / "run", scenario(["lead", *SITES], data, models=models, import_folders=[folder], **plan)
    )


def test_the_quickstart_erases_a_person_and_serves_what_flower_trains_without_them(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "flower_quickstart", folder := tmp_path / "quickstart")
    follow("flower.md", folder)
    (certificate,) = (folder / "run" / "certificates").glob("*.json")
    said = expunge("verify", certificate, "--trust", folder / "run" / "auditor.pub").stdout
    assert "digits (client_app:app) at server, retrained" in said
    result = result_in(folder / "run")
    assert [found["verdict"] for found in result["requests"][0]["verdicts"]] == ["retrained"]
    assert [each["site"] for each in result["custody"]["custodians"]] == ["north", "south", "west"]
    assert [(m["masked"], m["exposure"]) for m in result["models"]] == [(True, None)]

    # The oracle is Flower's own FedAvg, over the members' images as the files have them.
    monkeypatch.syspath_prepend(folder)
    held_out = set(json.loads((folder / "run" / "harness" / "held-out.json").read_text()))
    state = wire.unpack_state(stored_at(folder / "run" / "parties" / "server", "digits").state)
    example = tomllib.loads((folder / "federation.toml").read_text())
    (shown,) = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/guides/flower.md").read_text("utf-8"), re.DOTALL
    )
    assert tomllib.loads(shown) | {"title": example["title"]} == example
    plan = example["models"][0]["settings"]

    def distance_from_flowers(left_out):
        sites = []
        for site in ("north", "south", "west"):
            with np.load(folder / f"{site}.npz") as file:
                kept = ~np.isin(file["writer"], list(left_out))
                pixels = np.rint(file["images"][kept].reshape(-1, 64) / 255 * 1024)
                sites.append(Rows(design(pixels), file["digit"][kept].astype(str)))
        arguments = (sites, state.classes, dict(plan), plan["rounds"], state.arrays[SEED])
        net = by_flower("client_app", FedAvg(), *arguments, lambda: import_module("task").Net(), (1, 8, 8))
        learnt = np.concatenate([tensor.double().numpy().ravel() for tensor in net.state_dict().values()])
        return np.median(np.abs(learnt - state.arrays["theta"]))

    # Training magnifies the difference between Flower's float32 mean and the exact one.
    assert distance_from_flowers(held_out | {"w17"}) < distance_from_flowers(held_out) / 3


@AT_SITES
def test_a_lead_that_keeps_anything_of_the_subject_is_never_certified(tmp_path, at_sites):
    path, before, honestly = f"{module_with(tmp_path)}:app", {}, Lead.fit

    def keeps_old(job, old, subject):
        def advance(classes, broadcast, total):
            state = job.kind.advance(classes, broadcast, total)
            return State(classes, state.arrays | {"theta": old}) if isinstance(state, State) else state

        return {"advance": advance}

    def starts_from_old(job, old, subject):
        return {"start": lambda *terms: job.kind.start(*terms) | {"theta": old}}

    def adds_subject(job, old, subject, first=1):
        def advance(classes, broadcast, total):
            if broadcast["round"] >= first:
                with closing(job.kind.local_training(subject, classes, ALONE)) as own:
                    total = add_up([total, own.answer(broadcast)])
            return job.kind.advance(classes, broadcast, total)

        return {"advance": advance}

    def adds_subject_last(job, old, subject):
        return adds_subject(job, old, subject, first=2)

    unrepeated, unfollowed = "repeating its training gives", "does not follow from the rounds"
    cheats = {
        "keeps-old": (keeps_old, True, unrepeated),
        "starts-from-old": (starts_from_old, True, "not the start that the controller ordered"),
        "adds-subject": (adds_subject, True, "not the step that follows"),
        "adds-subject-last": (adds_subject_last, True, unrepeated),
        "adds-subject-unmasked": (adds_subject, False, unfollowed if at_sites else unrepeated),
    }
    if not at_sites:
        del cheats["starts-from-old"], cheats["adds-subject"]

    def fit(lead, order, job):
        if (name := order.model.replaces) in cheats:
            vars(kind := replace(job.kind)).update(cheats[name][0](job, before[name], subject))
            job = replace(job, kind=kind)
        return honestly(lead, order, job)

    models = [model(path, "honest"), *(model(path, name, masked) for name, (_, masked, _) in cheats.items())]
    with federation(tmp_path, models, at_sites) as client:
        before |= {name: held_state(client, name).arrays["theta"] for name in cheats}
        people, layout = client.population, wire.unpack_layout(client.model("honest").spec.layout)
        # BatchNorm needs two records in each of the app's two batches.
        rows = people.rows[leaving := people.members[0]] * 4
        subject = Rows(
            layout.design(people.encoded[rows]), np.array([people.table.labels[row] for row in rows])
        )
        with mock.patch.object(Lead, "fit", fit):
            request = client.erase(leaving)
        found = {finding.model: finding for finding in request.findings}
        assert (request.state, bool(request.certificate), found["honest"].verdict) == (
            "failed",
            False,
            "retrained",
        )
        for name, (_, _, cause) in cheats.items():
            assert found[name].verdict == "failed" and cause in found[name].reason, name


@AT_SITES
def test_an_app_that_fails_or_does_not_repeat_is_refused_with_the_cause(tmp_path, at_sites):
    changes = {
        "unseeded": "import numpy; state['layers.3.bias'] += numpy.random.default_rng().random()",
        "raises": "raise ValueError('private', records.features.tolist())",
    }
    paths = {name: f"{module_with(tmp_path, change=change)}:app" for name, change in changes.items()}
    models = [model(path, name) | {"expect": "retired"} for name, path in paths.items()]
    with federation(tmp_path, models, at_sites) as client:
        assert "the seal is refused" in (reason := client.model("unseeded").reason)
        assert f"{paths['unseeded']} does not train repeatably" in reason
        assert f"{paths['raises']} at north raised ValueError at line" in client.model("raises").reason
    written = [
        file.read_text()
        for file in (tmp_path / "run" / "parties").glob("*/*")
        if file.suffix in (".jsonl", ".log")
    ]
    assert written and not any("[[0" in text or '"fault"' in text for text in written)


def test_no_custodian_holds_it_and_no_mask_is_promised_that_hides_nothing(tmp_path):
    path = f"{module_with(tmp_path)}:app"
    median = model(path, masked=False, strategy="FedMedian")
    with federation(tmp_path, [median], keep_records=True) as client:

        def order(name, **changes):
            new = client.new_model(ModelPlan(**median), client.folder.schema)
            new.spec.MergeFrom(ModelSpec(name=name, **changes))
            client.peers.controller.bulk(lambda stub: stub.CreateModel, new, Model)
            client.settle()
            return client.model(name)

        with pytest.raises(ExpungeError, match="FedMedian compares the sites' replies one by one"):
            order("masked", masked=True)
        with pytest.raises(ExpungeError, match="north cannot hold"):
            order("own", holder="north")
        # The auditor does not rely on the controller for that.
        with mock.patch.object(repeat, "check_repeaters"), mock.patch.object(training, "check_repeaters"):
            refused = order("own", holder="north")
        assert refused.state == "retired" and "north cannot hold" in refused.reason


def test_it_trains_and_retrains_over_a_superlink(tmp_path):
    with federation(tmp_path, [model(f"{module_with(tmp_path)}:app")], transport="superlink") as client:
        request = client.erase(client.population.members[0])
        assert [finding.verdict for finding in request.findings] == ["retrained"] and request.certificate
