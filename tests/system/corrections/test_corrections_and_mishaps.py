"""No kill and no restore loses a correction, brings the old records back, or stops a later erasure."""

import itertools
from unittest import mock

import pytest

from client_faults import interrupted
from corrections import NARROW, ask, encoded, holders_of, outsiders, rectified, rows_like
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_operator.plan import ModelPlan
from mishaps import MODELS, assert_nobody_is_blamed, assert_serves, back_up, eventually, restore
from oracles import assert_trained_on, without
from simulations import trained, verdicts

SETTINGS = {"processors": "ab", "data": NARROW, "recheck_seconds": 3600, "models": MODELS}
AT_SITES = NARROW | {"at_sites": True, "limit": 120}


def assert_erasable(client, subject):
    assert_serves(client, without(client))
    assert verdicts(client.erase(subject)) == {"model": "verified", "copy": "verified"}
    assert_trained_on(client, "model", without(client, subject))
    assert_nobody_is_blamed(client)


@pytest.mark.parametrize("leaving", [(), ("keys", "blobs")], ids=["whole", "documented"])
@pytest.mark.parametrize("party", ["controller", "auditor", "a", "b"])
def test_a_party_restored_from_before_a_correction(tmp_path, party, leaving):
    with trained(tmp_path / "run", keep_records=True, escrow=True, **SETTINGS) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        old, backup = encoded(client, ann), back_up(client, party, tmp_path / "backup")
        first = rectified(client, ann, x)
        restore(client, party, backup, leaving=leaving)
        eventually(lambda: client.settle() or [each.state for each in client.corrections()] == ["rectified"])
        assert client.request(first.request_id).certificate and len(client.log()) == 1
        assert holders_of(client, old) == []
        # Escrow must not have the old records either, which would serve no erasure.
        client.consent([ann])
        client.folder.kit_path(ann).unlink()
        assert_erasable(client, ann)


def test_a_controller_restored_after_the_auditor_learns_of_someone_in_no_model(tmp_path):
    with trained(tmp_path / "run", keep_records=True, **SETTINGS) as client:
        new, x, *_ = outsiders(client)
        client.consent([new])
        old = encoded(client, new)
        backups = {party: back_up(client, party, tmp_path / party) for party in ("auditor", "controller")}
        rectified(client, new, x)
        for party, backup in backups.items():
            restore(client, party, backup)
            eventually(client.log)
            client.settle()
        assert [each.state for each in client.corrections()] == ["rectified"] and holders_of(
            client, old
        ) == []


def test_a_controller_restored_while_a_correction_waits_gets_its_records_again(tmp_path):
    with trained(tmp_path / "run", escrow=True, **SETTINGS) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        backup = back_up(client, "controller", tmp_path / "backup")
        with mock.patch.object(ModelCorrections, "change", return_value=False):
            request_id = ask(client, ann, x).request_id
            client.settle()
            restore(client, "controller", backup)
        client.settle()
        assert "ask again" in client.request(request_id).reason
        again = client.rectify(ann, rows_like(client, ann, x))
        assert (again.request_id, again.state) == (request_id, "rectified")
        assert_erasable(client, ann)


@pytest.mark.parametrize("how", ["kill", "full-disk"])
def test_the_command_interrupted_at_each_step_loses_nothing(tmp_path, how):
    with trained(tmp_path, **SETTINGS | {"data": NARROW | {"limit": 60}, "models": MODELS[:1]}) as client:
        people, x, gone = iter(client.population.members), outsiders(client)[0], []
        for step in itertools.count(1):
            erased, repeated = next(people), next(people)
            for subject in (erased, repeated):
                with interrupted(how, step) as struck:
                    client.rectify(subject, rows_like(client, subject, x), add=True)
            assert rectified(client, repeated, x, add=True).state == "rectified"
            assert len(client.folder.kit(repeated).records) == 2
            assert verdicts(client.erase(erased)) == {"model": "verified"}
            gone.append(erased)
            assert_trained_on(client, "model", without(client, *gone))
            if not struck:
                break
        assert step > 3


@pytest.mark.parametrize("keep_records", [False, True])
def test_a_custodian_corrects_from_its_own_file(tmp_path, keep_records):
    with trained(tmp_path, keep_records=keep_records, **SETTINGS | {"data": AT_SITES}) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        old = encoded(client, ann)
        request = rectified(client, ann, x)
        assert (request.state, verdicts(request)["model"]) == ("rectified", "verified")
        assert holders_of(client, old) == []
        holders = {where.split()[0] for where in holders_of(client, encoded(client, ann))}
        assert holders == {each.site for each in client.access(request.pseudonym).custodians if keep_records}
        assert client.rectify(ann).request_id == request.request_id
        if keep_records:
            client.create_model(ModelPlan(name="later"))
            client.settle()
            assert client.model("later").subjects == client.model("model").subjects
            client.change_model("later", "retire")
        assert_serves(client, without(client))
        assert verdicts(client.erase(ann))["model"] == "verified"
        assert_trained_on(client, "model", without(client, ann))


@pytest.mark.parametrize("party", ["controller", "site"])
def test_a_restore_brings_no_custodians_old_part_back(tmp_path, party):
    with trained(tmp_path / "run", keep_records=True, **SETTINGS | {"data": AT_SITES}) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        party = client.access(client.pseudonym(ann)).custodians[0].site if party == "site" else party
        old, backup = encoded(client, ann), back_up(client, party, tmp_path / "backup")
        rectified(client, ann, x)
        restore(client, party, backup)
        eventually(lambda: client.settle() or holders_of(client, old) == [])
        eventually(lambda: client.settle() or [each.state for each in client.corrections()] == ["rectified"])
        assert_erasable(client, ann)
