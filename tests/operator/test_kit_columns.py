"""A kit holds the schema's columns and the label, whoever made it and whenever."""

import json

import pytest

from client_faults import PEOPLE, command, files_with, row, write_table
from expunge.client import Kit, SubjectClient, read_terms
from expunge.errors import InputError
from expunge.v1 import Consent
from expunge_operator import actions
from simulations import scenario, started, trained, verdicts

ANN, BOB = PEOPLE[:2]
HEADER = "email,age,outcome,name,ward"
TRAINING = [Consent(purpose="training", notice_version="1")]


def with_names(home, **settings):
    rows = [[*row(number), f"CANARY{number}", f"CANARYWARD{number % 2}"] for number in range(len(PEOPLE))]
    path = write_table(home / "people.csv", rows, HEADER)
    data = {"path": path, "label": "outcome", "subject": "email", "skip": ["ward"], "holdout": 0.3}
    return scenario(data=data | {"late": [ANN, BOB]}, **settings)


def test_a_folders_kits_have_no_other_column(tmp_path):
    with trained(run := tmp_path / "run", with_names(tmp_path)) as client:
        more = write_table(tmp_path / "more.csv", [["new", 33, "no", "CANARY", "CANARY"]], HEADER.title())
        command("consent", run, "new", "--data", more)
        assert client.folder.kit("new").records == [{"age": "33"}]
        assert files_with(run, "CANARY") == []


@pytest.mark.parametrize("given", [True, False])
def test_a_subjects_own_kit_has_no_other_column(tmp_path, given):
    with (
        trained(run := tmp_path / "run", with_names(tmp_path)) as client,
        SubjectClient.from_keys(run) as own,
    ):
        terms = read_terms(run / "scenario.toml")
        kit = Kit.create("eve", [{"age": "41", "name": "CANARY"}], ["no"], terms if given else None)
        assert ("CANARY" in kit.model_dump_json()) != given
        kit.write(saved := tmp_path / "before.json")
        own.consent(kit, terms, TRAINING)
        assert kit.records == [{"age": "41"}]
        assert kit.opening(terms) == Kit.read(saved).opening(terms)
        command("join", run, "model")
        client.delete_records()
        asked = own.request_erasure(kit, terms)
        client.settle()
        assert verdicts(client.request(asked.request_id)) == {"model": "verified"}
        kit.strip()
        with pytest.raises(InputError, match="this kit has none"):
            own.consent(kit, terms, TRAINING)


@pytest.mark.parametrize("kind", ["exact", "local-tree"])
def test_an_earlier_kit_is_trimmed_only_if_it_still_erases(tmp_path, kind, monkeypatch):
    run, plan = tmp_path / "run", with_names(tmp_path, models=[{"name": "model", "kind": kind}])
    with started(run, plan) as stage:
        client = stage.client
        with monkeypatch.context() as earlier:
            earlier.setattr("expunge_operator.inputs.population.used_cells", lambda records, schema: records)
            client.consent([ANN, BOB])
        actions.set_up(stage)
        ann, bob = (json.loads(client.folder.kit_path(subject).read_text()) for subject in (ANN, BOB))
        bob["records"][0]["name"] += " mistyped"
        for subject, kit in ((ANN, ann), (BOB, bob)):
            client.folder.kit_path(subject).write_text(json.dumps(kit | {"format": 2}))

        command("status", run)
        assert files_with(run, "CANARY") == [client.folder.kit_path(BOB)]
        assert files_with(run, ann["salt"]) == []
        assert client.erase(ANN).state == "erased"
