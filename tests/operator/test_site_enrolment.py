"""An operator whose subjects' records stay at the sites."""

import shutil
from collections import Counter
from unittest import mock

import pytest
from sklearn.metrics import roc_auc_score

from client_faults import assert_overtaken_consents_count
from expunge import v1 as pb
from expunge.client import SubjectClient
from expunge.client.kits import Kit
from expunge.client.sites import SiteCalls
from expunge.errors import ExpungeError, InputError, Reason
from expunge_operator import actions
from expunge_operator.client import site_enrolment
from hospitals import BOTH, SITES, Hospitals
from simulations import started, trained, verdicts


@pytest.fixture
def files(tmp_path):
    return Hospitals(tmp_path)


def test_a_person_at_two_sites_is_one_subject_and_the_operator_has_no_record(files, tmp_path):
    with trained(tmp_path / "run", files.scenario()) as client:
        files.assert_trained_on(client, files.without())
        assert len(client.folder.pseudonyms) == 119
        kits = [Kit.read(path) for path in client.folder.subjects.kits.glob("*.json")]
        assert len(kits) == 119
        assert not any(kit.filled for kit in kits)
        assert verdicts(client.erase(BOTH.upper())) == {"model": "verified"}
        files.assert_trained_on(client, files.without(BOTH))
        assert not client.hand_out("p-001").records
        with pytest.raises(InputError, match="stay at their site"):
            client.hand_out("p-001", records=True)


@pytest.mark.parametrize("arrives", [False, True])
def test_an_interrupted_enrolment_resumes_and_brings_nobody_back(files, tmp_path, arrives):
    real, calls = SubjectClient.enrol, []

    def enrol(self, request):
        calls.append(request)
        if len(calls) == 2:
            if arrives:
                real(self, request)
            raise KeyboardInterrupt
        return real(self, request)

    with started(tmp_path / "run", files.scenario()) as session:
        client = session.client
        with (
            mock.patch.object(site_enrolment, "BATCH_SUBJECTS", 50),
            mock.patch.object(SubjectClient, "enrol", enrol),
            pytest.raises(KeyboardInterrupt),
        ):
            actions.set_up(session)
        gone = next(subject for subject in client.folder.pseudonyms if client.folder.kit(subject).receipts)
        assert client.erase(gone).state == "erased"
        actions.set_up(session)
        files.assert_trained_on(client, files.without(gone))
        assert all(len(client.folder.kit(subject).receipts) == 1 for subject in client.folder.pseudonyms)


def test_an_earlier_copy_of_the_folder_does_not_enrol_the_erased_again(files, tmp_path):
    with started(run := tmp_path / "run", files.scenario()) as session:
        client = session.client
        shutil.copytree(run / "harness", tmp_path / "copy")
        actions.enrol(session)
        client.erase(BOTH)
        client.erase("p-201")
        for kit in run.glob("subjects/*.json"):
            kit.unlink()
        shutil.copytree(tmp_path / "copy", run / "harness", dirs_exist_ok=True)
        assert not client.folder.pseudonyms
        actions.set_up(session)
        files.assert_trained_on(client, files.without(BOTH, "p-201"))


def test_no_site_is_told_of_someone_whom_their_earlier_site_has_refused(files, tmp_path):
    real, told = SiteCalls.commit, []

    def commit(self, schema, bindings, labels):
        answers = real(self, schema, bindings, labels)
        for place, binding in enumerate(bindings):
            if binding.id.lower() == BOTH:
                told.append(binding.pseudonym)
                answers[place] = pb.Committed(reason="ALREADY_ERASED", refusal="they were erased")
        return answers

    with started(tmp_path / "run", files.scenario()) as session:
        with mock.patch.object(SiteCalls, "commit", commit):
            actions.enrol(session)
        assert len(told) == 1
        assert len(session.client.folder.pseudonyms) == 118


def test_a_sites_calls_do_not_set_apart_those_who_are_at_another_site_too(files, tmp_path):
    real, calls = SiteCalls.commit, []

    def commit(self, schema, bindings, labels):
        calls.append(bindings)
        return real(self, schema, bindings, labels)

    with started(tmp_path / "run", files.scenario()) as session:
        with mock.patch.object(SiteCalls, "commit", commit):
            actions.enrol(session)
        assert len(calls) == len(session.client.folder.scenario.custodians)
    assert sum(binding.id.lower() == BOTH for call in calls for binding in call) == 2
    for call in calls:
        assert (order := [binding.pseudonym for binding in call]) == sorted(order)


def test_consent_takes_newcomers_and_those_who_return_and_checks_everyone_first(files, tmp_path):
    with trained(tmp_path / "run", files.scenario({"late": ["p-101"]})) as client:
        files.assert_trained_on(client, files.without("p-101"))
        client.erase(BOTH)
        files.rows["west"].append(["newcomer", *files.rows["west"][0][1:]])
        files.rows["north"][2][1] = "199"
        files.write("west")
        files.write("north")
        for wrong, said in (
            ("new-comer", "did you mean 'newcomer'"),
            ("p-002", "'p-002' cannot be enrolled: at north"),
        ):
            with pytest.raises(InputError, match=said):
                client.consent(["newcomer", wrong])
            assert "newcomer" not in client.folder.pseudonyms
        client.consent(["newcomer", "p-101", BOTH, BOTH.upper(), "p-003"])
        client.change_model("model", "join")
        assert client.erase("p-002").state == "erased"
        files.assert_trained_on(client, files.without("p-002"))


def test_a_consent_that_another_overtakes_still_counts(files, tmp_path):
    with started(tmp_path / "run", files.scenario()) as session:
        client = session.client
        assert_overtaken_consents_count(client, BOTH, site_enrolment.SiteEnrolment, "_send")
        assert_overtaken_consents_count(client, "p-001", site_enrolment.SiteEnrolment, "_commit")
        actions.set_up(session)
        assert verdicts(client.erase(BOTH)) == {"model": "verified"}
        files.assert_trained_on(client, files.without(BOTH))


def test_nobody_consents_while_a_site_that_may_have_them_is_down(files, tmp_path):
    with started(tmp_path / "run", files.scenario()) as session:
        session.client.fleet.stop("south")
        with pytest.raises(ExpungeError, match="south") as refusal:
            session.client.consent([BOTH])
        assert refusal.value.reason is Reason.UNAVAILABLE
        assert not session.client.folder.pseudonyms


def test_accuracy_is_measured_at_the_sites_on_those_held_out(tmp_path):
    files = Hospitals(tmp_path, count=100)
    with started(tmp_path / "run", files.scenario({"holdout": 0.3})) as session:
        actions.set_up(session)
        client, held_out = session.client, {each.lower() for each in session.client.people.held_out}
        assert len(held_out) == 89
        files.assert_trained_on(client, files.without(*held_out))
        encoded, labels = files.encoded(client.folder.schema, held_out)
        classes, scores = client.predict("model", encoded)
        result = session.results.write()
        assert result["models"][0]["accuracy_after"] == pytest.approx(
            (scores.argmax(axis=1) == [classes.index(label) for label in labels]).mean(), abs=1e-4
        )
        metrics = result["models"][0]["metrics"]
        # The sites' AUC leaves out the pairs of people at two sites, and their counts are rounded.
        assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores[:, 1] - scores[:, 0]), abs=0.15)
        assert metrics["baseline"]["accuracy"] == pytest.approx(
            max(Counter(labels).values()) / len(labels), abs=0.2
        )
        assert set(metrics["recall"]) == set(classes) and not metrics["noisy"]
        assert [each["site"] for each in result["custody"]["custodians"]] == list(SITES)
        readers = {
            (each["party"], each["site"])
            for each in result["custody"]["could_read"]
            if each["what"] == "records"
        }
        assert readers == {(site, site) for site in SITES}
        client.fleet.stop("west")
        assert session.results.write()["models"][0]["accuracy_after"] is None
