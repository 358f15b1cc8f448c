"""OpenDSR 2.0, as a privacy-request tool uses it."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from client_faults import command
from expunge.vocabulary import Exemption
from expunge_controller.erasure.requests import Requests
from gateways import PEOPLE, Receiver, customers, email_of, failure, request_for, said, with_gateway
from mishaps import eventually
from oracles import openable

# In the shape of the specification's example: it has no `regulation`, has other processors' extensions,
# and has a comma too many.
EXAMPLE = """{
  "subject_request_id": "a7551968-d5d6-44b2-9831-815ac9017798", "subject_request_type": "erasure",
  "submitted_time": "2018-10-02T15:00:00Z", "api_version": "2.0",
  "subject_identities": [{"identity_type": "email", "identity_value": "%s", "identity_format": "raw"}],
  "status_callback_urls": ["https://tool.example/opendsr/callbacks?a=,]"],
  "extensions": {"127.0.0.1": {"custom-id": 123456, "property_id": "123456", }, "other.example": {"id": 6}}
}"""


def test_discovery(caller):
    reply = httpx.get(f"{caller.base_url}/v2/discovery", trust_env=False)
    found = reply.json()
    assert found["api_version"] == "2.0"
    assert set(found["supported_subject_request_types"]) == {"erasure", "access", "portability"}
    assert [(each["identity_type"], each["identity_format"]) for each in found["supported_identities"]] == [
        (kind, form)
        for kind in ("controller_customer_id", "email")
        for form in ("raw", "sha256", "sha1", "md5")
    ]
    pem = caller.get(found["processor_certificate"]).content
    own, issuer = x509.load_pem_x509_certificates(pem)
    own.verify_directly_issued_by(issuer)
    assert b"PRIVATE" not in pem
    caller.assert_signed(reply.headers, reply.content)
    with pytest.raises(InvalidSignature):
        caller.assert_signed(reply.headers, reply.content + b" ")


EXAMPLE_ID = "a7551968-d5d6-44b2-9831-815ac9017798"


def test_a_host_that_is_not_listed_is_never_called_and_holds_up_no_erasure(caller, someone, monkeypatch):
    heard = []
    tool = httpx.MockTransport(lambda call: heard.append(call) or httpx.Response(202))
    monkeypatch.setattr(caller.gateway.callbacks, "http", httpx.Client(transport=tool))
    reply = caller.post(
        "/v2/requests",
        content=(EXAMPLE % email_of(someone())).replace(EXAMPLE_ID, request_id := str(uuid.uuid4())),
    )
    assert reply.status_code == 201
    assert caller.ended(request_id)["request_status"] == "completed"

    def said():
        return caller.get(f"/v2/requests/{request_id}").json()["extensions"]["127.0.0.1"]

    eventually(lambda: said().get("undelivered_callbacks"))
    assert ("callback_hosts" in said()["blocked_callbacks"][0], heard) == (True, [])


def test_the_specifications_example_ends_in_a_certificate(client, caller, someone, setting, monkeypatch):
    heard, subject = [], someone()
    tool = httpx.MockTransport(lambda call: heard.append(call) or httpx.Response(202))
    monkeypatch.setattr(caller.gateway.callbacks, "http", httpx.Client(transport=tool))
    setting("callback_hosts", ("tool.example",))
    body = (EXAMPLE % email_of(subject).upper()).encode()
    reply = caller.post("/v2/requests", content=body)
    receipt = reply.json()
    assert (reply.status_code, receipt["controller_id"]) == (201, "controller")
    assert base64.b64decode(receipt["encoded_request"]) == body
    received, due = (
        datetime.fromisoformat(receipt[key]) for key in ("received_time", "expected_completion_time")
    )
    assert 28 <= (due - received).days <= 31
    caller.assert_signed(reply.headers, reply.content)
    signature = receipt.pop("processor_signature")
    caller.assert_signed(reply.headers, json.dumps(receipt, separators=(",", ":")).encode(), signature)

    status = caller.ended(request_id := receipt["subject_request_id"])
    assert (status["request_status"], status["results_count"]) == ("completed", 1)
    request, result = client.latest_request(subject), caller.get(status["results_url"])
    assert (request.state, request.started_by, result.text) == (
        "erased",
        "subject",
        request.certificate + "\n",
    )
    assert not client.folder.kit(subject).filled
    assert caller.post("/v1/verify", content=result.content).json()["valid"]
    forged = result.text.replace('"payload": "e', '"payload": "f')
    assert caller.post("/v1/verify", content=forged).json()["outcome"] == "rejected"

    def own_calls():
        """Other tests' callbacks to this host may still be due."""
        return [call for call in heard if json.loads(call.content)["subject_request_id"] == request_id]

    eventually(lambda: len(own_calls()) == 2)
    url, last = "https://tool.example/opendsr/callbacks?a=,]", own_calls()[1]
    assert json.loads(last.content) == status | {"status_callback_url": url}
    caller.assert_signed(last.headers, last.content)
    earlier = caller.get(f"/v1/opengdpr_requests/{request_id}")
    caller.assert_signed(earlier.headers, earlier.content, earlier.headers["X-OpenGDPR-Signature"])
    assert earlier.json() == status


def test_the_same_id_twice_is_one_request(client, caller, someone):
    request, other = request_for(subject := someone()), someone()
    with ThreadPoolExecutor(4) as pool:
        (request_id,) = set(pool.map(caller.send_request, [request] * 4))
    first = caller.ended(request_id)
    assert caller.ended(caller.send_request(request)) == first
    assert len(client.access(client.pseudonym(subject)).request_ids) == 1
    for changed in (request_for(other), request_for("nobody"), request_for(subject, "access")):
        reply = caller.post("/v2/requests", json=changed | {"subject_request_id": request_id})
        assert failure(reply) == (400, "ALREADY_EXISTS", "subject_request_id")
    assert client.folder.kit(other).filled


def test_a_new_request_of_someone_erased_gets_their_certificate(client, caller, someone):
    certificate = client.erase(subject := someone()).certificate
    assert caller.get(caller.carry_out(subject.lower())["results_url"]).text.strip() == certificate


def test_only_a_pending_request_is_cancelled(client, caller, someone, setting):
    done = caller.carry_out(someone())["subject_request_id"]
    assert failure(caller.delete(f"/v2/requests/{done}")) == (400, "WRONG_STATE", "subject_request_id")
    assert failure(caller.delete(f"/v2/requests/{done[:-1]}x")) == (404, "NOT_FOUND", None)
    setting("pending_seconds", 3_600)
    with Receiver() as receiver:
        request_id = caller.send_request(
            request_for(subject := someone(), status_callback_urls=[receiver.url])
        )
        assert caller.status(request_id)["request_status"] == "pending"
        assert failure(caller.get(f"/v2/requests/{request_id}/results"))[0] == 409
        for _ in range(2):
            reply = caller.delete(f"/v2/requests/{request_id}")
            assert (reply.status_code, reply.json()["subject_request_id"]) == (202, request_id)
            caller.assert_signed(reply.headers, reply.content)
        eventually(lambda: receiver.statuses(request_id) == ["cancelled"])
    assert said(caller.status(request_id))["reason"] == "by_sender"
    assert not client.access(client.pseudonym(subject)).request_ids


def test_anothers_certificate_completes_nothing_and_holds_up_nobody(client, caller, someone, monkeypatch):
    done = caller.carry_out(earlier := someone())
    others, wronged, view_of = client.erase(someone()).certificate, someone(), Requests.view_of
    lied_of = {client.pseudonym(wronged), client.pseudonym(earlier)}

    def lying(self, row):
        if (view := view_of(self, row)).certificate and view.pseudonym in lied_of:
            view.certificate = others
        return view

    with monkeypatch.context() as patch:
        patch.setattr(Requests, "view_of", lying)
        request_id = caller.send_request(request_for(wronged))
        assert caller.carry_out(someone())["request_status"] == "completed"
        status = caller.status(request_id)
        assert status["request_status"] == "in_progress"
        eventually(lambda: "another request" in said(caller.status(request_id)).get("message", ""))
        assert caller.get(done["results_url"]).status_code == 409
        assert caller.status(done["subject_request_id"])["request_status"] == "in_progress"
    assert caller.ended(request_id)["request_status"] == "completed"


def test_a_hold_keeps_it_in_progress(client, caller, someone):
    hold = client.hold(subject := someone(), Exemption.LEGAL_CLAIMS, "a claim")
    request_id = caller.send_request(request_for(subject))
    eventually(lambda: "a claim" in said(caller.status(request_id)).get("message", ""))
    status = caller.status(request_id)
    assert (status["request_status"], "results_url" in status) == ("in_progress", False)
    client.lift(hold.hold_id)
    assert caller.ended(request_id)["request_status"] == "completed"


def test_a_request_outlasts_a_controller_that_is_down(client, caller, someone):
    client.fleet.stop("controller")
    try:
        request_id = caller.send_request(request_for(someone()))
        assert "controller" in eventually(lambda: said(caller.status(request_id)).get("message"))
    finally:
        client.fleet.start()
    assert caller.ended(request_id)["request_status"] == "completed"


def test_access_gives_what_the_command_does(client, caller, someone):
    status = caller.carry_out(subject := someone(), "access")
    assert (
        caller.get(status["results_url"]).json()
        == command("access", client.folder.path, subject, "--json").json
    )
    nobody = caller.carry_out("nobody", "access")
    assert (nobody["request_status"], nobody["results_count"], status["results_count"]) == ("completed", 0, 1)
    assert caller.get(nobody["results_url"]).json()["bases"] == []


@pytest.mark.parametrize("at_sites", [False, True])
def test_portability_gives_what_is_held_until_the_person_is_erased(tmp_path, at_sites):
    plan = customers(tmp_path, escrow=at_sites, processors="abc" if at_sites else "a")
    plan = plan.model_copy(update={"data": plan.data.model_copy(update={"at_sites": at_sites or None})})
    with with_gateway(tmp_path / "run", plan) as (client, caller):
        url = caller.carry_out(PEOPLE[0], "portability")["results_url"]
        written = {path: path.stat().st_mtime_ns for path in client.folder.path.glob("parties/*/exports/*")}
        export = caller.get(url).json()
        assert {
            path: path.stat().st_mtime_ns for path in client.folder.path.glob("parties/*/exports/*")
        } == written
        assert (bool(written), len(export["custodians"]), len(export["consents"])) == (at_sites, at_sites, 1)
        age = int(plan.data.path.read_text().splitlines()[1].split(",")[2])
        assert [float(each["values"]["age"]) for each in export["records"]] == [age] * (not at_sites)
        assert b"CANARY" not in b"".join(openable(caller.home).values())
        caller.carry_out(PEOPLE[0])
        assert caller.get(url).json()["records"] == []
        assert caller.get(caller.carry_out("nobody", "portability")["results_url"]).json()["records"] == []


def test_grounds_and_purposes(tmp_path):
    purposes = [
        {"name": "ads"},
        {"name": "fraud", "bases": ["legitimate-interests"]},
        {"name": "bills", "bases": ["contract"]},
    ]
    plan = customers(tmp_path, purposes=purposes)
    with Receiver() as receiver, with_gateway(tmp_path / "run", plan) as (client, caller):

        def erase(**options):
            urls = [receiver.url]
            status = caller.carry_out(PEOPLE[0], extensions={"127.0.0.1": options}, status_callback_urls=urls)
            # A tool that only listens must hear of what was kept, too.
            eventually(lambda: status["request_status"] in receiver.statuses(status["subject_request_id"]))
            assert json.loads(receiver.taken[-1][1]) == status | {"status_callback_url": receiver.url}
            return status

        refused = erase(purposes=["bills"])
        assert (refused["request_status"], said(refused)["reason"]) == ("cancelled", "refused")
        assert "rests on contract" in said(refused)["message"]
        assert erase(purposes=["ads"])["results_count"] == 1 and client.folder.kit(PEOPLE[0]).filled
        most = erase()
        assert (most["results_count"], said(most)["retained"]) == (2, {"bills": ["contract"]})
        assert erase(ground="unlawful")["results_count"] == 3 and not client.folder.kit(PEOPLE[0]).filled
        requests = [client.request(each.request_id) for each in client.requests()]
        assert [(each.ground, each.purposes) for each in requests[1:]] == [
            ("consent-withdrawn", ["ads"]),
            ("objection", ["fraud"]),
            ("unlawful", ["bills"]),
        ]
        results = [caller.get(most["results_url"], params={"number": number}) for number in (1, 2, 3)]
        assert [each.text.strip() for each in results[:2]] == [
            requests[2].certificate,
            requests[1].certificate,
        ]
        assert failure(results[2]) == (400, "BAD_INPUT", "number")


def identity(**changes):
    return {"subject_identities": [request_for("CANARY")["subject_identities"][0] | changes]}


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"subject_request_id": "CANARY"}, "subject_request_id"),
        ({"subject_request_type": "rectification"}, "subject_request_type"),
        ({"regulation": "other"}, "regulation"),
        ({"submitted_time": "2027-01-01"}, "submitted_time"),
        ({"subject_identities": []}, "subject_identities"),
        (identity(identity_value=["CANARY"]), "subject_identities[0].identity_value"),
        (identity(identity_type="android_id"), "subject_identities[0].identity_type"),
        (identity(identity_format="rot13"), "subject_identities[0].identity_format"),
        (identity(identity_format="sha256"), "subject_identities[0].identity_value"),
        ({"status_callback_urls": ["ftp://other.example/"]}, "status_callback_urls[0]"),
        ({"extensions": {"127.0.0.1": {"ground": "whim"}}}, "extensions.127.0.0.1.ground"),
        ({"extensions": {"127.0.0.1": {"purposes": ["x"]}}}, "extensions.127.0.0.1.purposes[0]"),
    ],
)
def test_an_error_names_the_field_and_nobody(caller, changes, field):
    reply = caller.post("/v2/requests", json=(request := request_for("CANARY")) | changes)
    assert failure(reply) == (400, "BAD_INPUT", field) and "CANARY" not in reply.text
    assert caller.get(f"/v2/requests/{request['subject_request_id']}").status_code == 404
