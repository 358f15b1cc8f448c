"""Each person's history says what happened to them, and never more than the evidence supports."""

import csv
import io
from datetime import date
from unittest import mock

import pytest

from client_faults import PEOPLE, command, people, write_table
from eventful import MARKUP, eventful
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.evidence.log_file import LogFile
from expunge.vocabulary import Ground, Verdict
from expunge_operator import actions
from expunge_operator.report import words
from expunge_operator.report.answer import answer
from expunge_operator.report.reading import read_folder_overview, read_history, read_overview
from expunge_operator.report.register import register_csv
from expunge_operator.report.subject_page import subject_page
from simulations import started, trained


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with eventful(tmp_path_factory.mktemp("eventful")) as session:
        yield session.client


def history(client, subject):
    return read_history(client, [client.pseudonym(subject)])


def uses(person):
    return {purpose.name: purpose.use for purpose in person.purposes}


def days(earlier, later):
    return (date.fromisoformat(later) - date.fromisoformat(earlier)).days


def test_each_fate_has_its_own_status_and_the_first_screen_counts_them(client):
    overview = read_folder_overview(client)
    assert {person.subject: person.status for person in overview.people} == {
        **dict.fromkeys(["gone", "twice", "=1+1"], "forgotten"),
        **dict.fromkeys(["partly", "expired", "p0", "p1"], "partly"),
        "back": "returned",
        "held": "put-off",
        "cheated": "failed",
        "stuck": "waiting",
        "restricted": "enrolled",
    }
    said = answer(overview)
    assert said["headline"] == (
        "3 people were forgotten. 4 people were forgotten for some purposes only. "
        "1 person was erased, and later consented again."
    )
    assert said["caveats"] == [
        "1 request failed its checks.",
        "1 request is still waiting.",
        "1 request is refused for now.",
        "1 request was refused.",
        "1 request is overdue.",
    ]
    assert [(f["model"], f["processor"], f["answerable"]) for f in said["blame"]] == [
        ("churn", "agency", "vendor")
    ]


def test_a_history_has_the_dates_the_hold_the_extension_the_expiry_and_why_a_model_was_destroyed(client):
    (request,) = (gone := history(client, "gone")).requests
    assert (
        days(request.received, request.completed) in (0, 1)
        and 28 <= days(request.received, request.due) <= 31
    )
    assert not (gone.records_at or gone.escrow or any(model.present for model in gone.models))
    (destroyed,) = (found for found in request.findings if found.verdict == "retired")
    assert destroyed.model == "chart" and "cannot be made again" in destroyed.reason
    assert history(client, "twice").requests[1].completed == request.completed

    (request,) = (stuck := history(client, "stuck")).requests
    assert (request.extended, request.overdue, request.completed) == ("volume", False, None)
    assert 89 <= days(request.received, request.due) <= 92
    assert {each.model: each.verdict for each in request.findings}["copy"] == "pending"
    assert uses(stuck) == {"credit": "ending", "offers": "in-use", "fraud": "in-use"}

    (hold,) = (held := history(client, "held")).holds
    assert (hold.reason, hold.article, hold.ended) == (MARKUP, "Art. 17(3)(e)", False)
    assert held.requests[0].completed is None and held.withdrawable == ["fraud", "offers"]
    assert [held.ground_for([name]) for name in held.withdrawable] == [
        Ground.OBJECTION,
        Ground.CONSENT_WITHDRAWN,
    ]

    (request,) = (expired := history(client, "expired")).requests
    assert request.started_by == "controller" and days(expired.expiry, request.received) in (5, 6)
    assert days((back := history(client, "back")).today, back.expiry) in (249, 250)
    assert [model.model for model in back.models if model.present] == ["score", "copy", "churn"]


def test_the_csv_has_a_row_for_each_request_and_no_formula(client, tmp_path):
    command("report", client.folder.path, "--csv", path := tmp_path / "register.csv")
    text = path.read_bytes().decode()
    assert text == register_csv(read_folder_overview(client))
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["request"] for row in rows] == [request.request_id for request in client.requests()] + [""]
    by_subject = {row["subject"]: row for row in rows}
    assert by_subject["'=1+1"]["certificate"] == "valid" and by_subject["restricted"]["restricted"] == "yes"
    assert [by_subject["cheated"][key] for key in ("outcome", "overdue", "answerable")] == [
        "failed",
        "yes",
        "vendor",
    ]
    assert by_subject["held"]["holds"].endswith("a claim</b>;'=1+1")
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.lstrip('" ').startswith(tuple("=+-@"))] == []
    assert "cannot be written" in command("report", client.folder.path, "--csv", tmp_path, code=2).err


def shown_after(client, subject, spoil):
    """The subject's history, if the controller's answer about them is changed on its way."""
    found = client.histories([client.pseudonym(subject)])
    spoil(found.histories[0].requests[0])
    with mock.patch.object(client, "histories", return_value=found):
        return history(client, subject)


def test_a_certificate_that_does_not_stand_proves_nothing(client):
    other = client.latest_request("=1+1").certificate

    def widen(listed):
        listed.request.purposes.append("fraud")

    def leave_out(listed):
        listed.request.certificate, listed.certificate_digest = "", "0" * 64

    for subject, spoil, why in (
        ("gone", lambda listed: setattr(listed.request, "certificate", other), "about another request"),
        ("gone", lambda listed: setattr(listed.request, "certificate", "{}"), "not a well-formed"),
        ("partly", widen, "fewer purposes"),
        ("gone", leave_out, "not in the auditor's log"),
    ):
        (request,) = (person := shown_after(client, subject, spoil)).requests
        assert (person.status, request.completed, person.certificate(request.id)) == ("failed", None, None)
        assert why in request.reason and "verified" not in {each.verdict for each in request.findings}
        assert "You have been erased" not in subject_page(person).html


def test_a_revocation_counts_before_the_controller_knows_and_a_silent_auditor_is_said_to_be(client):
    log, (listed,) = client.signed_log(), client.histories([client.pseudonym("gone")]).histories[0].requests
    kept = LogFile((*log.entries, certificates.log_entry("revocation", listed.certificate_digest)))
    assert answer(read_overview(client, kept=kept))["headline"].startswith("2 people were forgotten.")
    with mock.patch.object(client, "signed_log", side_effect=ExpungeError(Reason.UNAVAILABLE, "down")):
        assert (
            "8 certificates could not be checked for revocation." in answer(read_overview(client))["caveats"]
        )
        assert "It is not confirmed just now" in subject_page(history(client, "gone")).html


def test_everyone_comes_in_pages_and_older_certificates_are_checked_in_the_log(client, monkeypatch):
    whole = read_folder_overview(client)
    monkeypatch.setattr("expunge_controller.histories.PAGE", 4)
    monkeypatch.setattr("expunge_controller.histories.WHOLE_CERTIFICATES", 4)
    paged = read_folder_overview(client)
    assert register_csv(paged) == register_csv(whole)
    assert [bool(r.certificate.text) for _, r in paged.requests() if r.certificate] == [False] * 6 + [
        True
    ] * 2
    assert (gone := history(client, "gone")).certificate(gone.requests[0].id)
    assert gone.certificate(client.latest_request("=1+1").request_id) is None
    for unknown in ([], ["0" * 32]):
        with pytest.raises(InputError, match="no record"):
            read_history(client, unknown)


def test_someone_held_out_is_forgotten_once_their_only_purpose_is_erased(tmp_path):
    with trained(
        tmp_path / "run", data={"limit": 40, "holdout": 0.25}, purposes=[{"name": "x"}, {"name": "y"}]
    ) as client:
        client.consent([subject := client.population.held_out[0]], ["x"])
        client.erase(subject)
        assert answer(read_folder_overview(client))["headline"] == "1 person was forgotten."


def test_a_retrained_model_keeps_its_name_and_no_successor_is_shown(tmp_path):
    models = [{"name": "trees", "kind": "sklearn.tree:DecisionTreeClassifier"}]
    with started(tmp_path / "run", data={"limit": 40}, models=models, keep_records=True) as session:
        actions.set_up(session)
        for subject in session.client.population.members[:2]:
            session.client.erase(subject)
        overview = read_folder_overview(session.client)
        page = session.results.report(overview).html
    for person in overview.people:
        assert [(each.model, each.verdict) for each in person.requests[0].findings] == [
            ("trees", "retrained")
        ]
        assert [(each.model, each.present) for each in person.models] == [("trees", False)]
        assert "trained again without you" in subject_page(person).html
    assert '"generation":2' in page and "trees~" not in page


def test_a_correction_has_its_own_certificate_and_is_no_erasure(tmp_path):
    with trained(tmp_path / "run", people(tmp_path)) as client:
        fixed = write_table(tmp_path / "fixed.csv", [[PEOPLE[0], 33, "yes"]])
        command("rectify", client.folder.path, PEOPLE[0], "--data", fixed)
        overview = read_folder_overview(client)
        ((person, request),) = overview.requests()
        assert (person.status, request.outcome, request.correction) == ("enrolled", "corrected", True)
        assert answer(overview)["headline"] == "Nobody has asked to be forgotten."
        assert ",correction,corrected,,,Art. 16," in register_csv(overview)
        html = subject_page(person).html
        assert "It is no erasure." in html and "You are in it" in html and f"{request.id}.json" in html

        def pass_off(listed):
            listed.request.correction, listed.request.state = False, "erased"

        assert shown_after(client, PEOPLE[0], pass_off).status == "failed"
        client.erase(PEOPLE[0])
        assert history(client, PEOPLE[0]).status == "forgotten"


def test_every_verdict_has_words():
    assert set(Verdict) < set(words.VERDICTS)
