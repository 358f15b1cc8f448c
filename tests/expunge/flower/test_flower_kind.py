"""A user's ClientApp or nn.Module as a kind, against Flower's own run and with every usual mistake."""

import os
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from flwr.serverapp import strategy as strategies

from expunge.errors import ExpungeError, InputError
from expunge.flower import processes
from expunge.models import imports
from expunge.models.capabilities import round_checks
from expunge.models.kind import Rows
from expunge.models.local_training import ALONE
from expunge.models.rounds import Objection, Terms, public
from expunge.models.seeds import SEED
from expunge.models.training import fit
from flower_apps import APP, GIVEN, SETTINGS, by_flower, federated, kind_of, scores_by, three_sites
from mishaps import eventually

SITES, CLASSES = three_sites(), ("0", "1", "2")
QUERIES = three_sites([50])[0].features


def scores_of(kind, state, features=QUERIES):
    return kind.scores(kind.frozen(state), kind.weights(state), features)


def failure(kind, sites=SITES[:1]):
    with pytest.raises(InputError) as raised:
        federated(kind, sites)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedAvg", {}),
        ("FedProx", {"proximal_mu": 0.5}),
        ("FedAvgM", {"server_momentum": 0.5, "server_learning_rate": 0.7}),
        ("FedAdam", {"eta": 0.05}),
        ("FedYogi", {}),
        ("FedAdagrad", {}),
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.4}),
        ("MultiKrum", {"num_nodes_to_select": 2}),
        ("Bulyan", {}),
    ],
)
def test_each_strategy_gives_the_network_that_flower_itself_does(tmp_path, name, options):
    kind = kind_of(tmp_path, strategy=name, **{f"strategy__{key}": value for key, value in options.items()})
    sites = SITES if kind.shows_each_site else SITES[::2]
    state, module = federated(kind, sites), kind.name.partition(":")[0]
    strategy, make_net = getattr(strategies, name)(**options), lambda: sys.modules[module].Net(5, 3)
    net = by_flower(module, strategy, sites, CLASSES, dict(SETTINGS), 3, GIVEN[SEED], make_net)
    np.testing.assert_allclose(scores_of(kind, state), scores_by(net, QUERIES), atol=1e-4)
    assert np.abs(state.arrays["theta"] - kind.start(6, CLASSES, GIVEN)["theta"]).max() > 0.01


def test_the_model_follows_from_the_seed_and_from_who_is_at_which_site_and_from_nothing_else(tmp_path):
    kind = kind_of(
        tmp_path,
        change="import random, numpy; state['layers.3.bias'] += random.random() * numpy.random.rand()",
    )
    theta = federated(kind, SITES[:2]).arrays["theta"]
    backwards = [rows.take(np.arange(len(rows.labels))[::-1]) for rows in SITES[1::-1]]
    nobody = SITES[0].take(np.zeros(0, np.int64))
    assert federated(kind, [*backwards, nobody]).arrays["theta"].tobytes() == theta.tobytes()
    assert not np.allclose(federated(kind, SITES[:2], {SEED: np.ones(32)}).arrays["theta"], theta, atol=0.01)
    assert not np.allclose(fit(kind, Rows.stack(SITES[:2]), GIVEN).arrays["theta"], theta, atol=0.01)


def test_an_app_keeps_its_context_between_rounds_and_no_cache_between_trainings(tmp_path):
    caching = """
    import os
    seen = context.state.setdefault("seen", MetricRecord({"rounds": 0}))
    seen["rounds"] += 1
    assert seen["rounds"] == msg.content["config"]["server-round"]
    assert os.path.exists("cache") == hasattr(app, "cache") == (seen["rounds"] > 1)
    app.cache = open("cache", "w")
    """
    kind = kind_of(tmp_path, change=caching)
    assert np.array_equal(*(fit(kind, SITES[0], GIVEN).arrays["theta"] for _ in range(2)))


def test_a_numpy_client_trains_as_the_same_train_function_does(tmp_path):
    legacy = """
    from flwr.app import Context
    from flwr.client import NumPyClient
    from types import SimpleNamespace

    class Client(NumPyClient):
        def __init__(self, context):
            self.own = context

        def fit(self, parameters, config):
            with torch.random.fork_rng():
                names = Net(5, 3).state_dict()
            arrays = ArrayRecord({name: torch.tensor(each) for name, each in zip(names, parameters)})
            sent = Message(RecordDict({"arrays": arrays}), 2, "train")
            sent.content["config"] = MetricRecord({"lr": config["lr"]})
            reply = train(sent, self.own).content
            return reply["arrays"].to_numpy_ndarrays(), reply["metrics"]["num-examples"], {}

    def client_fn(context: Context):
        return Client(context).to_client()

    app = ClientApp(client_fn=client_fn)
    """
    kinds = kind_of(tmp_path), kind_of(tmp_path, source=APP + legacy.replace("\n    ", "\n"))
    assert np.array_equal(*(federated(kind, SITES[:2]).arrays["theta"] for kind in kinds))


NETS = """
import torch
from torch import nn

class Lazy(nn.Sequential):
    def __init__(self, hidden=4):
        super().__init__(nn.LazyLinear(hidden), nn.LazyBatchNorm1d(), nn.ReLU(), nn.Linear(hidden, 10))

class OneLogit(nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs, 1)

    def forward(self, x):
        return super().forward(x).squeeze(1)

class Recurrent(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.gru, self.out = nn.GRU(1, 12, batch_first=True), nn.Linear(12, num_classes)

    def forward(self, x):
        return self.out(self.gru(x[:, :, None], torch.zeros(1, len(x), 12))[0][:, 1])

class Quantity(nn.Linear):
    regresses = True

    def __init__(self, features, outputs):
        super().__init__(features, outputs)

def made():
    return nn.Linear(5, 2)
"""


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Lazy", {"net__hidden": 16}),
        ("OneLogit", {"strategy": "FedProx", "strategy__proximal_mu": 0.01}),
        ("Recurrent", {"strategy": "Krum"}),
        ("made", {"strategy": "QFedAvg", "strategy__client_learning_rate": 1}),
    ],
)
def test_a_plain_module_learns(tmp_path, name, settings):
    kind = kind_of(tmp_path, name, NETS, learning_rate=0.05, epochs=2, **settings)
    *sites, test = three_sites([200, 129, 300], classes=2)
    scores = scores_of(kind, state := federated(kind, sites), test.features)
    assert kind.quality(state.classes, scores, test.labels) > 0.8
    np.testing.assert_allclose(scores_of(kind, state, test.features[-1:]), scores[-1:], atol=1e-12)


def test_a_regression_learns_labels_of_any_size(tmp_path):
    kind = kind_of(tmp_path, "Quantity", NETS, learning_rate=0.1, epochs=3)
    *sites, test = (
        Rows(rows.features, (3e9 + 1e8 * rows.features[:, 0]).astype(str))
        for rows in three_sites([200, 129, 99])
    )
    state = federated(kind, sites)
    assert kind.quality(state.classes, scores_of(kind, state, test.features), test.labels) > 0.95


def test_a_site_takes_only_the_strategys_own_step_for_the_next_round(tmp_path):
    kind = kind_of(tmp_path, strategy="FedAdam")
    checks, sent = round_checks(kind, Terms(6, CLASSES, GIVEN)), kind.start(6, CLASSES, GIVEN)
    with pytest.raises(Objection, match="not the start"):
        checks.begin(sent | {"theta": np.zeros_like(sent["theta"])})
    checks.begin(sent)
    for _ in range(2):
        following = kind.advance(CLASSES, sent, total := kind.summarise(SITES[0], CLASSES, public(sent)))
        with pytest.raises(Objection, match="not the step"):
            checks.confirm(public(sent), public(following) | {"theta": following["theta"] * 1.0001}, total)
        checks.confirm(public(sent), public(following), total)
        sent = following


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("raise ValueError(records.features.tolist())", r"raised ValueError at line \d+ of users_code"),
        ("msg.content['config']['momentum']", r"raised KeyError .*\['momentum'\]"),
        ("raise SystemExit(records.features.tolist())", "raised SystemExit"),
        ("import os; os._exit(1)", "has crashed"),
        ("return None", "must return a Message"),
        ("state['layers.3.bias'] = records.features", r"lacks layers.3.bias with the shape \(3,\)"),
        ("state['more'] = records.features", "not in the state_dict"),
        ("state['layers.3.bias'] /= 0", "NaN or huge"),
        ("del metrics['num-examples']", "'num-examples' is a number"),
        ("metrics['num-examples'] = 0", "no examples at any site"),
    ],
)
def test_an_apps_fault_is_named_and_no_record_is(tmp_path, capfd, change, cause):
    kind = kind_of(tmp_path, change=f"print(records.features.tolist(), flush=True)\n{change}")
    with pytest.raises(InputError, match=cause) as raised:
        federated(kind, SITES[:1])
    said = str(raised.value) + "".join(capfd.readouterr())
    assert not any(f"{value:.6f}"[:6] in said for value in SITES[0].features[:, :-1].ravel())


def test_an_app_that_reads_data_of_its_own_is_refused(tmp_path):
    own = "__import__('expunge.flower').flower.Records(torch.rand(8, 5), torch.arange(8) % 3, 'abc')"
    kind = kind_of(tmp_path, source=APP.replace("= load_records()", f"= {own}"))
    assert "has not called expunge.flower.load_records()" in failure(kind)


def test_an_app_that_hangs_is_stopped_and_the_line_is_named(tmp_path):
    download = """
    import socket
    ours, silent = socket.socketpair()
    while True:
        try:
            ours.recv(1)
        except Exception:
            pass
    """
    with (
        closing(
            kind_of(tmp_path, change=download, time_limit=3).local_training(SITES[0], CLASSES, ALONE)
        ) as site,
        pytest.raises(InputError, match=r"time_limit of 3 seconds.*`ours.recv\(1\)`"),
    ):
        site.answer(kind_of(tmp_path).start(6, CLASSES, GIVEN))


def test_an_app_that_cannot_be_interrupted_is_killed_with_its_children_and_its_files(tmp_path, monkeypatch):
    stubborn = f"""
    import os, signal, subprocess, time
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"])
    torch.save(records.features, "copy")
    with open({str(note := tmp_path / "note")!r}, "w") as file:
        print(os.getpid(), child.pid, os.getcwd(), file=file)
    time.sleep(600)
    """
    monkeypatch.setattr(processes, "GRACE_SECONDS", 1)
    with (
        closing(
            kind_of(tmp_path, change=stubborn, time_limit=3).local_training(SITES[0], CLASSES, ALONE)
        ) as site,
        pytest.raises(InputError, match="has not finished within its time_limit"),
    ):
        site.answer(kind_of(tmp_path).start(6, CLASSES, GIVEN))
    *pids, folder = note.read_text().split()
    eventually(lambda: not any(map(is_running, pids)) and not Path(folder).exists())
    assert is_running(os.getpid())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "nn.Linear(6, classes)",
            "nn.Linear(6, 2)",
            r"shape \(2,\) for a record, and must return a score for each of 3",
        ),
        ("nn.Linear(features, 6,", "nn.Linear(9, 6,", "raised RuntimeError at line .*cannot be multiplied"),
        ("x.float()", "nn.functional.dropout(x)", "random or depend on its batch"),
        ("super().__init__()", "super().__init__(); torch.seed()", "does not train repeatably"),
        ("features, classes):", "features, depth, classes):", "such as net__depth"),
        ("Net", "Model", "under the name Net"),
    ],
)
def test_a_network_that_cannot_serve_is_refused_before_any_record_is_used(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        kind_of(tmp_path, source=APP.replace(old, new)).start(6, CLASSES, GIVEN)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("app", {"strategy": "FedXgbBagging"}, "strategy must be 'FedAvg'"),
        ("app", {"strategy__eta": 1}, "FedAvg has no setting 'eta'"),
        ("app", {"strategy__fraction_train": 0.5}, "every site trains in every round"),
        ("app", {"strategy": "FedTrimmedAvg", "strategy__beta": 0.7}, "must be in the range"),
        ("app", {"input_shape": "1,2,2"}, "a record has 5 features"),
        ("app", {"sizes": "(1, 2)"}, "must be a number, text"),
        ("Net", {"epoch": 2}, "did you mean epochs"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, name, settings, cause):
    with pytest.raises(InputError, match=cause):
        kind_of(tmp_path, name, **settings).start(6, CLASSES, GIVEN)


def test_code_that_has_gone_missing_is_waited_for_and_blames_nobody(tmp_path):
    kind = kind_of(tmp_path)
    module = tmp_path / f"{kind.name.partition(':')[0]}.py"
    module.rename(away := tmp_path / "away")
    with pytest.raises(ExpungeError, match="ModuleNotFoundError") as raised:
        kind.start(6, CLASSES, GIVEN)
    assert raised.value.transient
    away.rename(module)
    assert kind.start(6, CLASSES, GIVEN)["theta"].any()


def test_a_module_that_hangs_as_it_is_imported_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "IMPORT_SECONDS", 0.1)
    monkeypatch.setattr(imports, "download", download := threading.Event(), raising=False)
    with pytest.raises(InputError, match="waiting for a download"):
        kind_of(tmp_path, source="from expunge.models.imports import download; download.wait()")
    download.set()
