"""No kill and no restore during or after a change of schema keeps anyone from being erased."""

import itertools
import shutil

import pytest

from client_faults import interrupted
from expunge.errors import ExpungeError
from mishaps import assert_certified, assert_nobody_is_blamed, back_up, restore, troubles
from schema_changes import IDS, MODELS, NAMES, running
from simulations import verdicts

ANN, BOB = IDS[:2]
VERIFIED = dict.fromkeys(NAMES, "verified")


@pytest.mark.parametrize(("folder", "stride"), [("kits", 3), ("no-kits", 4), ("sites", 4)])
def test_after_a_kill_of_the_command_anyone_can_be_erased_and_a_repeat_finishes(tmp_path, folder, stride):
    with running(tmp_path, folder, data={"limit": 3}, models=MODELS[:1]) as run:
        first, *others = members = run.simulation.people.members
        outside, seen = set(IDS) - set(members), set()
        run.files()
        for step in itertools.count(1, stride):
            before = run.columns_in_scenario()
            wanted = {"ab": "abc", "abc": "ab"}[before]
            arguments = {"schema": run.schema_file(wanted), **run.files()}
            with run.reopened() as client, interrupted("kill", step) as struck:
                client.retrain("model", **arguments)
            with run.reopened() as run.client:
                request = run.client.erase(first)
                assert (request.state, request.bad_records) == ("erased", "")
                seen.add(switched := run.columns_in_scenario() == wanted)
                run.assert_serves(wanted if switched else before, first, *outside, names=["model"])
                run.client.consent([first])
                run.client.change_model("model", "join")
                run.client.settle()
                if not struck:
                    assert verdicts(run.client.erase(others[0])) == {"model": "verified"}
                    break
        assert seen == {False, True}


@pytest.mark.parametrize(
    ("folder", "party", "leaving"),
    [
        ("kits", "controller", ()),
        ("no-kits", "controller", ("keys", "blobs")),
        ("sites", "controller", ()),
        ("sites", "south", ()),
        ("sites", "north", ("keys", "blobs")),
        ("escrow", "auditor", ()),
    ],
)
def test_a_restore_from_before_the_change_is_mended_by_giving_the_schema_again(
    tmp_path, folder, party, leaving
):
    with running(tmp_path, folder) as run:
        client, backup = run.client, back_up(run.simulation, party, tmp_path / "backup")
        run.change()
        requests = [client.erase(ANN)]
        restore(run.simulation, party, backup, leaving=leaving)
        requests.append(client.erase(BOB))
        assert verdicts(requests[-1]) == VERIFIED
        if party == "controller":
            assert troubles(client)[party].text
            with pytest.raises(ExpungeError, match="older than a change of schema"):
                client.retrain("model")
        if party == "south":
            assert any("under another schema" in each.text for each in client.register().troubles)
        client.retrain("model", schema=client.folder.path / "scenario.toml")
        client.settle()
        assert [each.text for each in client.register().troubles if each.blocking] == []
        assert [model.spec.generation for model in client.register().models] == [2, 2, 1]
        assert verdicts(client.erase(IDS[30])) == VERIFIED
        run.assert_serves("abc", ANN, BOB, IDS[30])
        assert_certified(client, requests)
        assert_nobody_is_blamed(client)


@pytest.mark.parametrize("folder", ["kits", "no-kits"])
def test_an_operators_folder_from_before_the_change_is_mended_by_repeating_it(tmp_path, folder):
    with running(tmp_path, folder) as run:
        path = run.client.folder.path
        shutil.copytree(path, tmp_path / "backup", ignore=shutil.ignore_patterns("parties"))
        run.change()
        shutil.copytree(tmp_path / "backup", path, dirs_exist_ok=True)
        with run.reopened() as run.client:
            with pytest.raises(ExpungeError, match=r"are now encoded by the schema|are not those that"):
                run.client.consent([BOB])
            request = run.client.erase(ANN)
            assert request.state == ("waiting" if folder == "kits" else "erased")
            run.change()
            assert run.client.request(request.request_id).state == "erased"
            assert verdicts(run.client.erase(BOB)) == VERIFIED
            run.assert_serves("abc", ANN, BOB)
