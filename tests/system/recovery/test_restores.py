"""One party is restored from an earlier copy. It notices, and catches up or refuses."""

import sqlite3
from contextlib import closing

import pytest

from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import Right
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from mishaps import (
    MODELS,
    SMALL,
    assert_certified,
    assert_nobody_is_blamed,
    assert_serves,
    back_up,
    eventually,
    restore,
    troubles,
)
from oracles import assert_trained_on, openable, probes, without
from simulations import started, trained, verdicts

LIVE = ("keys", "blobs")
PARTIES = ["controller", "auditor", "a", "b"]
Q2 = [MODELS[0] | {"audit": "q2"}, MODELS[1]]


def assert_goes_on(client, requests, erased):
    """The earlier erasures stand, another one works, and no earlier version is left anywhere."""
    assert_serves(client, without(client, *erased))
    assert_nobody_is_blamed(client)
    assert_certified(client, requests)
    last = without(client, *erased)[-1]
    assert verdicts(client.erase(last)) == {"model": "verified", "copy": "verified"}
    assert_trained_on(client, "model", without(client, *erased, last))
    assert_serves(client, without(client, *erased, last))
    assert_nobody_is_blamed(client)
    assert [len(list((client.folder.party(name) / "keys").iterdir())) for name in PARTIES[1:]] == [1, 1, 1]


@pytest.mark.parametrize("leaving", [(), LIVE, ("keys",)], ids=["whole", "as documented", "old blobs"])
def test_certified_erasures_survive_each_partys_restore(tmp_path, leaving):
    with trained(tmp_path / "run", models=MODELS, **SMALL) as client:
        people, erased, requests = iter(client.population.members), [], []
        for party in PARTIES:
            backup = back_up(client, party, tmp_path / party)
            for subject in (next(people), next(people)):
                erased.append(subject)
                requests.append(client.erase(subject))
            restore(client, party, backup, leaving=leaving)
            assert_serves(client, without(client, *erased))
            assert_nobody_is_blamed(client)
            eventually(lambda party=party: party in troubles(client))
        assert not any(trouble.blocking for trouble in client.register().troubles)
        assert_goes_on(client, requests, erased)


@pytest.mark.parametrize("party", PARTIES)
def test_a_backup_from_before_anyone_enrolled(tmp_path, party):
    with started(tmp_path / "run", models=MODELS, **SMALL) as stage:
        client, backup = stage.client, back_up(stage.client, party, tmp_path / "backup")
        actions.set_up(stage)
        gone, returning = client.population.members[:2]
        requests = [client.erase(gone), client.erase(returning)]
        client.consent([returning])
        client.change_model("model", "join")
        client.settle()
        restore(client, party, backup)
        assert_goes_on(client, requests, [gone])
        assert client.erase(returning).state == "erased"


@pytest.mark.parametrize("party", ["controller", "auditor"])
def test_a_restore_does_not_improve_what_is_claimed_of_a_private_model(tmp_path, party):
    models = [{"name": "model", "kind": "private-logistic", "settings": {"epsilon": 2}}]
    with started(tmp_path / "run", models=models, data={"limit": 60, "holdout": 0.3}) as stage:
        client, backup = stage.client, back_up(stage.client, party, tmp_path / "backup")
        lead = client.fleet.servers["a"].servicer.lead
        fit = lead.fit

        def fit_and_lose_the_reply(*arguments):
            lead.fit = fit
            fit(*arguments)
            raise ExpungeError(Reason.UNAVAILABLE, "a cannot be reached")

        lead.fit = fit_and_lose_the_reply
        actions.set_up(stage)
        restore(client, party, backup)
        subject = client.population.members[0]
        [finding] = client.erase(subject).findings
        assert (finding.verdict, finding.epsilon) == ("attested", 4)
        assert client.exercise(subject, Right.ACCESS).epsilon_spent == 4


def test_a_restored_controller_does_not_train_on_the_erased(tmp_path):
    with trained(tmp_path / "run", keep_records=True, escrow=True, **SMALL) as client:
        subject, backup = client.population.members[0], back_up(client, "controller", tmp_path / "backup")
        opening = client.kits.opening(client.folder.kit(subject))
        request = client.erase(subject)
        client.fleet.stop("auditor")
        restore(client, "controller", backup)
        client.wait_seconds = 0
        with pytest.raises(ExpungeError, match="cannot catch up"):
            client.create_model(ModelPlan(name="later"))
        client.fleet.start("auditor")
        client.wait_seconds = 15
        client.create_model(ModelPlan(name="later"))
        client.settle()
        assert_trained_on(client, "later", without(client, subject))
        assert_certified(client, [request])
        access = client.exercise(subject, Right.ACCESS)
        assert (access.raw_records_held, access.escrow_held) == (False, False)
        assert opening.salt not in b"".join(openable(client.folder.party("controller")).values())


@pytest.mark.parametrize("leaving", [(), LIVE], ids=["whole", "as documented"])
def test_a_waiting_request_outlasts_the_controllers_restore(tmp_path, leaving):
    with trained(tmp_path / "run", models=MODELS, **SMALL) as client:
        subject, backup = client.population.members[0], back_up(client, "controller", tmp_path / "backup")
        client.fleet.stop("a")
        waiting = client.erase(subject)
        client.advance(3)
        restore(client, "controller", backup, leaving=leaving)
        client.fleet.start()
        client.settle()
        [found] = client.requests()
        assert (found.request_id, found.due, found.started_by) == (waiting.request_id, waiting.due, "subject")
        assert all(basis.HasField("ended") for basis in client.exercise(subject, Right.ACCESS).bases)
        if not leaving:
            assert "records are not available" in found.reason
            client.erase(subject)
        assert client.request(waiting.request_id).state == "erased"
        assert_goes_on(client, [], [subject])


def test_escrow_that_was_rewritten_since_the_backup_is_taken_back(tmp_path):
    with trained(tmp_path / "run", escrow=True, **SMALL) as client:
        first, second = client.population.members[:2]
        backup = back_up(client, "controller", tmp_path / "backup")
        client.erase(first)
        restore(client, "controller", backup, leaving=LIVE)
        assert client.erase(second, by_controller=True).state == "erased"
        assert client.register().escrow_held == len(client.population.members) - 2
        assert_trained_on(client, "model", without(client, first, second))


def test_a_restored_holder_never_serves_the_old_model(tmp_path):
    with trained(tmp_path / "run", **SMALL) as client:
        subject, backup = client.population.members[0], back_up(client, "a", tmp_path / "backup")
        client.erase(subject)
        encoded, _ = probes(client)
        client.fleet.stop("auditor")
        client.fleet.stop("a")
        client.fleet.start("a")
        assert_serves(client, without(client, subject), ["model"])
        restore(client, "a", backup)
        for stopped in ("auditor", "controller"):
            client.fleet.stop(stopped, "a")
            client.fleet.start("a")
            with pytest.raises(ExpungeError):
                client.customer.predict("a", "model", encoded)
        client.fleet.start()
        assert_serves(client, without(client, subject), ["model"])


@pytest.mark.parametrize("party", ["a", "auditor"])
def test_under_q2_the_live_files_are_taken_back(tmp_path, party):
    with trained(tmp_path / "run", models=Q2, **SMALL) as client:
        subject, backup = client.population.members[0], back_up(client, party, tmp_path / "backup")
        request = client.erase(subject)
        restore(client, party, backup, leaving=LIVE)
        assert_goes_on(client, [request], [subject])


@pytest.mark.parametrize("party", ["a", "auditor"])
def test_the_only_live_key_outlasts_a_restore_that_lacks_its_blob(tmp_path, party):
    with trained(tmp_path / "run", models=Q2, **SMALL) as client:
        first, second = client.population.members[:2]
        backup, home = back_up(client, party, tmp_path / "backup"), client.folder.party(party)
        request = client.erase(first)
        [(key, secret)] = [(path, path.read_bytes()) for path in (home / "keys").iterdir()]
        ciphertext = (home / "blobs" / key.name).read_bytes()
        restore(client, party, backup, leaving=["keys"])
        client.wait_seconds = 1
        waiting = client.erase(second)
        assert (waiting.state, party in waiting.reason) == ("waiting", True)
        assert key.read_bytes() == secret
        assert eventually(lambda: troubles(client).get(party)).blocking

        (home / "blobs" / key.name).write_bytes(ciphertext)
        client.wait_seconds = 15
        eventually(lambda: client.request(waiting.request_id).state == "erased")
        assert_goes_on(client, [request], [first, second])


def test_a_model_that_was_retired_stays_retired_at_a_restored_holder(tmp_path):
    with trained(tmp_path / "run", **SMALL) as client:
        backup = back_up(client, "a", tmp_path / "backup")
        client.change_model("model", "retire")
        request = client.erase(client.population.members[0])
        restore(client, "a", backup)
        with pytest.raises(ExpungeError) as refusal:
            client.predict("model", probes(client)[0], check=False)
        assert (refusal.value.reason, openable(client.folder.party("a"))) == (Reason.MODEL_RETIRED, {})
        assert_nobody_is_blamed(client)
        assert_certified(client, [request])


def test_a_restored_auditor_keeps_its_revocations(tmp_path):
    processors = [{"name": "a", "cheat": "rolls-back"}]
    with trained(tmp_path / "run", **SMALL | {"processors": processors}) as client:
        request = client.erase(client.population.members[0])
        backup = back_up(client, "auditor", tmp_path / "backup")
        client.recheck()
        client.settle()
        log = client.log()
        client.fleet.stop("a")
        restore(client, "auditor", backup)
        client.settle()
        assert client.log() == log and log[-1].startswith("revocation")
        assert client.request(request.request_id).state == "failed"


def test_an_auditor_that_cannot_rebuild_its_log_refuses_to_begin_another(tmp_path):
    with trained(tmp_path / "run", **SMALL) as client:
        backup = back_up(client, "auditor", tmp_path / "backup")
        client.erase(client.population.members[0])
        with closing(sqlite3.connect(client.folder.party("controller") / "store.sqlite")) as store, store:
            store.execute("UPDATE log SET entry = 'ranking ' || substr(entry, -64)")
        restore(client, "auditor", backup)
        client.wait_seconds = 2
        with pytest.raises(ExpungeError, match="0 of the 1 entries that it signed"):
            client.log()
        assert client.erase(client.population.members[1]).state == "waiting"
        assert client.register().log_alarm == ""


@pytest.mark.parametrize("party", ["controller", "auditor", "a"])
@pytest.mark.parametrize("applied", [False, True], ids=["before the holder acts", "after it has"])
def test_a_restore_in_the_middle_of_an_erasure(tmp_path, party, applied):
    with trained(tmp_path / "run", models=MODELS, **SMALL) as client:
        subject, backup = client.population.members[0], back_up(client, party, tmp_path / "backup")
        changes = client.fleet.servers["a"].servicer.changes
        apply, reached = changes.apply, []

        def cut_off(*arguments):
            reached.append(apply(*arguments) if applied else None)
            raise ExpungeError(Reason.UNAVAILABLE, "a cannot be reached")

        changes.apply = cut_off
        client.request_erasure(subject)
        eventually(lambda: reached)
        client.fleet.stop("controller")
        changes.apply = apply
        restore(client, party, backup)
        client.fleet.start()
        if party == "controller":
            # The request may be lost, but not the fact that its subject was leaving.
            client.settle()
            assert all(basis.HasField("ended") for basis in client.exercise(subject, Right.ACCESS).bases)
            client.erase(subject)
        eventually(lambda: client.requests()[0].state == "erased")
        assert_goes_on(client, [], [subject])
