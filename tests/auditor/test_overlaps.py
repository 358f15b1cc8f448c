"""Work that overlaps in the auditor. Each test holds one call at another party until other work is done."""

import threading
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial

import pytest

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.answers import pack_vectors
from expunge.privacy.blinding import draw_blinds
from expunge.runtime.server import WORKERS
from expunge.runtime.worker import begin
from expunge.vocabulary import Action
from expunge_auditor import registry
from expunge_auditor.audited_model import DISPUTED
from expunge_operator.plan import ModelPlan
from mishaps import SMALL, assert_nobody_is_blamed, eventually
from simulations import trained, verdicts

# Only a test that fails waits so long.
PATIENCE = 30
LINEAGES = [
    {"name": "model", "holder": "a", "audit": "q2"},
    {"name": "copy", "holder": "b", "source": "model", "relation": "replica"},
    {"name": "other", "holder": "b"},
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with trained(tmp_path_factory.mktemp("run"), models=LINEAGES, keep_records=True, **SMALL) as client:
        yield client


@pytest.fixture(scope="module")
def people(client):
    """Those whom no test has erased."""
    return iter(client.population.members)


def auditor_of(client):
    return client.fleet.servers["auditor"].servicer


@contextmanager
def held_up(client, party, method, model, work, *, error=None):
    """Begin some work, and keep its first such call from being answered until the block ends."""
    server, first = client.fleet.servers[party], threading.Lock()
    dispatch, arrived, ended = server.dispatch, threading.Event(), threading.Event()

    def waiting(name, request, caller):
        if name == method and request.model == model and first.acquire(blocking=False):
            arrived.set()
            ended.wait(2 * PATIENCE)
            if error:
                raise error
        return dispatch(name, request, caller)

    server.dispatch = waiting
    try:
        result = begin(work)
        assert arrived.wait(PATIENCE)
        yield result
    finally:
        server.dispatch = dispatch
        ended.set()


def without_waiting(work, *arguments):
    return begin(lambda: work(*arguments)).result(PATIENCE)


def certify(client, pseudonym, letter):
    signer, request_id = client.fleet.servers["controller"].party.signer, letter * 32
    request = pb.ErasureRequest(request_id=request_id, pseudonym=pseudonym, ground="unlawful")
    claim = pb.Claim(request=signer.sign(request), destruction=signer.sign(pb.Destruction(scope=request_id)))
    return auditor_of(client).certification.certify([claim])[0]


@pytest.mark.parametrize(("party", "model"), [("a", "model"), ("b", "copy"), ("b", "other")])
def test_an_erasure_overtakes_a_recheck_and_nobody_is_blamed(client, people, party, model):
    check = auditor_of(client).rechecks.check
    with held_up(client, party, "Predict", model, lambda: check(model)) as checked:
        assert verdicts(without_waiting(client.erase, next(people)))[model] == "verified"
    assert checked.result(PATIENCE) is True
    assert_nobody_is_blamed(client)


def test_periodic_rechecks_go_on_beside_a_holder_that_does_not_answer(client, monkeypatch):
    rechecks, checked = auditor_of(client).rechecks, []
    check = rechecks.check
    monkeypatch.setattr(rechecks, "check", lambda name: checked.append(name) or check(name))

    def begin_round():
        rechecks._due = 0.0
        rechecks.check_if_due()

    answering, holder = threading.Event(), client.fleet.servers["a"].servicer
    monkeypatch.setattr(holder, "check_ready", lambda _: answering.wait(2 * PATIENCE))
    try:
        eventually(lambda: without_waiting(begin_round) or checked.count("other") >= 3)
        assert checked.count("model") == 1
    finally:
        answering.set()
    eventually(lambda: all(each.done() for each in rechecks._rounds.values()))
    assert_nobody_is_blamed(client)


def test_a_repeated_audit_that_overtakes_the_first_gives_both_one_outcome(client, people):
    auditor, subject = auditor_of(client), next(people)
    with held_up(client, "b", "Show", "other", lambda: client.erase(subject)) as erased:
        order = auditor.registry.get("other").open_order
        order.model.CopyFrom(auditor.registry.get("other").spec)
        signed = client.fleet.servers["controller"].party.signer.sign(order)
        outcome = without_waiting(auditor.changes.audit, signed)
        assert [finding.verdict for finding in outcome.findings] == ["verified"]
    assert erased.result(PATIENCE).state == "erased"
    assert auditor.registry.outcome("other", order.change_id) == outcome
    assert_nobody_is_blamed(client)


def test_an_audit_under_way_stores_nothing_once_the_controller_has_recalled(client):
    auditor, controller = auditor_of(client), client.fleet.servers["controller"].party
    client.create_model(ModelPlan(name="ended", holder="b"))
    client.settle()
    order = pb.Order(change_id="retire", action=Action.RETIRE, model=auditor.registry.get("ended").spec)
    signed, holder = controller.signer.sign(order), controller.peers.processor("b")
    holder.bulk(lambda stub: stub.Apply, pb.Instruction(order=signed), pb.Signed)

    def recall():
        return controller.peers.auditor.bulk(lambda stub: stub.Recall, pb.RecallRequest(), pb.History)

    with held_up(client, "b", "Show", "ended", lambda: auditor.changes.audit(signed)) as audit:
        assert not any(told.retired for told in without_waiting(recall).models)
    assert audit.exception(PATIENCE).reason is Reason.UNAVAILABLE
    assert not auditor.registry.get("ended").retired
    client.change_model("ended", "retire")
    client.settle()
    assert auditor.registry.get("ended").retired


def test_a_seal_under_way_holds_up_only_the_certificates_of_its_own_members(client, people, monkeypatch):
    monkeypatch.setattr(registry, "MEMBERS_AT_ONCE", 5)
    auditor, gone = auditor_of(client), client.erase(next(people)).pseudonym
    inside = sorted(m.pseudonym for m in auditor.registry.members_of("other") if m.commitment)
    plan = ModelPlan(name="a-new-one", holder="b")
    with held_up(client, "b", "Show", plan.name, lambda: client.create_model(plan)):
        assert without_waiting(certify, client, gone, "a").json
        members = [leaf.pseudonym for leaf in auditor.sealing._manifests[plan.name]]
        refusals = {certify(client, pseudonym, "b").refusal for pseudonym in members}
        assert refusals == {"a-new-one at b still holds the subject"}
    client.settle()
    assert [member.pseudonym for member in auditor.registry.members_of(plan.name)] == members
    assert members == inside and len(members) > 5


def test_a_certificate_that_is_issued_during_a_failing_recheck_is_revoked(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        auditor, gone = auditor_of(client), client.erase(client.population.members[0]).pseudonym
        refusal = ExpungeError(Reason.NOT_FOUND, "it holds no such model")
        with held_up(client, "a", "Predict", "model", auditor.rechecks.check_all, error=refusal) as checked:
            assert without_waiting(certify, client, gone, "a").json
        assert checked.result(PATIENCE) == []
        assert [entry.split()[0] for entry in client.log()] == 2 * ["certificate"] + 2 * ["revocation"]
        assert "failed a re-check" in certify(client, gone, "b").refusal


def test_a_dispute_that_is_upheld_during_an_audit_outlasts_it(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        auditor, subject = auditor_of(client), client.population.members[0]

        def uphold():
            with auditor.registry.locked(auditor.registry.get("model").spec):
                auditor.rechecks.lapse(auditor.registry.get("model"), DISPUTED)

        with held_up(client, "a", "Show", "model", lambda: client.erase(subject)) as erased:
            without_waiting(uphold)
        assert (erased.result(PATIENCE).state, client.log()) == ("failed", [])
        assert auditor.registry.get("model").disputed


def test_a_snapshot_that_is_being_written_holds_up_no_certificate(client, people, monkeypatch):
    gone, blobs = client.erase(next(people)).pseudonym, client.fleet.servers["auditor"].party.store.blobs
    put, issued = blobs.put, []

    def put_after_certifying(*arguments):
        certified = begin(lambda: certify(client, gone, "c"))
        issued.append(bool(wait([certified], PATIENCE).done and certified.result().json))
        put(*arguments)

    monkeypatch.setattr(blobs, "put", put_after_certifying)
    assert client.erase(next(people)).state == "erased"
    assert issued and all(issued)


def test_a_model_whose_transaction_fails_is_never_seen(client):
    models = auditor_of(client).registry
    with pytest.raises(OSError), models.transaction():
        (model := models.get("other")).lapse = "it is not stored"
        models.save(model)
        assert models.get("other").lapse and not without_waiting(models.get, "other").lapse
        raise OSError
    assert not models.get("other").lapse


def test_a_successors_release_that_a_customer_asked_about_is_forgotten_with_it(client, monkeypatch):
    auditor, asked = auditor_of(client), []
    succession = auditor.changes._succession

    def open_after_scoring(model, order, opened=succession.open):
        vector = pack_vectors(draw_blinds(model.layout, 1))
        asked.append(partial(auditor.scoring.score, order.change_id, vector))
        assert without_waiting(asked[0]).signature
        opened(model, order)

    monkeypatch.setattr(succession, "open", open_after_scoring)
    client.retrain("other")
    client.settle()
    assert client.model("other").spec.generation == 1
    with pytest.raises(ExpungeError, match="knows no model"):
        asked[0]()


def test_customers_who_wait_for_a_silent_holder_leave_the_auditor_its_threads(client):
    auditor, stub = auditor_of(client), client.as_customer.peers.auditor.stub
    vector = pack_vectors(draw_blinds(auditor.registry.get("model").layout, 1))
    ask = partial(stub.ScoreVector.future, pb.ScoreRequest(model="model", vector=vector))
    auditor.scoring._releases.pop("model", None)
    with held_up(client, "a", "Predict", "model", lambda: ask().result()):
        waiting = [ask() for _ in range(2 * WORKERS)]
        assert stub.GetCheckpoint(pb.CheckpointRequest(), timeout=PATIENCE).note
        assert not any(call.done() for call in waiting)
    assert all(call.result(PATIENCE).signature for call in waiting)
