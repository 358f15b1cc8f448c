"""A correction puts new records in place of old ones, in every model and wherever they are stored."""

import json
from unittest import mock

import pytest

from corrections import (
    NARROW,
    ask,
    assert_rebuilt,
    encoded,
    holders_of,
    no_model_changes,
    outsiders,
    rectified,
    rows_like,
    running,
)
from expunge.client import corrections
from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import Exemption, Right
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_operator.plan import ModelPlan
from expunge_operator.results.writing import Results
from expunge_sim.invariants.requests import violations
from mishaps import MODELS
from oracles import assert_trained_on, openable, without
from simulations import verdicts


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_an_exact_model_equals_a_rebuild_after_each_kind_of_correction(tmp_path, audit):
    with running(tmp_path, models=[MODELS[0] | {"audit": audit}, MODELS[1]]) as client:
        (ann, bob, *_), (x, y, *_) = client.population.members, outsiders(client)
        changes = [
            (ann, {"other": x}),
            (ann, {"other": y, "add": True}),
            (bob, {"label": "unsure"}),
            (bob, {"label": "benign"}),
        ]
        for version, (subject, how) in enumerate(changes, 1):
            request = rectified(client, subject, **how)
            assert (request.state, verdicts(request)) == (
                "rectified",
                dict.fromkeys(("model", "copy"), "verified"),
            )
            assert [(model.version, model.subjects) for model in client.register().models] == [
                (version, 24)
            ] * 2
            assert_rebuilt(client)
            assert ("unsure" in client.predict("copy", client.population.encoded[:1])[0]) == (version == 3)

        assert len(client.folder.kit(ann).records) == 2 and client.requests() == []
        assert verdicts(client.erase(ann)) == {"model": "verified", "copy": "verified"}
        assert_rebuilt(client, ann)
        assert violations(client) == []


def test_the_old_records_are_gone_from_every_party_and_the_kit_and_recipients_are_told(tmp_path):
    with running(tmp_path, models=MODELS, keep_records=True, escrow=True) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        old, kit = encoded(client, ann), client.folder.kit(ann)
        assert holders_of(client, old)
        request = rectified(client, ann, x)

        assert holders_of(client, old) == []
        assert [where.split()[0] for where in holders_of(client, encoded(client, ann))] == ["controller"]
        now = client.folder.kit(ann)
        assert now.records != kit.records and now.salt != kit.salt and not (now.former or now.proposed)
        access = client.exercise(ann, Right.ACCESS)
        assert (access.request_ids, access.correction_ids) == ([], [request.request_id])
        assert {r.processor: r.notified for r in access.recipients if r.role == "processor"} == {
            name: ["rectified"] for name in "ab"
        }
        assert all(model.present and model.last_version == 1 for model in access.models)

        client.create_model(ModelPlan(name="later"))
        client.settle()
        client.delete_records()
        client.folder.kit_path(ann).unlink()
        assert set(verdicts(client.erase(ann)).values()) == {"verified"}
        assert_rebuilt(client, ann)


def test_an_erasure_before_or_during_a_correction_leaves_nothing(tmp_path):
    with running(tmp_path, models=MODELS) as client:
        (ann, bob, cat, *_), (x, y, z, *_) = client.population.members, outsiders(client)
        client.erase(ann)
        with pytest.raises(ExpungeError) as refused:
            ask(client, ann, x)
        assert refused.value.reason is Reason.ALREADY_ERASED

        unadmitted = mock.patch.object(CorrectionAdmission, "admit", return_value=False)
        for subject, other, held_up in ((bob, y, unadmitted), (cat, z, no_model_changes())):
            with held_up:
                request_id = ask(client, subject, other).request_id
                client.settle()
                erased = client.erase(subject)
            assert (erased.state, erased.bad_records, verdicts(erased)["model"]) == ("erased", "", "verified")
            assert client.request(request_id).state == "refused"
            assert not client.folder.kit(subject).filled
        assert_rebuilt(client, ann, bob, cat)
        assert openable(client.folder.party("controller")) == {}


def test_an_erasure_for_one_purpose_lets_the_correction_go_on_for_the_other(tmp_path):
    purposes = [{"name": "care"}, {"name": "ads"}]
    models = [{"name": "model", "purpose": "care"}, {"name": "offers", "purpose": "ads"}]
    with running(tmp_path, purposes=purposes, models=models) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        with no_model_changes():
            request_id = ask(client, ann, x).request_id
            assert client.erase(ann, purposes=["ads"]).state == "erased"
        client.settle()
        assert client.request(request_id).state == "rectified"
        assert_trained_on(client, "model", without(client))
        assert_trained_on(client, "offers", without(client, ann))


def test_two_corrections_that_wait_together_make_one_version_and_two_certificates(tmp_path):
    with running(tmp_path, models=MODELS) as client:
        ann, (x, y, *_) = client.population.members[0], outsiders(client)
        with no_model_changes():
            ids = [ask(client, ann, x).request_id, ask(client, ann, y, add=True).request_id]
            client.settle()
        client.settle()
        assert [(each.request_id, each.state) for each in client.corrections()] == [
            (i, "rectified") for i in ids
        ]
        assert client.model("model").version == 1 and len(client.log()) == 2
        assert_rebuilt(client)


def test_the_same_records_are_no_correction_and_a_repeat_is_the_first(tmp_path):
    with running(tmp_path) as client:
        ann, (x, y, *_) = client.population.members[0], outsiders(client)
        with pytest.raises(ExpungeError, match="nothing is corrected"):
            ask(client, ann)
        for other, add in ((x, False), (y, True)):
            first = rectified(client, ann, other, add=add)
            assert client.rectify(ann, rows_like(client, ann, other), add=add).request_id == first.request_id
        assert client.model("model").version == 2
        assert_rebuilt(client, models=["model"])


def test_someone_in_no_model_joins_with_the_corrected_records(tmp_path):
    with running(tmp_path) as client:
        new, x, *_ = outsiders(client)
        client.consent([new])
        request = rectified(client, new, x)
        assert (request.state, verdicts(request)) == ("rectified", {"model": "not-in-model"})
        client.change_model("model", "join")
        client.settle()
        assert_trained_on(client, "model", [*without(client), new])


def test_a_hold_puts_a_correction_off_and_a_restriction_only_one_that_the_controller_signs(tmp_path):
    with running(tmp_path, escrow=True) as client:
        (ann, bob, cat, *_), (x, y, z, *_) = client.population.members, outsiders(client)
        hold = client.hold(ann, Exemption.LEGAL_CLAIMS, "a claim")
        for subject in (bob, cat):
            client.exercise(subject, Right.RESTRICT)
        client.folder.kit_path(cat).unlink()
        made = [rectified(client, *pair) for pair in ((ann, x), (bob, y), (cat, z))]
        assert [(each.state, each.started_by) for each in made] == [
            ("refused", "subject"),
            ("rectified", "subject"),
            ("refused", "controller"),
        ]
        assert "resumes when the hold ends" in made[0].reason and client.model("model").version == 1

        client.lift(hold.hold_id)
        client.exercise(cat, Right.UNRESTRICT)
        client.settle()
        assert {each.state for each in client.corrections()} == {"rectified"}
        assert_rebuilt(client, models=["model"])


def test_records_that_a_model_cannot_take_or_that_nobody_signed_for_are_refused(tmp_path):
    data = {"bundled": "diabetes", "limit": 24}
    with running(tmp_path, data=data, models=[{"name": "model", "kind": "ridge"}]) as client:
        ann, bob = client.population.members[:2]
        before, terms = client.folder.kit_path(ann).read_text(), client.folder.terms
        with pytest.raises(ExpungeError, match=r"model cannot take the corrected records.*must be numbers"):
            ask(client, ann, label="high")
        assert json.loads(client.folder.kit_path(ann).read_text()) == json.loads(before)

        kit, enrolled = client.folder.kit(ann), client.access(client.pseudonym(ann)).commitment
        new = kit.with_records(kit.records, ["1"], terms).opening(terms)

        def refusal(signer, replaces=enrolled, opening=new):
            made = corrections.of_records(client.folder.directory, replaces, new, None)
            made.opening.CopyFrom(opening)
            with pytest.raises(ExpungeError) as refused:
                corrections.send(client.as_subject, corrections.signed_by(signer, made))
            return refused.value.reason

        assert refusal(client.folder.kit(bob).signer) is Reason.BAD_SIGNATURE
        assert refusal(kit.signer, replaces=bytes(32)) is Reason.RECORDS_MISMATCH
        assert refusal(kit.signer, opening=kit.opening(terms)) is Reason.RECORDS_MISMATCH
        assert client.corrections() == []


def test_a_subject_corrects_their_own_records_from_their_device(tmp_path):
    with running(tmp_path) as client:
        ann, terms, saved = client.population.members[0], client.folder.terms, []
        kit, (records, labels) = client.folder.kit(ann), client.population.cells_of(outsiders(client)[0])
        request = client.as_subject.request_correction(
            kit, terms, records, labels, lambda k: saved.append(k.model_copy(deep=True))
        )
        client.settle()
        assert client.as_subject.request(request.request_id).state == "rectified"
        # The device lost all that came after the first save.
        erasure = client.as_subject.request_erasure(saved[0], terms)
        client.settle()
        assert client.request(erasure.request_id).state == "erased"
        assert_trained_on(client, "model", without(client, ann))


def test_under_local_privacy_a_new_report_is_sent_and_charged(tmp_path):
    tree = {"name": "tree", "kind": "local-tree", "settings": {"epsilon": 1}}
    settings = {"data": NARROW | {"limit": 60, "holdout": 0.3}, "privacy_budget": {"epsilon": 2.5}}
    with running(tmp_path, models=[tree], **settings) as client:
        ann, (x, y, *_) = client.population.members[0], outsiders(client)
        with mock.patch.object(corrections, "send", wraps=corrections.send) as sent:
            assert verdicts(rectified(client, ann, x)) == {"tree": "verified"}
        assert (
            sent.call_args.args[1].opening.records.steps
            == client.folder.kit(ann).report.steps
            != encoded(client, ann)
        )
        assert client.exercise(ann, Right.ACCESS).epsilon_spent == 2
        with pytest.raises(ExpungeError, match="privacy budget"):
            ask(client, ann, y)
        assert verdicts(client.erase(ann)) == {"tree": "verified"}


def test_no_exact_figures_differ_by_the_correction_of_a_held_out_subject(tmp_path):
    with running(tmp_path, data=NARROW | {"limit": 100, "holdout": 0.4}) as client:

        def noisy():
            return Results(client).write()["models"][0]["metrics"]["noisy"]

        x = outsiders(client)[0]
        assert rectified(client, client.population.members[0], x).state == "rectified" and not noisy()
        assert rectified(client, client.population.held_out[0], x).state == "rectified" and noisy()
