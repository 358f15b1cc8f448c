"""A correction puts new records in place of old ones, in every model and wherever they are stored."""

import json
from unittest import mock

import pytest

from corrections import NARROW, SETTINGS, ask, encoded, holders_of, outsiders, rectified, rows_like
from expunge import v1 as pb
from expunge.client import corrections
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.corrections import commitments_since, verify_correction
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.vocabulary import Exemption, Right
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_operator.plan import ModelPlan
from expunge_operator.results.writing import Results
from expunge_sim.cheats import OF_CORRECTIONS
from expunge_sim.invariants.requests import violations
from mishaps import MODELS, assert_serves, troubles
from oracles import assert_trained_on, held_state, openable, without
from simulations import trained, verdicts

APPROXIMATE = [{"name": "model", "kind": "logistic"}]


def running(path, **settings):
    return trained(path, **SETTINGS | {"models": MODELS[:1]} | settings)


def keys_of(client):
    return client.folder.directory.auditor.signing_keys


def assert_rebuilt(client, *erased, models=("model", "copy")):
    assert_trained_on(client, "model", without(client, *erased))
    assert_serves(client, without(client, *erased), models)


def no_model_changes():
    """Corrections are admitted, and go no further."""
    return mock.patch.object(ModelCorrections, "change", return_value=False)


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


def test_its_certificate_is_no_certificate_of_erasure_and_can_be_revoked(tmp_path):
    with running(tmp_path) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        request = rectified(client, ann, x)
        with pytest.raises(ExpungeError, match="of a correction, and shows no erasure"):
            certificates.verify(request.certificate, keys_of(client))
        checked = certificates.verify_any(request.certificate, keys_of(client))
        assert isinstance(checked.predicate, pb.Rectification)
        assert client.log() == [f"certificate {checked.digest}"]

        auditor = client.fleet.servers["auditor"].servicer
        auditor.rechecks.lapse(auditor.registry.get("model"), "it served something else")
        client.settle()
        assert client.request(request.request_id).state == "failed"
        client.change_model("model", "reaudit")
        client.settle()
        again = certificates.verify_any(client.request(request.request_id).certificate, keys_of(client))
        assert client.log()[1:] == [f"revocation {checked.digest}", f"certificate {again.digest}"]


@pytest.mark.parametrize("cheat", OF_CORRECTIONS)
@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_a_holder_that_keeps_the_old_records_is_never_certified(tmp_path, cheat, audit):
    holder, models = {"name": "a", "cheat": cheat}, [{"name": "model", "audit": audit}]
    with running(tmp_path, processors=[holder], models=models) as client:
        ann = client.population.members[0]
        other = {"benign": "malignant", "malignant": "benign"}[client.folder.kit(ann).labels[0]]
        failed = rectified(client, ann, label=other)
        assert (failed.state, failed.certificate, verdicts(failed)) == ("failed", "", {"model": "failed"})
        assert client.log() == []

        client.fleet.repair("a")
        client.change_model("model", "reaudit")
        client.settle()
        assert client.request(failed.request_id).state == "rectified"
        assert_rebuilt(client, models=["model"])


def test_the_auditor_certifies_nothing_while_a_model_or_its_replica_has_the_old_records(tmp_path):
    with running(tmp_path, models=MODELS) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        engine = client.fleet.servers["controller"].servicer.engine

        def refusal():
            (request,) = engine.requests.with_ids([request_id])
            done = engine.party.signer.sign(pb.Destruction(scope=request_id))
            claim = pb.Claim(request=pb.Signed.FromString(request.row.signed), destruction=done)
            return client.fleet.servers["auditor"].servicer.certification.certify([claim])[0].refusal

        with mock.patch.object(engine.changes, "follow", return_value=False):
            with no_model_changes():
                request_id = ask(client, ann, x).request_id
                client.settle()
                assert " may still hold the records before" in refusal()
            client.settle()
            assert client.model("model").version == 1 and refusal().startswith("copy at b may still hold")
        client.settle()
        assert client.request(request_id).state == "rectified"


def test_the_controller_cannot_undo_a_subjects_correction_and_have_it_certified(tmp_path):
    with running(tmp_path) as client:
        ann, (x, y, *_) = client.population.members[0], outsiders(client)
        engine, kit = client.fleet.servers["controller"].servicer.engine, client.folder.kit(ann)
        with no_model_changes():
            request_id = ask(client, ann, x).request_id
            client.settle()
            (request,) = engine.requests.with_ids([request_id])
            first = peek(signed := pb.Signed.FromString(request.row.signed), pb.Correction)
            back = pb.Correction(request_id="0" * 32, pseudonym=first.pseudonym)
            back.replaces, back.commitment = first.commitment, first.replaces
            claim = pb.Claim(
                request=signed, destruction=engine.party.signer.sign(pb.Destruction(scope=request_id))
            )
            # The second stands for a correction that the subject signed long ago.
            for signer, back.public_key in ((engine.party.signer, b""), (kit.signer, kit.signer.public_key)):
                del claim.later[:]
                claim.later.append(signer.sign(back))
                [reply] = client.fleet.servers["auditor"].servicer.certification.certify([claim])
                assert not reply.json and "may still hold the records before" in reply.refusal
            back.commitment = bytes(32)
            forged = verify_correction(engine.party.signer.sign(back), engine.party.keyring)
            assert commitments_since(first, [forged]) == {first.commitment}
            # With the kit lost, the controller signs. Those records could be the old ones under a new salt.
            client.folder.kit_path(ann).unlink()
            second = ask(client, ann, y).request_id
            client.settle()
        client.settle()
        assert [client.request(each).state for each in (request_id, second)] == ["refused", "rectified"]
        assert "a later correction" in client.request(request_id).reason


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


def test_a_model_that_cannot_be_corrected_exactly_is_retrained(tmp_path):
    with running(tmp_path, models=[*APPROXIMATE, MODELS[1]], keep_records=True) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        request = rectified(client, ann, x)
        assert (request.state, verdicts(request)) == (
            "rectified",
            dict.fromkeys(("model", "copy"), "retrained"),
        )
        assert client.model("model").subjects == 24
        client.create_model(ModelPlan(name="fresh", kind="logistic"))
        client.settle()
        held = [held_state(client, name).arrays for name in ("model", "fresh")]
        (weights,) = wire.unpack_kind(client.model("model").spec).parameters - {"displacement"}
        assert held[0][weights] == pytest.approx(held[1][weights], abs=1e-6)
        assert client.erase(ann).state == "erased"


def test_without_the_old_records_an_exact_model_is_retrained(tmp_path):
    with running(tmp_path) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        kit = client.folder.kit(ann)
        kit.strip()
        kit.write(client.folder.kit_path(ann))
        request = rectified(client, ann, x)
        assert request.state == "waiting" and "could not be retrained" in request.reason
        client.consent(without(client))
        with mock.patch.dict(
            client.fleet.servers["controller"].servicer.engine.retrainings._not_before, clear=True
        ):
            client.settle()
        request = client.request(request.request_id)
        assert (request.state, verdicts(request)) == ("rectified", {"model": "retrained"})
        assert client.model("model").subjects == 24 and client.erase(ann).state == "erased"


def test_where_no_retraining_can_be_done_the_operator_is_told_and_an_erasure_still_works(tmp_path):
    with running(tmp_path, models=APPROXIMATE) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        request = rectified(client, ann, x)
        assert request.state == "waiting" and "still holds the old records" in request.reason
        assert "records of 24 of" in request.reason and "controller" not in troubles(client)
        client.advance(25)
        assert request.request_id in troubles(client)["controller"].text
        assert client.extend(ann).due.seconds > request.due.seconds + 50 * 86_400
        client.advance(70)
        assert client.request(request.request_id).overdue and client.model("model").state == "serving"
        client.change_model("model", "retire")
        client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "retired"}


def test_an_erasure_takes_the_old_records_out_of_a_model_that_waits_for_its_retraining(tmp_path):
    models = [MODELS[0], {"name": "other", "kind": "logistic", "settings": {"drift_budget": 100}}]
    with running(tmp_path, models=models) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        assert rectified(client, ann, x).state == "waiting"
        assert verdicts(client.erase(ann)) == {"model": "verified", "other": "verified"}
        assert_trained_on(client, "model", without(client, ann))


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


def test_a_kind_that_cannot_forget_is_retrained_from_escrow(tmp_path):
    tree = {"name": "model", "kind": "sklearn.tree:DecisionTreeClassifier"}
    with running(tmp_path, models=[tree], escrow=True, data=NARROW | {"limit": 60}) as client:
        ann = client.population.members[0]
        assert verdicts(rectified(client, ann, outsiders(client)[0])) == {"model": "retrained"}
        assert (client.model("model").version, client.model("model").subjects) == (1, 60)
        assert verdicts(client.erase(ann)) == {"model": "retrained"}


def test_no_exact_figures_differ_by_the_correction_of_a_held_out_subject(tmp_path):
    with running(tmp_path, data=NARROW | {"limit": 100, "holdout": 0.4}) as client:

        def noisy():
            return Results(client).write()["models"][0]["metrics"]["noisy"]

        x = outsiders(client)[0]
        assert rectified(client, client.population.members[0], x).state == "rectified" and not noisy()
        assert rectified(client, client.population.held_out[0], x).state == "rectified" and noisy()
