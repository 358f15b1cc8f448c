"""No kill and no restore loses a correction, brings the old records back, or stops a later erasure."""

import itertools
from unittest import mock

import pytest

from client_faults import interrupted
from corrections import (
    NARROW,
    SETTINGS,
    ask,
    assert_erasable,
    encoded,
    holders_of,
    outsiders,
    rectified,
    rows_like,
)
from expunge_controller.correction.model_changes import ModelCorrections
from mishaps import MODELS, back_up, eventually, restore
from oracles import assert_trained_on, without
from simulations import trained, verdicts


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


def test_the_command_killed_at_each_step_loses_nothing(tmp_path):
    with trained(tmp_path, **SETTINGS | {"data": NARROW | {"limit": 60}, "models": MODELS[:1]}) as client:
        people, x, gone = iter(client.population.members), outsiders(client)[0], []
        for step in itertools.count(1):
            erased, repeated = next(people), next(people)
            for subject in (erased, repeated):
                with interrupted("kill", step) as struck:
                    client.rectify(subject, rows_like(client, subject, x), add=True)
            assert rectified(client, repeated, x, add=True).state == "rectified"
            assert len(client.folder.kit(repeated).records) == 2
            assert verdicts(client.erase(erased)) == {"model": "verified"}
            gone.append(erased)
            assert_trained_on(client, "model", without(client, *gone))
            if not struck:
                break
        assert step > 3
