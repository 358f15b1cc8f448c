"""The links to subjects' pages, and what can be done through one."""

import re

import httpx
import pytest

from browsers import PHONE, chromium, visiting
from client_faults import command
from gateways import PEOPLE, bearer, customers, email_of, failure, request_for, with_gateway
from mishaps import eventually
from oracles import openable


@pytest.fixture
def browser():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def ask_for_link(caller, *identity, headers=None, **more):
    named = {"subject_identities": request_for(identity[0], "access", *identity[1:])["subject_identities"]}
    return caller.post("/v1/links", json=named | more, headers=headers)


def link_for(caller, *identity, **more):
    reply = ask_for_link(caller, *identity, **more)
    assert reply.status_code == 201, reply.text
    return reply.json()["url"]


def test_from_a_link_to_a_certificate_that_verifies(client, caller, browser, someone, tmp_path):
    link = link_for(caller, email_of(subject := someone()), "email")
    pseudonym, page = client.pseudonym(subject), browser.get(link)
    assert "training" in page.text and "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert (page.headers["Referrer-Policy"], page.headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert browser.get(link.rstrip("/")).next_request.url == link
    assert 'method="post"' in browser.get(link, params={"purpose": "training"}).text
    assert browser.get(f"{link}withdraw", params={"purpose": "training"}).status_code == 405
    for form in ({}, {"purpose": "other"}):
        assert browser.post(f"{link}withdraw", data=form).status_code == 400
    assert not client.access(pseudonym).request_ids

    for _ in range(2):
        reply = browser.post(f"{link}withdraw", data={"purpose": "training"})
        assert (reply.status_code, reply.next_request.url) == (303, link)
    (request_id,) = client.access(pseudonym).request_ids
    (path,) = eventually(lambda: re.findall(r'href="(certificates/.*?)"', browser.get(link).text))
    assert client.request(request_id).started_by == "subject"
    eventually(lambda: not client.folder.kit(subject).filled)
    for name in (path, "auditor.pub", "log.txt"):
        (tmp_path / name.rpartition("/")[2]).write_bytes(browser.get(link + name).content)
    kit = client.folder.kit_path(subject)
    command("verify", tmp_path / f"{request_id}.json", "--trust", tmp_path / "auditor.pub", "--kit", kit)

    stored = [each.read_bytes() for each in caller.home.rglob("*") if each.is_file()]
    eventually(lambda: b"CANARY" not in b"".join(openable(caller.home).values()))
    assert not any(text.encode() in data for data in stored for text in (subject, link.split("/")[-2]))
    assert subject not in link + page.text and pseudonym not in link + page.text


def test_a_browser_can_withdraw_under_the_gateways_headers(client, caller, someone):
    link = link_for(caller, subject := someone())
    with chromium() as engine, visiting(engine, link, viewport=PHONE) as page:
        page.click("text=Withdraw from training")
        page.click("text=Yes, withdraw")
        page.wait_for_url(link)
        client.settle()
        page.reload()
        with page.expect_download() as saving:
            page.click("text=Save your certificate")
        assert saving.value.path().read_text().strip() == client.latest_request(subject).certificate


def test_one_subjects_link_gets_nothing_of_anothers(client, caller, browser, someone):
    own, erased, other = someone(), someone(), someone()
    path, link = f"certificates/{client.erase(erased).request_id}.json", link_for(caller, own)
    assert browser.get(link_for(caller, erased) + path).status_code == 200
    assert browser.get(link + path).status_code == 404
    secret = link.split("/")[-2]
    assert browser.get(f"{caller.base_url}/v1/report", headers=bearer(secret)).status_code == 401
    for wrong in (secret[:-1], client.pseudonym(other), other):
        url = link.replace(secret, wrong)
        assert (
            browser.get(url).status_code
            == browser.post(f"{url}withdraw", data={"purpose": "training"}).status_code
            == 404
        )
    form = {"purpose": "training", "subject": other, "pseudonym": client.pseudonym(other)}
    assert browser.post(f"{link}withdraw", data=form).status_code == 303
    assert [len(client.access(client.pseudonym(each)).request_ids) for each in (own, other)] == [1, 0]


def test_a_link_ends_with_its_token(caller, browser):
    token = command("token", "create", caller.home, "mailer", "--scope", "links").out.strip()
    assert browser.get(link := link_for(caller, PEOPLE[-1], headers=bearer(token))).status_code == 200
    command("token", "revoke", caller.home, "mailer")
    assert browser.get(link).status_code == 404


def test_who_gets_no_link(caller):
    assert failure(ask_for_link(caller, "nobody")) == (404, "NOT_FOUND", "subject_identities")
    assert failure(ask_for_link(caller, email_of(PEOPLE[-2]), "email")) == (
        400,
        "BAD_INPUT",
        "subject_identities",
    )
    assert failure(ask_for_link(caller, PEOPLE[-1], hours=73)) == (400, "BAD_INPUT", "hours")


def test_the_report_has_the_requests_and_no_get_changes_the_folder(client, caller, browser, someone):
    def files():
        paths = (each for each in client.folder.path.rglob("*") if each.is_file())
        return {
            each: each.read_bytes() for each in paths if {"parties", "gateway"}.isdisjoint(each.parts[-4:])
        }

    results = [caller.carry_out(subject := someone(), kind)["results_url"] for kind in ("access", "erasure")]
    client.settle()
    link, before = link_for(caller, subject), files()
    report, register = caller.get("/v1/report"), caller.get("/v1/register.csv")
    assert subject in report.text and report.headers["Content-Security-Policy"]
    assert subject in register.text and register.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert [each.status_code for each in (browser.get(link), *map(caller.get, results))] == [200] * 3
    assert files() == before and len(before) > len(PEOPLE)


def test_a_link_expires_and_its_page_says_when_it_cannot_be_shown(tmp_path, browser):
    with with_gateway(tmp_path / "run", customers(tmp_path)) as (client, caller):
        short, long = link_for(caller, PEOPLE[0], hours=23), link_for(caller, PEOPLE[0])
        assert browser.get(short).status_code == 200
        client.advance(1)
        assert (browser.get(short).status_code, browser.get(long).status_code) == (404, 200)
        assert "may have expired" in browser.post(f"{short}withdraw", data={"purpose": "training"}).text
        eventually(lambda: len([*(caller.home / "keys").iterdir()]) == 1)
        assert client.requests() == []
        client.fleet.stop("controller")
        assert (reply := browser.get(long)).status_code == 503 and "cannot be shown just now" in reply.text
