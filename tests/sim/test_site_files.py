"""Scenarios whose sites have files of their own, or are given a share of one."""

import numpy as np
import pytest

from expunge.client import read_terms
from expunge.data.tables import read_table
from expunge.errors import ExpungeError, InputError
from expunge_sim import harness
from expunge_sim.scenario import resolve
from expunge_sim.site_files import data_of
from hospitals import BOTH, Hospitals
from oracles import assert_trained_on, without
from simulations import bundled, scenario, started


@pytest.fixture
def files(tmp_path):
    return Hospitals(tmp_path)


def played(folder, plan):
    with started(folder, plan) as session:
        result = harness.play(session)
    assert session.unmet == []
    return result


def test_the_built_in_scenario_meets_its_expectations(tmp_path):
    result = played(tmp_path, resolve("site-files", {}))
    assert [request["state"] for request in result["requests"]] == ["erased"] * 3 + ["waiting"]
    assert "north" in result["requests"][-1]["unsupplied"]
    assert result["models"][0]["accuracy_after"] > 0.6


def test_every_event_works_with_custodians(files, tmp_path):
    processors = [each.model_dump() for each in files.scenario().processors] + [{"name": "cloud"}]
    grants = [{"to": "north", "sub_processors": ["cloud"]}, {"to": "south"}, {"to": "west"}]
    both = {"model": "verified", "copy": "verified"}
    events = [
        {"do": "restrict", "subject": "p-005"},
        {"do": "delete-records"},
        {"do": "access", "subject": BOTH},
        {"do": "unrestrict", "subject": "p-005"},
        {"do": "grant", "from": "north", "to": "cloud"},
        {"do": "model", "name": "copy", "source": "model", "relation": "replica", "holder": "cloud"},
        {"do": "erase", "random": 2, "verdicts": both},
        {"do": "stop", "party": "west"},
        {"do": "erase", "subject": "p-201", "expect": "waiting"},
        {"do": "start", "party": "west"},
        {"do": "check", "subject": "p-201", "verdicts": both},
        *(
            {"do": "erase", "subject": subject, "kit": how, "verdicts": both}
            for subject, how in ((BOTH, "altered"), ("p-001", "foreign"), ("p-002", "repeated"))
        ),
        {"do": "consent", "subject": "p-001"},
        {"do": "join", "model": "model"},
        {"do": "recover"},
    ]
    plan = files.scenario(processors=processors, grants=grants, events=events, keep_records=True)
    result = played(tmp_path / "run", plan)
    assert [bool(request["bad_records"]) for request in result["requests"]] == [False] * 3 + [True] * 3
    assert result["models"][0]["subjects"] == 119 - 5


@pytest.mark.parametrize(
    ("settings", "state"),
    [({}, "waiting"), ({"escrow": True}, "erased"), ({"each": {"system_of_record": True}}, "erased")],
)
def test_sites_leave_kits_only_if_nothing_else_has_the_records(files, tmp_path, settings, state):
    events = [{"do": "lose-kit", "subject": BOTH}, {"do": "erase", "subject": BOTH, "expect": state}]
    played(tmp_path / "run", files.scenario(events=events, **settings))
    assert len(list(tmp_path.glob("run/subjects/sites/*/*"))) == (0 if settings else 118)


def test_a_purge_ranks_through_escrow_with_a_test_file(files, tmp_path):
    (test := tmp_path / "test.csv").write_bytes(files.path("west").read_bytes())
    files.rows["north"][3][-1] = "benign"
    files.write("north")
    purge = {"do": "purge", "model": "model", "count": 2, "open_escrow": True}
    result = played(tmp_path / "run", files.scenario({"test": test}, escrow=True, events=[purge]))
    assert {request["subject"].lower() for request in result["requests"]} <= files.without()
    assert [request["state"] for request in result["requests"]] == ["erased"] * 2
    assert result["models"][0]["accuracy_after"] is not None


def test_a_drafted_schema_skips_columns_and_spells_each_class_once(tmp_path):
    files = Hospitals(tmp_path, count=100)
    with started(tmp_path / "run", files.scenario({"skip": ["MEAN AREA"]}, schema=None)) as session:
        harness.play(session)
        schema = session.client.folder.schema
        assert schema.drafted_from_subjects
        assert "mean area" not in [column.name for column in schema.columns]
        files.assert_trained_on(session.client, files.without())


@pytest.mark.parametrize("source", ["held out", "test file", "nobody"])
def test_a_private_models_schema_is_drafted_from_people_who_are_not_in_it(tmp_path, source):
    files = Hospitals(tmp_path, count=100)
    del files.rows["south"][0]
    files.write("south")
    (test := tmp_path / "test.csv").write_bytes(files.path("west").read_bytes())
    data = {"held out": {"holdout": 0.8}, "test file": {"test": test}, "nobody": {}}[source]
    plan = files.scenario(data, schema=None, models=[{"name": "model", "kind": "private-moments"}])
    if source == "nobody":
        with pytest.raises(InputError, match="drafted from the subjects' own"):
            played(tmp_path / "run", plan)
    else:
        assert played(tmp_path / "run", plan)["models"][0]["state"] == "serving"
        assert not read_terms(tmp_path / "run/scenario.toml").schema.drafted_from_subjects


def test_an_attack_pools_the_files(tmp_path):
    attack = {"do": "attack", "attacks": ["membership"], "random": 5}
    models = [{"name": "model", "settings": {"noise": 0}}]
    plan = Hospitals(tmp_path).scenario({"holdout": 0.2}, models=models, events=[attack])
    assert played(tmp_path / "run", plan)["attacks"][0]["comparison"]["same"]


def missing_column(path):
    path.write_text(path.read_text().replace("mean area", "other"))


def bad_cell(path):
    path.write_text(path.read_text().replace("p-205,", "p-205,secret"))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (missing_column, r"west's file west\.csv: there is no column 'mean area'"),
        (bad_cell, r"west's file west\.csv, row 7"),
        (lambda path: path.write_bytes(bytes(range(256))), r"west's file west\.csv"),
        (lambda path: path.unlink(), r"west cannot find its file"),
    ],
)
def test_a_bad_file_names_its_site_and_leaves_no_folder(files, tmp_path, spoil, said):
    spoil(files.path("west"))
    with pytest.raises(ExpungeError, match=said) as error, started(tmp_path / "run", files.scenario()):
        pass
    assert "secret" not in str(error.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"data": {"bundled": "wine"}}, "either path or bundled under"),
        ({"data": {"split": "label"}}, "split divides"),
        ({"data": {"at_sites": True}}, "at_sites divides"),
        ({"data": {"public_share": 0.1}}, "public_share needs"),
        ({"data": {"poison": {"subjects": 1, "label": "benign"}}}, "poison needs"),
        ({"models": [{"name": "tree", "kind": "local-tree"}]}, "local-tree model needs reports"),
        ({"each": {"data": "/one.csv"}}, "both north's file and south's file"),
        (
            {"data": {"test": "/a.csv"}, "processors": [{"name": "a", "data": "/a.csv"}]},
            "the test file and a's",
        ),
        ({"processors": [{"name": "a", "data": "a"}, {"name": "b", "system_of_record": True}]}, "b has no"),
        ({"processors": [{"name": "a"}]}, "either path or bundled under"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_by_name(files, settings, said):
    with pytest.raises(InputError, match=said):
        files.scenario(**settings)


def test_two_files_of_one_name_cannot_both_name_a_site(files, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/North.tsv").touch()
    with pytest.raises(InputError, match="would share the name 'North'"):
        resolve([str(files.path("north")), str(tmp_path / "other/North.tsv")], {"label": "diagnosis"})


@pytest.mark.parametrize("name", ["wine", "digit-images"])
def test_a_data_set_is_divided_into_files_that_hold_all_of_it(tmp_path, name):
    data, whole = {"bundled": name, "at_sites": True, "limit": 150}, bundled(name)
    plan = scenario(("a", "b"), data, schema=whole.draft().schema, events=[{"do": "erase", "subject": 17}])
    with started(tmp_path, plan) as session:
        harness.play(session)
        assert session.unmet == []
        client = session.client
        assert_trained_on(client, "model", without(client, "17"))
        order = [client.population.rows[subject][0] for subject in whole.subjects]
        assert np.array_equal(client.population.encoded[order], whole.encode(plan.features))
        assert [client.population.table.labels[row] for row in order] == whole.labels
        own = data_of(home := client.folder.party("a"))
        half = read_table(home / own.path, label=own.label, subject=own.subject, options=own.read)
        assert half.subjects == whole.subjects[::2]


def test_faults_restores_and_interrupted_commands_lose_nothing_with_custodians(tmp_path):
    plan = resolve("chaos", {"at_sites": True})
    plan = plan.model_copy(update={"features": bundled("breast-cancer").draft().schema})
    with started(tmp_path, plan, processes=True) as session:
        result = harness.play(session)
    assert session.unmet == []
    assert [custodian["site"] for custodian in result["custody"]["custodians"]] == ["vendor", "lab"]
