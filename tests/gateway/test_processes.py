"""The gateway of `expunge up`, as a real process."""

import json
import os
import signal

from client_faults import command
from expunge_sim.client import Client
from gateways import PEOPLE, RECORD, Caller, Receiver, configure, customers, request_for
from guides import follow
from mishaps import eventually
from simulations import expunge, result_in


def test_the_guide_leads_from_a_table_to_a_verified_certificate(tmp_path):
    follow("gateway.md", tmp_path)
    assert [(each["subject"], each["state"]) for each in result_in(tmp_path / "run")["requests"]] == [
        ("c17", "erased")
    ]


def test_a_killed_gateway_loses_no_request_and_still_calls_back(tmp_path):
    (plan := tmp_path / "plan.toml").write_text(customers(tmp_path).toml())
    gateway = json.loads(expunge("up", plan, "--out", run := tmp_path / "run", "--json").stdout)["gateway"]
    home = run / "gateway"

    def state():
        return command("status", run, "--json").json["gateway"]

    try:
        assert state() == gateway and gateway["running"] and gateway["token_file"] == str(home / "token")
        # Nobody has called it, so it has loaded nothing.
        assert not (home / "journal.jsonl").exists()
        configure(home, pending_seconds=0)
        with (
            Caller(gateway["url"], (home / "token").read_text()) as caller,
            Receiver() as receiver,
            Client(run) as client,
        ):
            receiver.answer = 503
            asked = [request_for(subject, status_callback_urls=[receiver.url]) for subject in PEOPLE[:3]]
            # One is done and its callbacks are refused, one is with the controller, and one has only arrived.
            done = caller.ended(caller.send_request(asked[0]))["subject_request_id"]
            os.kill(holder := client.fleet.pid("a"), signal.SIGSTOP)
            caller.send_request(asked[1])
            eventually(lambda: len(client.requests()) == 2)
            with client.folder.subjects.locked():
                assert caller.status(caller.send_request(asked[2]))["request_status"] == "pending"
                os.kill(gateway["pid"], signal.SIGKILL)
            os.kill(holder, signal.SIGCONT)
            eventually(lambda: not state()["running"])
            assert receiver.statuses(done) == []

            receiver.answer = 202
            expunge("start", run, "gateway")
            for each in asked:
                eventually(
                    lambda each=each: receiver.statuses(each["subject_request_id"])[-1:] == ["completed"]
                )
            assert [each.state for each in client.requests()] == ["erased"] * 3
            assert not any(client.folder.kit(subject).filled for subject in PEOPLE[:3])
            assert caller.predict(RECORD).status_code == 200
        assert "already serving" in command("serve", "gateway", "--config", gateway["config"], code=2).err
        assert command("down", run, "gateway").out == "Stopped gateway.\n" and not state()["running"]
        expunge("start", run)
        assert state()["running"]
    finally:
        command("down", run)
    assert not state()["running"] and (home / "stderr.log").read_text() == ""
