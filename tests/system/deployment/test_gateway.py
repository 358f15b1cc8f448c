"""A deployed gateway: over TLS, with its own keys, on a folder without kits, and without the simulator."""

import hashlib
import ipaddress
import os
import ssl
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from cryptography import x509

from client_faults import command
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller as Owner
from expunge.vocabulary import Role
from expunge_gateway.tokens import Scope
from expunge_sim.fleets.launch import build
from gateways import PEOPLE, RECORD, Caller, configure, customers, email_of, failure, request_for, said
from mishaps import eventually
from simulations import COMMAND


def test_from_keys_to_a_certificate(hosts, free_address, tmp_path):
    plan = customers(hosts.host("desk"), processors=["north", "south"])
    hosts.scenario.write_text(plan.toml())
    hosts.lay_out(lambda name: ("--address", free_address()))
    desk, web, address = hosts.folder("desk"), hosts.folder("web"), free_address()
    assert "takes --operator" in command("keys", "create", "gateway", "web", "--out", web, code=2).err
    hosts.create("web", "gateway", "--operator", desk, "--listen", address)
    serve = ["serve", "gateway", "--config", web / "gateway.toml"]
    assert "no certificate yet" in command(*serve, code=2).err
    hosts.certify("web")
    hosts.install("web")
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    Authority.create().issue(Owner(Role.PROCESSOR, "web"), web / "public", also=[loopback])
    configure(web, tls_certificate="public/tls.pem", tls_key="public/tls.key", pending_seconds=0)
    token = command("token", "create", web, "tool", *(f"--scope={scope}" for scope in Scope)).out.strip()
    (shadow := tmp_path / "shadow/expunge_sim").mkdir(parents=True)
    (shadow / "__init__.py").write_text("raise SystemExit('the simulator was imported')")

    with ExitStack() as stack:
        for name, role in hosts.parties:
            (server := build(Role(role), hosts.folder(name) / "party.toml")).start()
            stack.callback(server.party.close)
            stack.callback(server.stop)
        command("set-up", desk)
        environment = os.environ | {"PYTHONPATH": str(shadow.parent)}
        process = stack.enter_context(
            subprocess.Popen([COMMAND, *serve], stderr=subprocess.PIPE, text=True, env=environment)
        )
        stack.callback(process.terminate)
        assert f"is serving at https://{address}" in process.stderr.readline()
        trust = ssl.create_default_context(cafile=web / "public/ca.pem")
        caller = stack.enter_context(Caller(f"https://{address}", token, verify=trust))
        assert caller.predict(RECORD).json()["checked"] == "scores"
        assert caller.get("/v2/certificate.pem").content == (web / "public/tls.pem").read_bytes()
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://{address}/v2/discovery", trust_env=False)

        exported = caller.carry_out(PEOPLE[0], "portability")["results_url"]
        assert caller.get(exported).json()["source"] == "escrow"
        link = caller.post("/v1/links", json=request_for(PEOPLE[0])).json()["url"]

        request = request_for(email_of(PEOPLE[0]), identity_type="email")
        done = caller.ended(caller.send_request(request))
        assert caller.post("/v1/verify", content=caller.get(done["results_url"]).content).json()["valid"]
        assert "no longer knows" in command("access", desk, PEOPLE[0]).out
        assert caller.ended(caller.send_request(request)) == done
        assert caller.get(exported).json()["records"] == []
        assert 'href="certificates/' in caller.get(link).text
        assert len(caller.get("/v1/register.csv").text.splitlines()) == 2
        assert said(caller.carry_out(PEOPLE[0]))["reason"] == "already_erased"
        # Their customer id, with an address that is now only another's, leads to nothing of that one's.
        both = request_for(PEOPLE[0], "access")
        both["subject_identities"] += request_for(email_of(PEOPLE[2]), "access", "email")[
            "subject_identities"
        ]
        assert said(caller.ended(caller.send_request(both)))["reason"] == "several_subjects"
        hashed = request_for(hashlib.sha256(PEOPLE[2].encode()).hexdigest(), "access")
        hashed["subject_identities"][0]["identity_format"] = "sha256"
        assert caller.ended(caller.send_request(hashed))["results_count"] == 1
        assert '"caller": "web"' in (hosts.folder("controller") / "journal.jsonl").read_text()
        files = (path for home in (desk, web) for path in home.rglob("*") if path.is_file())
        assert [path for path in files if b"canary" in path.read_bytes().lower()] == []

        # Its keys end, and the operator's do not.
        hosts.run("ca", "revoke", hosts.ca, "web")
        hosts.publish(*hosts.names)
        eventually(lambda: caller.predict(RECORD).status_code != 200)
        eventually(lambda: caller.get(done["results_url"]).status_code != 200)
        assert failure(caller.get(done["results_url"]))[0] == 503
        command("erase", desk, PEOPLE[1])
        hosts.run("keys", "rotate", web)
        hosts.certify("web", command="rotate")
        hosts.install("web")
        eventually(lambda: caller.predict(RECORD).status_code == 200)
        caller.close()
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
