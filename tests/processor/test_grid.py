"""What we rely on of Flower: its `Grid` contract, and the internals that our grid touches."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from expunge.errors import ExpungeError, InputError, Reason
from expunge_processor.flower import apps, grid
from expunge_processor.flower import messages as flower_messages


def multiplier(factor, ready=None):
    app = ClientApp()

    @app.train()
    def multiply(message, context):
        assert ready is None or ready.wait(60)
        return Message(
            RecordDict({"n": ConfigRecord({"n": message.content["n"]["n"] * factor})}), reply_to=message
        )

    return partial(grid.answer, app)


def messages(nodes):
    return [Message(RecordDict({"n": ConfigRecord({"n": 7})}), node, "train") for node in nodes]


def test_the_grid_has_flowers_signatures():
    for name in Grid.__abstractmethods__ - {"run"}:
        ours, theirs = (
            inspect.signature(getattr(kind, name)).parameters for kind in (grid.ChannelGrid, Grid)
        )
        assert [(p.name, p.kind, p.default) for p in ours.values()] == [
            (p.name, p.kind, p.default) for p in theirs.values()
        ]


def test_a_server_app_reaches_each_client_app():
    app, seen = ServerApp(), {}

    @app.main()
    def main(on, context):
        replies = on.send_and_receive(messages(on.get_node_ids()))
        seen.update({reply.metadata.src_node_id: reply.content["n"]["n"] for reply in replies})
        assert context.run_id == on.run.run_id

    grid.run(app, [multiplier(2), multiplier(3)])
    assert seen == {2: 14, 3: 21}


def test_a_reply_is_pulled_once_and_only_when_it_is_ready():
    ready = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        on = grid.ChannelGrid([multiplier(2, ready)], pool)
        ids = on.push_messages(messages(on.get_node_ids()))
        assert on.pull_messages(ids) == []
        ready.set()
    assert [reply.metadata.reply_to_message_id for reply in on.pull_messages(ids)] == ids
    assert on.pull_messages(ids) == []


def test_a_sites_refusal_or_nonsense_reaches_the_lead():
    def refuse(data):
        raise ExpungeError(Reason.GRANT_REVOKED, "no")

    for site, reason in ((refuse, Reason.GRANT_REVOKED), (lambda data: b"\xff", Reason.BAD_INPUT)):
        with ThreadPoolExecutor(1) as pool, pytest.raises(ExpungeError) as refusal:
            grid.ChannelGrid([site], pool).send_and_receive(messages([2]))
        assert refusal.value.reason is reason
    with pytest.raises(InputError):
        grid.query(multiplier(2), grid.NODE_KEY, {})


def test_floats_are_added_in_the_order_of_the_sites_whatever_their_node_ids(monkeypatch):
    parts = {9: 1e16, 2: -1e16, 5: 1.0}

    class Shuffled:
        get_node_ids = parts.keys

        def send_and_receive(self, sent):
            for message in reversed(sent):
                sums = flower_messages.record({"sum": np.array([parts[message.metadata.dst_node_id]])})
                yield Message(RecordDict({"arrays": sums}), reply_to=message)

    totals = []
    monkeypatch.setattr(apps, "train", lambda *job: job[-1]({}))
    apps.server_app(apps.Job(None, 1, (), {}), totals.append)(Shuffled(), None)
    assert totals[0]["sum"] == 1.0
