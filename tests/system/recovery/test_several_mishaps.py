"""A restore or damage together with an outage, a crash, a hold or a dishonest party."""

import pytest

from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import Exemption, Ground, Right
from expunge_controller.recovery.history import HistorySharing
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from mishaps import (
    MODELS,
    SMALL,
    assert_nobody_is_blamed,
    assert_serves,
    back_up,
    eventually,
    restore,
    spoil,
)
from oracles import openable, query
from simulations import started, trained

LIVE = ("keys", "blobs")


def cut_off(owner, method):
    """Make a service's method fail as an outage would. Returns the list of the calls that it gets."""
    calls = []

    def unreachable(*arguments):
        calls.append(arguments)
        raise ExpungeError(Reason.UNAVAILABLE, "it cannot be reached")

    setattr(owner, method, unreachable)
    return calls


def auditor(client):
    return client.fleet.servers["auditor"].servicer


def erased(client, request):
    return eventually(lambda: client.request(request.request_id).state == "erased")


def spoil_only_blob(client, party):
    client.fleet.stop(party)
    spoil(next((client.folder.party(party) / "blobs").iterdir()))


def test_an_auditors_restart_does_not_excuse_a_later_rollback(tmp_path):
    with trained(tmp_path, **SMALL | {"processors": [{"name": "a", "cheat": "rolls-back"}]}) as client:
        client.fleet.stop("a")
        request = client.erase(client.population.members[0])
        client.fleet.stop("auditor")
        client.fleet.start("auditor")
        eventually(lambda: client.log() == [])
        client.fleet.start("a")
        erased(client, request)
        client.settle()
        assert client.recheck() == []
        assert client.log()[-1].startswith("revocation")


def test_a_restored_holder_of_a_model_and_its_replica_takes_up_a_waiting_request(tmp_path):
    with trained(tmp_path / "run", models=[MODELS[0], MODELS[1] | {"holder": "a"}], **SMALL) as client:
        people, backup = client.population.members, back_up(client, "a", tmp_path / "backup")
        client.erase(people[0])
        client.fleet.stop("a")
        request = client.erase(people[1])
        restore(client, "a", backup, leaving=LIVE)
        erased(client, request)
        assert_serves(client, people[2:])


def test_a_replica_whose_source_moves_on_while_it_is_being_restored(tmp_path):
    with trained(tmp_path, models=MODELS, **SMALL) as client:
        people = client.population.members
        client.erase(people[0])
        spoil_only_blob(client, "b")
        calls = cut_off(auditor(client).changes, "audit")
        client.fleet.start("b")
        eventually(lambda: calls)
        client.fleet.stop("auditor")
        request = client.request_erasure(people[1])
        client.fleet.start("auditor")
        erased(client, request)
        assert_serves(client, people[2:])
        assert_nobody_is_blamed(client)


@pytest.mark.parametrize("block", ["hold", "restriction"])
def test_a_blocked_request_stays_blocked_through_the_auditors_restore_and_the_controllers(tmp_path, block):
    with trained(tmp_path / "run", keep_records=True, **SMALL) as client:
        subject = client.population.members[0]
        backups = {party: back_up(client, party, tmp_path / party) for party in ("auditor", "controller")}
        if block == "hold":
            client.hold(subject, Exemption.LEGAL_CLAIMS, "a dispute", hold_id="h")
        else:
            client.exercise(subject, Right.RESTRICT)
        request = client.erase(subject, Ground.UNLAWFUL, by_controller=True)
        assert b"dispute" not in query(client.folder.party("auditor"), "select request from requests")[0][0]
        for party, backup in backups.items():
            restore(client, party, backup, leaving=LIVE)
            eventually(lambda: query(client.folder.party("auditor"), "select 1 from requests"))
            client.settle()
        assert client.request(request.request_id).state == "refused"
        assert client.exercise(subject, Right.ACCESS).raw_records_held
        client.lift("h") if block == "hold" else client.exercise(subject, Right.UNRESTRICT)
        erased(client, request)


def test_a_crash_before_records_are_destroyed_leaves_none_though_another_blob_is_damaged(tmp_path):
    with started(tmp_path, keep_records=True, **SMALL) as stage:
        client = stage.client
        people, home = client.population.members, client.folder.party("controller")
        client.enrol(people[:12])
        [own] = (home / "blobs").iterdir()
        actions.set_up(stage)
        salt = client.kits.opening(client.folder.kit(people[0])).salt
        spoil(next(path for path in (home / "blobs").iterdir() if path != own))
        server = client.fleet.servers["controller"]
        server.party.store.blobs.destroy = lambda blob: None
        server.servicer.engine.closing.certify = lambda: False
        request = client.request_erasure(people[0])
        eventually(lambda: query(home, "select 1 from requests where phase = 'cleared'"))
        client.fleet.stop("controller")
        assert salt in b"".join(openable(home).values())
        client.fleet.start("controller")
        erased(client, request)
        assert salt not in b"".join(openable(home).values())


def test_a_holder_does_not_believe_an_auditor_that_has_not_caught_up(tmp_path):
    with trained(tmp_path / "run", **SMALL) as client:
        people, holders = client.population.members, back_up(client, "a", tmp_path / "a")
        client.erase(people[0])
        auditors = back_up(client, "auditor", tmp_path / "auditor")
        client.erase(people[1])
        restore(client, "a", holders, leaving=LIVE)
        assert_serves(client, people[2:], ["model"])
        client.settle()
        client.fleet.stop("a", "controller")
        restore(client, "auditor", auditors, leaving=LIVE)
        client.fleet.start("a")
        client.fleet.servers["a"].servicer.recovery.tick()
        client.fleet.start("controller")
        erased(client, client.request_erasure(people[2]))
        assert_serves(client, people[3:], ["model"])


def test_a_model_that_was_trained_and_not_sealed_is_retired_before_any_certificate(tmp_path):
    with trained(tmp_path / "run", keep_records=True, **SMALL) as client:
        backup = back_up(client, "controller", tmp_path / "backup")
        calls = cut_off(auditor(client).sealing, "seal")
        client.create_model(ModelPlan(name="later", holder="b"))
        eventually(lambda: calls)
        client.fleet.stop("b")
        restore(client, "controller", backup, leaving=LIVE)
        request = client.erase(client.population.members[0])
        assert request.state == "waiting"
        client.fleet.start("b")
        erased(client, request)
        assert (client.model("later").state, openable(client.folder.party("b"))) == ("retired", {})


def test_a_certificate_that_the_controller_keeps_from_a_restored_auditor_is_still_revoked(
    tmp_path, monkeypatch
):
    def without_certificates(*arguments, honestly=HistorySharing.for_auditor):
        history = honestly(*arguments)
        history.ClearField("certificates")
        return history

    with trained(tmp_path / "run", **SMALL) as client:
        backup, holdings = (
            back_up(client, "auditor", tmp_path / "backup"),
            client.fleet.servers["a"].servicer.holdings,
        )
        old = holdings.get("model")
        client.erase(client.population.members[0])
        monkeypatch.setattr(HistorySharing, "for_auditor", without_certificates)
        restore(client, "auditor", backup, leaving=LIVE)
        eventually(lambda: client.recheck() == [])
        [entry] = client.log()
        holdings._loaded["model"] = old
        client.recheck()
        assert client.log() == [entry, entry.replace("certificate", "revocation")]


def test_a_controllers_backup_from_while_a_model_was_being_restored(tmp_path):
    with trained(tmp_path / "run", models=MODELS, **SMALL) as client:
        people, changes = client.population.members, auditor(client).changes
        spoil_only_blob(client, "a")
        calls = cut_off(changes, "audit")
        client.fleet.start("a")
        eventually(lambda: calls)
        backup = back_up(client, "controller", tmp_path / "backup")
        del changes.audit
        for subject in people[:2]:
            erased(client, client.request_erasure(subject))
        restore(client, "controller", backup, leaving=LIVE)
        client.settle()
        assert client.model("model").version == 2
        assert not any(trouble.blocking for trouble in client.register().troubles)


def test_raw_records_are_taken_back_after_a_restore_unless_they_were_deleted(tmp_path):
    with trained(tmp_path / "run", keep_records=True, **SMALL) as client:
        people, backup = client.population.members, back_up(client, "controller", tmp_path / "backup")
        client.erase(people[0])
        restore(client, "controller", backup, leaving=LIVE)
        client.settle()
        register = client.register()
        assert register.raw_records_held == len(people) - 1
        assert not any("cannot read" in trouble.text for trouble in register.troubles)

        later = back_up(client, "controller", tmp_path / "later")
        client.delete_records()
        restore(client, "controller", later, leaving=LIVE)
        with pytest.raises(ExpungeError, match="deleted or damaged"):
            client.create_model(ModelPlan(name="later"))
        assert client.erase(people[1]).state == "erased"
