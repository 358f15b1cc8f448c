"""Who gets what. The routes are taken from the OpenAPI document, so that none is missed."""

import json
import re

import httpx
import pytest

from client_faults import command
from expunge.runtime.server import RateLimit
from expunge_gateway.tokens import Scope
from gateways import RECORD, bearer, failure, request_for

OPEN = {"/openapi.json", *(f"/v{n}/{name}" for n in "12" for name in ("discovery", "certificate.pem"))}
SCOPES = {
    "/v1/models": {"predict"},
    "/v2/requests": {"erasure"},
    "/v1/opengdpr_requests": {"erasure"},
    "/v1/links": {"links"},
    "/v1/report": {"report"},
    "/v1/register.csv": {"report"},
    "/v1/verify": {"erasure", "report"},
    "/v1/auditor.pub": {"erasure", "report"},
    "/v1/log.txt": {"erasure", "report"},
}


def create(caller, name, *scopes):
    options = [word for scope in scopes for word in ("--scope", scope)]
    return command("token", "create", caller.home.parent, name, *options, "--json").json["token"]


def test_a_missing_wrong_or_revoked_token_gets_nothing(caller, someone):
    request = request_for(someone())
    caller.ended(request_id := caller.send_request(request))
    tokens = {scope: create(caller, f"only-{scope}", scope) for scope in Scope}
    revoked = create(caller, "leaver", *Scope)
    assert caller.get("/v1/models", headers=bearer(revoked)).status_code == 200
    command("token", "revoke", caller.home, "leaver")
    body = request | {"records": [RECORD]}
    paths = caller.get("/openapi.json").json()["paths"]
    paths = {path: each for path, each in paths.items() if path not in OPEN and "{link}" not in path}
    with httpx.Client(base_url=caller.base_url, trust_env=False) as anyone:
        for path, method in [(each, verb) for each in paths for verb in paths[each]]:
            (scopes,) = (scopes for start, scopes in SCOPES.items() if path.startswith(start))
            url = re.sub("{.*}", request_id, path.replace("{model}", "model"))
            for headers in ({}, bearer("x"), bearer(revoked), {"Authorization": tokens["erasure"]}):
                reply = anyone.request(method, url, json=body, headers=headers)
                assert failure(reply) == (401, "NOT_AUTHORISED", None), path
                assert reply.headers["WWW-Authenticate"] == "Bearer"
            for scope, token in tokens.items():
                reply = anyone.request(method, url, json=body, headers=bearer(token))
                assert (reply.status_code in (401, 403)) == (scope not in scopes), (method, path, scope)
        asked = request_for(someone(), "access")
        assert anyone.post("/v2/requests", json=asked, headers=bearer(tokens["erasure"])).status_code == 403
        assert anyone.post("/v2/requests", json=asked, headers=bearer(tokens["access"])).status_code == 201
        url = caller.ended(asked["subject_request_id"])["results_url"]
        assert anyone.get(url, headers=bearer(tokens["erasure"])).status_code == 403


def test_only_a_hash_is_kept(caller):
    token = create(caller, "shop", "predict")
    assert caller.get("/v1/models", headers=bearer(token)).status_code == 200
    assert not any(token.encode() in path.read_bytes() for path in caller.home.rglob("*") if path.is_file())
    assert "already" in command("token", "create", caller.home, "shop", "--scope", "links", code=2).err
    assert "no token called" in command("token", "revoke", caller.home, "shops", code=2).err
    assert "has no gateway" in command("token", "list", caller.home / "keys", code=2).err
    listed = command("token", "list", caller.home, "--json").json[-1]
    assert (listed["name"], listed["scopes"], listed["revoked"]) == ("shop", ["predict"], None)


@pytest.mark.parametrize(("content", "status"), [("tokens = [", 503), ("", 401)])
def test_a_damaged_file_of_tokens_admits_nobody(caller, content, status):
    whole = (path := caller.home / "tokens.toml").read_bytes()
    path.write_text(content)
    try:
        assert caller.get("/v1/models").status_code == status
    finally:
        path.write_bytes(whole)
    assert caller.get("/v1/models").status_code == 200


def test_each_token_has_its_own_rate(caller, monkeypatch):
    other = bearer(create(caller, "other", "predict"))
    monkeypatch.setattr(caller.gateway, "call_limit", RateLimit(1e-6))
    assert [caller.get("/v1/models", headers=bearer(guess)).status_code for guess in "xy"] == [401, 429]
    assert caller.get("/v1/models").status_code == 200
    assert (
        failure(reply := caller.predict(RECORD)) == (429, "RATE_LIMITED", None)
        and reply.headers["Retry-After"]
    )
    assert caller.get("/v1/models", headers=other).status_code == 200


def test_a_fault_leaves_neither_its_message_nor_the_path_anywhere(caller, monkeypatch, capfd):
    lines = []
    monkeypatch.setattr(
        caller.gateway.journal, "record", lambda *event, **facts: lines.append((event, facts))
    )
    monkeypatch.setattr(caller.gateway.requests, "get", lambda request_id: {}[request_id])
    assert failure(reply := caller.delete("/v2/requests/CANARY")) == (500, "INTERNAL", None)
    assert "KeyError" in json.dumps(lines)
    assert "CANARY" not in json.dumps([lines, reply.text, capfd.readouterr()])
