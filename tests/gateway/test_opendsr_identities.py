"""Whom an OpenDSR request is about: customer ids and addresses, plain or hashed."""

import hashlib
import json

import pytest

from client_faults import command
from gateways import PEOPLE, email_of, request_for, said
from mishaps import eventually
from oracles import openable


def naming(subject, address, kind="erasure"):
    """A request with both a customer id and an address."""
    request = request_for(subject, kind)
    request["subject_identities"] += request_for(address, kind, "email")["subject_identities"]
    return request


@pytest.mark.parametrize(
    ("value", "identity_type", "reason"),
    [
        ("CANARY-", "controller_customer_id", "unknown_subject"),
        ("../\x00", "controller_customer_id", "unknown_subject"),
        (" ", "email", "unknown_subject"),
        (email_of(PEOPLE[-2]), "email", "several_subjects"),
    ],
)
def test_what_cannot_be_certified_is_never_completed(client, caller, value, identity_type, reason):
    before, status = len(client.requests()), caller.carry_out(value, identity_type=identity_type)
    assert (status["request_status"], said(status)["reason"]) == ("cancelled", reason)
    assert "CANARY" not in json.dumps(status) and len(client.requests()) == before


def test_an_address_is_not_called_unknown_while_the_file_is_away(client, caller, someone):
    aside = (path := client.folder.scenario.data.path).rename(path.with_suffix(".aside"))
    try:
        request_id = caller.send_request(request_for(email_of(someone()), identity_type="email"))
        assert "cannot be looked up" in eventually(lambda: said(caller.status(request_id)).get("message"))
        assert caller.status(request_id)["request_status"] == "pending"
    finally:
        aside.rename(path)
    assert caller.ended(request_id)["request_status"] == "completed"


def test_a_customer_id_needs_no_file_though_an_address_comes_with_it(client, caller, someone):
    aside = (path := client.folder.scenario.data.path).rename(path.with_suffix(".aside"))
    try:
        request_id = caller.send_request(naming(subject := someone(), email_of(subject), "access"))
        eventually(
            lambda: (
                caller.status(request_id)["request_status"] != "pending" or said(caller.status(request_id))
            )
        )
        assert caller.status(request_id).get("results_count") == 1
    finally:
        aside.rename(path)


def test_a_customer_id_says_who_is_meant_by_a_shared_address(client, caller, someone):
    status = caller.ended(caller.send_request(naming(PEOPLE[-1], email_of(PEOPLE[-2]), "access")))
    assert status["request_status"] == "completed"
    own = command("access", client.folder.path, PEOPLE[-1], "--json").json
    assert caller.get(status["results_url"]).json() == own
    status = caller.ended(caller.send_request(naming(someone(), email_of(PEOPLE[-2]))))
    assert said(status)["reason"] == "several_subjects"


def test_someone_who_is_not_enrolled_gets_nothing_of_one_who_shares_their_address(client, caller, someone):
    address, text = email_of(someone()), (path := client.folder.scenario.data.path).read_text()
    path.write_text(f"{text}\npartner,{address},40,100,Oslo,no")
    try:
        status = caller.ended(caller.send_request(naming("partner", address, "portability")))
        assert caller.get(status["results_url"]).json()["records"] == []
        assert (
            said(caller.ended(caller.send_request(naming("partner", address))))["reason"] == "unknown_subject"
        )
        assert said(caller.carry_out(address, "access", "email"))["reason"] == "several_subjects"
    finally:
        path.write_text(text)


@pytest.mark.parametrize(
    ("identity_type", "form", "spelt"),
    [("email", "sha256", email_of), ("email", "md5", email_of), ("controller_customer_id", "sha1", str)],
)
def test_an_identity_may_be_hashed(client, caller, someone, identity_type, form, spelt):
    def erase(text):
        value = hashlib.new(form, text.encode()).hexdigest().upper()
        named = {"identity_type": identity_type, "identity_format": form, "identity_value": value}
        return caller.carry_out("", subject_identities=[named])

    result = caller.get(erase(spelt(subject := someone()))["results_url"])
    assert result.text.strip() == client.latest_request(subject).certificate
    assert said(erase("nobody"))["reason"] == "unknown_subject"


def test_no_id_is_in_a_file_and_none_outlasts_its_request(caller, someone, setting):
    def holding():
        with caller.gateway.store.transaction():
            found = {path.name: path.read_bytes() for path in caller.home.rglob("*") if path.is_file()}
            found |= {f"a key opens {name}": data for name, data in openable(caller.home).items()}
        return [place for place, data in found.items() if b"canary" in data.lower()]

    setting("pending_seconds", 3_600)
    request_id = caller.send_request(request_for(someone()))
    # The search can succeed: until then, a blob has it.
    assert [" opens " in place for place in holding()] == [True]
    caller.delete(f"/v2/requests/{request_id}")
    setting("pending_seconds", 0)
    caller.carry_out(email_of(someone()), identity_type="email")
    caller.carry_out(someone(), "access")
    assert holding() == []
