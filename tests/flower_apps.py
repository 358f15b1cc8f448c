"""Users' Flower apps and networks as files, and Flower's own run of them, which is the oracle."""

import importlib
import itertools
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from expunge.aggregation.totals import plain_total
from expunge.models import imports
from expunge.models.catalogue import kind_named
from expunge.models.estimators.sampling import sample
from expunge.models.kind import Rows
from expunge.models.local_training import Place
from expunge.models.seeds import SEED, seed_number
from expunge.models.training import train

APP = """
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

from expunge.flower import load_records


class Net(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(features, 6, bias=False), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, classes)
        )

    def forward(self, x):
        return self.layers(x.float())


app = ClientApp()


@app.train()
def train(msg, context):
    records = load_records()
    net = Net(records.features.shape[1], len(records.classes))
    net.load_state_dict(msg.content["arrays"].to_torch_state_dict())
    start = [each.detach().clone() for each in net.parameters()]
    optimiser = torch.optim.SGD(net.parameters(), lr=msg.content["config"]["lr"])
    for _ in range(context.run_config["local-epochs"]):
        for batch in torch.randperm(len(records)).chunk(2):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(net(records.features[batch]), records.labels[batch])
            apart = sum((each - first).square().sum() for each, first in zip(net.parameters(), start))
            (loss + msg.content["config"].get("proximal-mu", 0) / 2 * apart).backward()
            optimiser.step()
    state, metrics = net.state_dict(), {"num-examples": len(records), "train_loss": loss.item()}
    # CHANGE
    return Message(RecordDict({"arrays": ArrayRecord(state), "metrics": MetricRecord(metrics)}), reply_to=msg)
"""
SETTINGS = {"lr": 0.2, "local-epochs": 2}
GIVEN = {SEED: np.arange(32.0)}

_numbers = itertools.count()


def module_with(folder, source=APP, change=""):
    """The name of a new module in the folder. `change` is code that `APP` runs before it replies."""
    name = f"users_code_{next(_numbers)}"
    text = textwrap.dedent(source).replace("    # CHANGE", textwrap.indent(textwrap.dedent(change), "    "))
    (folder / f"{name}.py").write_text(text)
    return name


def kind_of(folder, name="app", source=APP, change="", **settings):
    """The kind for something in a new module."""
    imports.allow([path := f"{module_with(folder, source, change)}:{name}"], [folder])
    return kind_named(path, (SETTINGS if name == "app" else {}) | settings)


def three_sites(sizes=(40, 24, 12), classes=3):
    """Rows of five features, in which the class can be learnt."""
    rng, sites = np.random.default_rng(0), []
    for size in sizes:
        features = np.column_stack([rng.integers(0, 1025, (size, 5)) / 1024, np.ones(size)])
        sites.append(Rows(features, features[:, :classes].argmax(axis=1).astype(str)))
    return sites


def federated(kind, sites, given=GIVEN):
    """The state that the kind trains over these sites' rows."""
    classes = kind.classes_of(label for rows in sites for label in rows.labels.tolist())
    with ExitStack() as stack:
        places = [Place(f"site-{number}", number, len(sites)) for number in range(len(sites))]
        local = [
            stack.enter_context(closing(kind.local_training(r, classes, p)))
            for r, p in zip(sites, places, strict=True)
        ]
        width = sites[0].features.shape[1]
        return train(
            kind, width, classes, given, lambda sent: plain_total(kind, (e.answer(sent) for e in local))
        )


def by_flower(module, strategy, sites, classes, config, rounds, seed, make_net, shape=(-1,)):
    """The network after `strategy.start` has run the module's app over these sites, in this process."""
    import torch
    from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict

    from expunge.flower.records import Records, Supply
    from expunge_processor.flower import grid

    app = (sys.modules.get(module) or importlib.import_module(module)).app

    def site(rows, data):
        rows = sample(rows, seed, 0.1, by_class=True)
        features = torch.tensor(rows.features[:, :-1], dtype=torch.float32).unflatten(1, shape)
        Supply.records = Records(
            features, torch.tensor([classes.index(each) for each in rows.labels]), classes
        )

        def seeded(message, _):
            torch.manual_seed(seed_number(seed, f"round {message.content['config']['server-round']}"))
            return app(message, Context(1, 2, {}, RecordDict(), config))

        try:
            return grid.answer(seeded, data)
        finally:
            Supply.records = None

    torch.manual_seed(seed_number(seed, "start"))
    net, strategy.fraction_evaluate = make_net(), 0.0
    with ThreadPoolExecutor(1) as one_at_a_time:
        nodes = grid.ChannelGrid([partial(site, rows) for rows in sites], one_at_a_time)
        result = strategy.start(
            nodes, ArrayRecord(net.state_dict()), rounds, train_config=ConfigRecord(config)
        )
    net.load_state_dict(result.arrays.to_torch_state_dict())
    return net.eval()


def scores_by(net, features, shape=(-1,)):
    """The network's own float32 scores for rows of φ."""
    import torch

    with torch.no_grad():
        return net(torch.tensor(features[:, :-1], dtype=torch.float32).unflatten(1, shape)).numpy()
