"""A restored auditor learns of a model from a controller that leaves part of its history out."""

import pytest

from expunge.evidence.signing import peek
from expunge.v1.auditor_pb2 import CertifyRequest, Claim
from expunge.v1.recovery_pb2 import Audited
from expunge.v1.statements_pb2 import Destruction, ErasureRequest
from expunge_operator import actions
from mishaps import MODELS, SMALL, back_up, restore, troubles
from simulations import started, trained, verdicts


def without_a_member(history, pseudonym):
    for model in history.models:
        kept = [member for member in model.members if member.pseudonym != pseudonym]
        del model.members[:]
        model.members.extend(kept)


def without_the_seal(history, pseudonym):
    history.models[0].ClearField("seal")


def with_only_the_seal(history, pseudonym):
    for field in ("number", "last_audit", "audits", "members"):
        history.models[0].ClearField(field)
    del history.models[1:]


def with_only_the_audits(history, pseudonym):
    for field in ("number", "last_audit", "seal", "members"):
        history.models[0].ClearField(field)
    del history.models[1:]


def with_only_a_certificate(history, pseudonym):
    del history.models[:]


def with_only_the_replicas_audits(history, pseudonym):
    for field in ("last_audit", "seal", "members", "audits"):
        history.models[0].ClearField(field)
    history.models[0].retired = True


def under_another_name(history, pseudonym):
    del history.models[1:]
    history.models[0].spec.name = "another"


def without_the_first_audit(history, pseudonym):
    for signed in history.models[0].audits[:1]:
        history.models[0].members.add(**as_member(peek(signed, Audited).leaves[0]))
        del history.models[0].audits[0]


def as_member(leaf):
    return {"pseudonym": leaf.pseudonym, "commitment": leaf.commitment}


def with_nothing(history, pseudonym):
    history.Clear()


def restore_the_auditor(client, backup, alter, pseudonym):
    """Start the auditor again, from a backup if one is given, on what is left of the controller's answers."""
    controller = client.fleet.servers["controller"].servicer

    def recall(request, caller):
        request.models[:] = ["model", "copy"]
        history = type(controller).Recall(controller, request, caller)
        if alter is not with_only_a_certificate:
            del history.certificates[:]
        alter(history, pseudonym)
        return history

    client.fleet.stop("auditor")
    controller.Recall = recall
    restore(client, "auditor", backup) if backup else client.fleet.start("auditor")
    client.log()
    del controller.Recall


def certify(client, pseudonym):
    """What the auditor answers a controller that says it has erased the subject, and has done nothing."""
    signer, request_id = client.fleet.servers["controller"].party.signer, "a" * 32
    request = ErasureRequest(request_id=request_id, pseudonym=pseudonym, ground="unlawful")
    claim = Claim(request=signer.sign(request), destruction=signer.sign(Destruction(scope=request_id)))
    auditor = client.fleet.servers["auditor"].servicer
    return auditor.Certify(CertifyRequest(claims=[claim]), None).certificates[0]


@pytest.fixture
def erased_twice(tmp_path):
    """A model that has had two erasures, the auditor's backup from before its seal, and a member."""
    with started(tmp_path / "run", models=MODELS, **SMALL) as stage:
        client, backup = stage.client, back_up(stage.client, "auditor", tmp_path / "backup")
        actions.set_up(stage)
        first, second, member = client.population.members[:3]
        client.erase(first)
        client.erase(second)
        yield client, backup, client.folder.kit(member).pseudonym


@pytest.mark.parametrize(
    "alter",
    [
        without_a_member,
        without_the_seal,
        with_only_the_seal,
        with_only_the_audits,
        with_only_a_certificate,
        with_only_the_replicas_audits,
        under_another_name,
        without_the_first_audit,
    ],
)
def test_no_certificate_leaves_out_a_model_that_the_auditor_signed_for(erased_twice, alter):
    client, backup, member = erased_twice
    restore_the_auditor(client, backup, alter, member)
    # Nor does it forget at its next start, when it is told nothing.
    restore_the_auditor(client, None, with_nothing, member)
    for pseudonym in (member, "b" * 32):
        reply = certify(client, pseudonym)
        assert (reply.json, "has lost track" in reply.refusal) == ("", True)


def test_certificates_come_again_once_the_whole_history_is_given(erased_twice):
    client, backup, member = erased_twice
    restore_the_auditor(client, backup, without_a_member, member)
    assert troubles(client)["auditor"] and certify(client, member).refusal
    client.fleet.stop("auditor")
    client.fleet.start("auditor")
    assert client.erase(client.population.members[2]).state == "erased"
    assert not any(trouble.blocking for trouble in client.register().troubles)


def with_only_the_replicas_retirement(history, pseudonym):
    audits = history.models[1].audits
    audits.sort(key=lambda signed: peek(signed, Audited).action != "retire")
    del audits[1:]


def test_even_if_the_gap_is_in_a_replica_that_has_since_been_retired(erased_twice):
    client, backup, member = erased_twice
    client.change_model("copy", "retire")
    client.settle()
    restore_the_auditor(client, backup, with_only_a_certificate, member)
    restore_the_auditor(client, None, with_only_the_replicas_retirement, member)
    assert certify(client, "b" * 32).refusal
    client.fleet.stop("auditor")
    client.fleet.start("auditor")
    client.log()
    assert certify(client, "b" * 32).json


def test_or_once_the_model_is_retired_and_then_nobody_is_said_to_have_been_outside_it(erased_twice):
    client, backup, member = erased_twice
    restore_the_auditor(client, backup, without_a_member, member)
    client.change_model("model", "retire")
    request = client.erase(client.population.members[2])
    assert {finding.model: finding.verdict for finding in request.findings} == {
        "model": "retired",
        "copy": "retired",
    }
    client.settle()
    assert not any(trouble.blocking for trouble in client.register().troubles)


def test_a_version_that_comes_without_its_audits_may_hold_anyone(tmp_path):
    def with_only_the_number(history, pseudonym):
        for field in ("last_audit", "audits"):
            history.models[0].ClearField(field)

    with trained(tmp_path / "run", data={"late": ["5"]}) as client:
        backup = back_up(client, "auditor", tmp_path / "backup")
        client.consent(["5"])
        client.change_model("model", "join")
        client.settle()
        restore_the_auditor(client, backup, with_only_the_number, "")
        assert "has lost track" in certify(client, client.pseudonym("5")).refusal
        client.fleet.stop("auditor")
        client.fleet.start("auditor")
        assert verdicts(client.erase("5")) == {"model": "verified"}


def test_a_retired_model_that_cannot_be_rebuilt_is_reported_once(tmp_path):
    with started(tmp_path / "run", models=[{"name": "old"}, {"name": "live"}], **SMALL) as stage:
        client, backup = stage.client, back_up(stage.client, "auditor", tmp_path / "backup")
        actions.set_up(stage)
        client.change_model("old", "retire")
        client.erase(client.population.members[0])
        client.fleet.stop("auditor")
        restore(client, "auditor", backup)
        client.log()
        assert client.fleet.servers["auditor"].servicer.repairs.troubles()
        client.fleet.stop("auditor")
        client.fleet.start("auditor")
        client.log()
        assert client.fleet.servers["auditor"].servicer.repairs.troubles() == []
