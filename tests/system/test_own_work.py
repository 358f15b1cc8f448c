"""A command waits for its own work only. No time is asserted: the other work never ends by itself."""

import threading
from contextlib import contextmanager

import pytest

from client_faults import command
from expunge import limits
from expunge.errors import ExpungeError
from expunge.v1 import Awaited
from expunge_operator.plan import ModelPlan
from mishaps import eventually
from simulations import result_in, started

NAMES = [{"name": "a"}, {"name": "b"}]
GRANTS = [{"to": name, "purposes": [name]} for name in "ab"]


def plan(name, purpose):
    return ModelPlan(name=name, purpose=purpose, holder=purpose, sites=(purpose,))


@pytest.fixture
def stage(tmp_path):
    """Two purposes, each with its own subjects, processor and model. `stage.of` has the subjects."""
    settings = {"purposes": NAMES, "grants": GRANTS, "models": [], "recheck_seconds": 3600}
    with started(tmp_path, processors="ab", data={"limit": 40}, **settings) as stage:
        client, sites = stage.client, stage.client.population.sites
        stage.of = {name: [subject for subject, site in sites.items() if site == name] for name in "ab"}
        for grant in client.folder.scenario.all_grants():
            client.enrol(stage.of[grant.to], grant.purposes)
            client.grant(grant)
            client.create_model(plan(grant.to, grant.to))
        client.settle()
        yield stage


@contextmanager
def stalled(client, party):
    """The party takes calls and answers none. Yields an event that is set once one has arrived."""
    server, arrived, free = client.fleet.servers[party], threading.Event(), threading.Event()

    def dispatch(*arguments, answer=server.dispatch):
        arrived.set()
        free.wait()
        return answer(*arguments)

    server.dispatch = dispatch
    try:
        yield arrived
    finally:
        free.set()
        del server.dispatch


@pytest.mark.parametrize("other", ["erasure", "training"])
def test_own_work_ends_while_another_processor_does_not_answer(stage, other):
    client, (first, second, *_) = stage.client, stage.of["a"]
    with stalled(client, "b") as arrived:
        if other == "erasure":
            client.request_erasure(stage.of["b"][0])
        else:
            client.create_model(plan("slow", "b"))
        assert arrived.wait(60)
        assert client.erase(first).state == "erased"
        assert not client.access(client.pseudonym(first)).recipients[0].pending
        client.create_model(plan("new", "a"))
        client.wait_for(models=["new"])
        assert (client.model("new").state, client.model("new").subjects) == ("serving", 19)
        made = client.request_erasure(second).request_id
        client.wait_for(request_ids=[made] * (limits.AWAITED + 1))
        assert client.request(made).state == "erased"
        client.wait_for()


def test_only_own_trouble_counts_as_blocked_and_bad_names_are_refused(stage):
    client = stage.client

    def progress(**named):
        return eventually(
            lambda: (found := client.ask(lambda s: s.Settle, Awaited(**named))).settled and found
        )

    client.fleet.stop("b")
    blocked = client.request_erasure(stage.of["b"][0]).request_id
    # Without records it must wait for its deadline, which no party's return would change.
    lacking = client.request_erasure(stage.of["a"][0], by_controller=True).request_id
    client.delete_records()
    assert progress(only=True, request_ids=[blocked]).blocked and progress(only=True, models=["b"]).blocked
    assert "b at b waits" in client.request(blocked).reason
    assert not progress(only=True, request_ids=[lacking], models=["a", "unknown"]).blocked
    assert progress().blocked

    too_many = {"models": ["a"] * (limits.AWAITED + 1)}
    for named in ({"pseudonyms": ["Ada"]}, {"request_ids": [""]}, {"models": [""]}, too_many):
        with pytest.raises(ExpungeError) as refusal:
            client.ask(lambda s: s.Settle, Awaited(only=True, **named))
        assert refusal.value.reason.name == ("TOO_LARGE" if named is too_many else "BAD_INPUT")


def test_commands_ask_nothing_of_a_processor_that_does_not_answer(stage, monkeypatch):
    client, run, (first, second, *_) = stage.client, stage.client.folder.path, stage.of["a"]
    client.folder.write_note("held-out", stage.of["b"][:10])
    monkeypatch.setattr("expunge_cli.session.ANSWER_SECONDS", 0)
    with stalled(client, "b") as arrived, client.fleet.servers["b"]._health._lock:
        command("erase", run, first)
        assert [model["accuracy_after"] is None for model in result_in(run)["models"]] == [False, True]
        command("restrict", run, second)
        command("retire", run, "a")
        assert not arrived.is_set()
    assert [model["state"] for model in result_in(run)["models"]] == ["retired", "serving"]
