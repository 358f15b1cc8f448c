"""Consent, grounds, exemptions and deadlines, from request to certificate."""

import threading
from datetime import UTC, date, datetime

import pytest

from expunge.client.subject import enrollee
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.signing import peek, verify
from expunge.runtime.clock import day_of
from expunge.v1.controller_pb2 import EnrolRequest
from expunge.v1.statements_pb2 import Consent, Destruction, Enrolment, Receipt
from expunge.vocabulary import Exemption, Ground, Right, Role, article
from expunge_controller import law
from expunge_operator.plan import ModelPlan
from oracles import assert_trained_on, everything_at, openable, query, without
from simulations import trained, verdicts

PURPOSES = [
    {"name": "research"},
    {"name": "care", "bases": ["consent", "contract"]},
    {"name": "fraud", "bases": ["legitimate-interests"]},
    {"name": "offers", "bases": ["contract"], "direct_marketing": True},
]
NAMES = {purpose["name"] for purpose in PURPOSES}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    models = [{"name": name, "purpose": name} for name in sorted(NAMES)]
    with trained(tmp_path_factory.mktemp("run"), purposes=PURPOSES, models=models, escrow=True) as client:
        client.unused = list(client.population.members)
        yield client


def models_holding(client, subject):
    """By the controller's account, which each model's sums must bear out."""
    present = {m.model for m in client.exercise(subject, Right.ACCESS).models if m.present}
    home = client.folder.party("a")
    by_pseudonym = {pseudonym: subject for subject, pseudonym in client.folder.pseudonyms.items()}
    for name in NAMES:
        inside = query(home, "select pseudonym from leaves where model = ? and commitment is not null", name)
        members = [by_pseudonym[pseudonym] for (pseudonym,) in inside]
        assert_trained_on(client, name, members)
        assert (subject in members) == (name in present)
    return present


@pytest.mark.parametrize("by_controller", [False, True])
@pytest.mark.parametrize("ground", Ground)
def test_each_ground_erases_the_purposes_that_it_leaves_without_a_basis(client, ground, by_controller):
    kept = {Ground.CONSENT_WITHDRAWN: {"care", "fraud", "offers"}, Ground.OBJECTION: {"care"}}.get(
        ground, set()
    )
    subject = client.unused.pop()
    request = client.erase(subject, ground, by_controller=by_controller)
    assert verdicts(request) == dict.fromkeys(NAMES - kept, "verified")
    assert models_holding(client, subject) == kept
    erasure = certificates.verify(request.certificate, client.folder.directory.auditor.signing_keys).erasure
    assert (erasure.ground, erasure.started_by) == (ground, "controller" if by_controller else "subject")
    assert {retention.purpose for retention in erasure.retained} == kept
    assert (
        bool(client.folder.kit(subject).records)
        == client.exercise(subject, Right.ACCESS).escrow_held
        == bool(kept)
    )


def test_withdrawing_where_a_contract_remains_is_refused_with_that_reason(client):
    request = client.erase(subject := client.unused.pop(), purposes=["care"])
    assert request.state == "refused"
    assert "care rests on contract" in request.reason
    assert models_holding(client, subject) == NAMES
    ended = {
        (b.purpose, b.basis) for b in client.exercise(subject, Right.ACCESS).bases if b.HasField("ended")
    }
    assert ended == {("care", "consent")}


@pytest.mark.parametrize("exemption", Exemption)
def test_each_exemption_refuses_with_its_reason_until_the_hold_ends(client, exemption):
    subject, reason = client.unused.pop(), f"Ms Marker, {exemption}"
    lifted = exemption in list(Exemption)[::2]
    hold = client.hold(subject, exemption, reason, days=None if lifted else 10)
    request = client.erase(subject, Ground.UNLAWFUL)
    assert request.state == "refused"
    assert article(exemption) in request.reason
    assert reason in request.reason
    assert models_holding(client, subject) == NAMES
    client.lift(hold.hold_id) if lifted else client.advance(11)
    client.settle()
    assert client.request(request.request_id).state == "erased"
    assert models_holding(client, subject) == set()
    assert not any(b"Ms Marker" in data for data in everything_at(client.folder.path).values())


def test_a_hold_on_one_purpose_does_not_delay_the_others(client):
    client.hold(subject := client.unused.pop(), Exemption.LEGAL_CLAIMS, "a dispute", purposes=["fraud"])
    assert client.erase(subject, Ground.UNLAWFUL).state == "refused"
    assert models_holding(client, subject) == {"fraud"}


def test_access_names_versions_and_the_recipients_that_were_told(client):
    subject, version = client.unused.pop(), client.model("research").version
    client.erase(subject, purposes=["research"])
    access = client.exercise(subject, Right.ACCESS)
    [research] = [model for model in access.models if model.model == "research"]
    assert (research.first_version, research.last_version, research.present) == (0, version, False)
    recipients = [(r.processor, r.role, r.notified, r.pending) for r in access.recipients]
    assert recipients == [("a", "processor", ["erased"], []), ("auditor", "auditor", [], [])]
    told = query(
        client.folder.party("a"), "select event from notices where pseudonym = ?", client.pseudonym(subject)
    )
    assert told == [("erased",)]


def test_someone_who_consents_again_joins_without_retraining(client):
    client.erase(subject := client.unused.pop(), Ground.UNLAWFUL)
    client.consent([subject], ["research"])
    for name in NAMES:
        client.change_model(name, "join")
    client.settle()
    client.delete_records()
    assert models_holding(client, subject) == {"research"}
    assert verdicts(client.erase(subject))["research"] == "verified"
    assert models_holding(client, subject) == set()


@pytest.mark.parametrize(("version", "sequence", "cause"), [("0", 2, "now at version 1"), ("1", 0, "older")])
def test_consent_to_an_old_notice_or_an_old_consent_replayed_is_refused(client, version, sequence, cause):
    kit = client.folder.kit(client.unused[0])
    kit.enrolments = sequence
    entry = enrollee(kit, client.kits.opening(kit), [Consent(purpose="research", notice_version=version)])
    with pytest.raises(ExpungeError, match=cause):
        client.subject.controller.call(lambda s: s.Enrol, EnrolRequest(enrollees=[entry]))


@pytest.mark.parametrize(
    ("received", "due", "extended"),
    [
        ("2027-01-31", "2027-02-28", "2027-04-30"),
        ("2028-01-31", "2028-02-29", "2028-04-30"),
        ("2027-11-30", "2027-12-30", "2028-02-29"),
    ],
)
def test_a_month_is_a_calendar_month(received, due, extended):
    moment = int(datetime.fromisoformat(received).replace(tzinfo=UTC).timestamp())
    assert (day_of(law.due(moment)), day_of(law.due(moment, extended=True))) == (due, extended)


def test_a_request_of_31_january_is_overdue_in_march_unless_extended(tmp_path):
    with trained(tmp_path, start=date(2027, 1, 31)) as client:
        late, extended = client.population.members[:2]
        client.fleet.stop("a")
        for subject in (late, extended):
            request = client.erase(subject)
            assert (request.state, day_of(request.due.seconds)) == ("waiting", "2027-02-28")
        assert "a cannot be reached" in request.reason
        client.advance(28)
        assert day_of(client.extend(extended).due.seconds) == "2027-04-30"
        assert [request.overdue for request in client.requests()] == [False, False]
        client.advance(1)
        assert [request.overdue for request in client.requests()] == [True, False]
        with pytest.raises(ExpungeError, match="by 2027-02-28"):
            client.extend(late)
        client.fleet.start("a")
        client.settle()
        assert [request.state for request in client.requests()] == ["erased", "erased"]


def test_a_restricted_subject_is_not_trained_on_or_copied(tmp_path):
    with trained(tmp_path, processors="ab", keep_records=True) as client:
        subject, copy = (
            client.population.members[0],
            ModelPlan(name="copy", source="model", relation="replica", holder="b"),
        )
        assert client.exercise(subject, Right.RESTRICT).restricted
        client.create_model(ModelPlan(name="later"))
        with pytest.raises(ExpungeError) as refusal:
            client.create_model(copy)
        assert refusal.value.reason is Reason.NOT_ALLOWED
        client.settle()
        assert_trained_on(client, "later", without(client, subject))
        recipients = client.exercise(subject, Right.UNRESTRICT).recipients
        assert all(r.notified == ["restricted"] for r in recipients if r.processor != "auditor")
        client.create_model(copy)
        client.settle()
        assert client.model("copy").state == "serving"


def test_the_controller_keeps_a_restricted_subjects_data_until_the_restriction_ends(tmp_path):
    with trained(tmp_path, keep_records=True, escrow=True, data={"limit": 20}) as client:
        subject, other = client.population.members[:2]
        for who in (subject, other):
            client.exercise(who, Right.RESTRICT)
        assert peek(client.delete_records(), Destruction).kept == ["the raw records of restricted subjects"]
        request = client.erase(subject, Ground.NO_LONGER_NECESSARY, by_controller=True)
        assert (request.state, "Art. 18(2)" in request.reason) == ("refused", True)
        access = client.exercise(subject, Right.ACCESS)
        assert (access.raw_records_held, access.escrow_held, client.register().raw_records_held) == (
            True,
            True,
            2,
        )
        assert_trained_on(client, "model", without(client))
        assert client.erase(other).state == "erased"

        client.exercise(subject, Right.UNRESTRICT)
        client.settle()
        assert client.request(request.request_id).state == "erased"
        assert_trained_on(client, "model", without(client, subject, other))
        assert client.register().raw_records_held == 0


def test_every_signed_consent_and_its_receipt_are_kept(client):
    subject = client.unused.pop()
    client.erase(subject, Ground.UNLAWFUL)
    client.consent([subject], ["research"])
    kit, keyring = client.folder.kit(subject), client.folder.directory.keyring
    consents = client.exercise(subject, Right.ACCESS).consents
    signed = [verify(consent.enrolment, Enrolment, [kit.signer.public_key]) for consent in consents]
    receipts = [keyring.verify(consent.receipt, Receipt, Role.CONTROLLER) for consent in consents]
    for statements in (signed, receipts):
        assert [{c.purpose for c in statement.consents} for statement in statements] == [NAMES, {"research"}]


def test_other_terms_under_an_enrolments_number_are_refused(client):
    kit = client.folder.kit(client.unused[0])
    other = enrollee(kit, client.kits.opening(kit), [Consent(purpose="care", notice_version="1")])
    with pytest.raises(ExpungeError, match="other terms"):
        client.subject.controller.call(lambda stub: stub.Enrol, EnrolRequest(enrollees=[other]))


def test_someone_who_withdraws_during_training_is_in_no_served_model(tmp_path):
    with trained(tmp_path, models=[], keep_records=True) as client:
        subject, lead = client.population.members[0], client.fleet.servers["a"].servicer.lead
        fit, withdrawn = lead.fit, threading.Event()

        def fit_while_they_withdraw(*arguments):
            if not withdrawn.is_set():
                client.request_erasure(subject)
                withdrawn.set()
            return fit(*arguments)

        lead.fit = fit_while_they_withdraw
        client.create_model(ModelPlan(name="model"))
        client.settle()
        assert withdrawn.is_set()
        assert client.model("model").version == 0
        assert_trained_on(client, "model", without(client, subject))
        assert verdicts(client.latest_request(subject)) == {"model": "not-in-model"}
        assert client.pseudonym(subject).encode() not in b"".join(
            openable(client.folder.party("controller")).values()
        )


def test_without_a_kit_the_operator_can_retire_early_and_a_found_kit_ends_the_wait(tmp_path):
    with trained(tmp_path) as client:
        found, lost = client.population.members[:2]
        assert "records are not available" in client.erase(found, by_controller=True).reason
        client.erase(found)
        assert [verdicts(request) for request in client.requests()] == [{"model": "verified"}] * 2
        client.folder.kit_path(lost).unlink()
        assert client.erase(lost).state == "waiting"
        client.change_model("model", "retire")
        client.settle()
        assert verdicts(client.latest_request(lost)) == {"model": "retired"}
