"""The live view of `expunge up`, as real processes."""

import http.client
import json
import signal
import socket
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from browsers import look, visiting
from expunge_sim.client import Client
from expunge_sim.report import live
from simulations import COMMAND, expunge, scenario


def answer(url, method="GET", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request(method, parts.path, headers=headers)
    with connection.getresponse() as reply:
        return reply.status, reply.read()


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


@pytest.fixture
def plan(tmp_path):
    (path := tmp_path / "plan.toml").write_text(scenario().toml())
    return path


def test_it_follows_the_run_behind_its_token_and_ends_with_it(browser, plan, tmp_path):
    url = json.loads(expunge("up", plan, "--out", folder := tmp_path / "run", "--json").stdout)["live_view"]
    try:
        root = f"http://127.0.0.1:{urlsplit(url).port}/"
        for refused in (root, f"{root}facts.json", f"{url[:-2]}/", f"{root}{'x' * 32}/facts.json"):
            status, body = answer(refused)
            assert status == 403 and b"forgotten" not in body
        assert answer(url, Host="elsewhere.example:80")[0] == 403
        assert [answer(url + path)[0] for path in ("result.json", "../result.json")] == [404, 404]
        assert answer(url, "POST")[0] == answer(url, "DELETE")[0] == 501
        assert (
            url.split("/")[3]
            not in (folder / "report.html").read_text() + (folder / "result.json").read_text()
        )
        with visiting(browser, url, expected=("Failed to load resource",)) as page:
            assert "Nobody has asked" in page.inner_text("h1")
            page.select_option("#between", "party:a")
            subject, other, *_ = (path.stem for path in (folder / "subjects").iterdir())
            expunge("erase", folder, subject)
            page.wait_for_selector(f".certificate >> text=Subject {subject}")
            assert "1 person was forgotten." in page.inner_text("h1")
            assert page.input_value("#between") == "party:a"

            page.route("**/facts.json?*", lambda route: route.abort())
            page.wait_for_selector("#pulse >> text=No connection")
            page.unroute("**/facts.json?*")
            page.wait_for_selector("#pulse >> text=Live")

            page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
            with Client(folder) as client:
                # This writes no result.json.
                client.erase(other)
                page.wait_for_selector("#pulse >> text=Paused")
                assert "1 person was forgotten." in page.evaluate("getSelection().toString()")
                page.evaluate("getSelection().removeAllRanges()")
                page.wait_for_selector(f".certificate >> text=Subject {other}")
                assert page.inner_text("h1").strip() == "2 people were forgotten."
                assert (
                    page.locator(".register tbody").count()
                    == page.locator(".certificate button").count()
                    == 2
                )

                client.fleet.stop("a", "controller", kill=True)
                page.wait_for_selector("#pulse >> text=2 parties down")
                assert "a is down." in (said := page.inner_text("#answer")) and "as they last stood" in said
                assert "2 people were forgotten." in said and page.locator(".node.down").count() == 2
                look(page, "live-down")
    finally:
        expunge("down", folder)
    assert live.pid(folder) is None and is_closed(url)


def test_it_shows_a_run_under_way_and_does_not_outlive_a_killed_up(browser, plan, tmp_path):
    plan.write_text(scenario(events=[{"do": "erase", "random": 100, "together": False}]).toml())
    folder = tmp_path / "run"
    with subprocess.Popen([COMMAND, "up", plan, "--out", folder], stdout=subprocess.PIPE, text=True) as up:
        try:
            url = next(line.split()[-1] for line in up.stdout if "Watch it live" in line)
            up.send_signal(signal.SIGSTOP)
            with visiting(browser, url) as page:
                assert "The run is still under way." in page.inner_text("#answer")
        finally:
            up.kill()
    deadline = time.monotonic() + 60
    while live.pid(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert live.pid(folder) is None and is_closed(url)
