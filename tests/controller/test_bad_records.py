"""A signed request counts even when the records that come with it are not the subject's."""

import pytest

from expunge.client.subject import submission
from expunge.vocabulary import Right
from expunge_operator.plan import ModelPlan
from expunge_sim.cheats.subject import submit_falsely
from oracles import assert_trained_on, without
from simulations import trained, verdicts


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with trained(tmp_path_factory.mktemp("run"), data={"limit": 40, "holdout": 0.1}) as client:
        client.erased = []
        yield client


def outcome(client, request):
    client.settle()
    return client.request(request.request_id)


def assert_waits_for_the_true_kit(client, subject, request, cause):
    assert (request.state, request.certificate) == ("waiting", "")
    assert cause in request.reason and "and otherwise retired" in request.reason
    assert all(basis.HasField("ended") for basis in client.exercise(subject, Right.ACCESS).bases)
    assert_trained_on(client, "model", without(client, *client.erased))

    assert client.erase(subject).state == outcome(client, request).state == "erased"
    client.erased.append(subject)
    assert_trained_on(client, "model", without(client, *client.erased))


@pytest.mark.parametrize("how", ["altered", "foreign", "repeated", "replayed"])
def test_false_records_end_consent_and_subtract_nothing(client, how):
    subject = without(client, *client.erased)[-1]
    cause = "another request" if how == "replayed" else "not those that the subject enrolled"
    assert_waits_for_the_true_kit(
        client, subject, outcome(client, submit_falsely(client, subject, how)), cause
    )


def test_a_change_too_small_to_alter_the_features(client):
    kit = client.folder.kit(subject := without(client, *client.erased)[-1])
    honest = client.kits.opening(kit)
    kit.records[0]["mean area"] = str(float(kit.records[0]["mean area"]) + 1e-9)
    changed = client.kits.opening(kit)
    assert changed.records == honest.records
    request = client.submit(submission(client.folder.directory, kit.signer, kit.pseudonym, changed))
    assert_waits_for_the_true_kit(client, subject, outcome(client, request), "not those")


def test_someone_in_no_model_needs_no_records(client):
    request = outcome(client, submit_falsely(client, client.population.held_out[0], "altered"))
    assert (request.state, verdicts(request)) == ("erased", {"model": "not-in-model"})


@pytest.mark.parametrize("kept", ["escrow", "keep_records"])
def test_the_controllers_own_copy_takes_their_place(tmp_path, kept):
    with trained(tmp_path, data={"limit": 20}, **{kept: True}) as client:
        subject = client.population.members[0]
        request = outcome(client, submit_falsely(client, subject, "altered"))
        assert (request.state, "not those" in request.bad_records) == ("erased", True)
        assert_trained_on(client, "model", without(client, subject))
        if kept == "keep_records":
            client.create_model(ModelPlan(name="later"))
            client.settle()
            assert_trained_on(client, "later", without(client, subject))
