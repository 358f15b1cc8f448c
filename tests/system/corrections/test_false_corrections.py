"""No correction is certified that a holder has not made, or that the controller has undone."""

from unittest import mock

import pytest

from corrections import ask, assert_rebuilt, keys_of, no_model_changes, outsiders, rectified, running
from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.corrections import commitments_since, verify_correction
from expunge.evidence.signing import peek
from expunge_sim.cheats import OF_CORRECTIONS
from mishaps import MODELS
from simulations import verdicts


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
