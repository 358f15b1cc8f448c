"""What masking adds to the time of training, and the memory that it takes over many sites."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from expunge.data.tables import read_table
from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import ModelState
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim.bench.peers.workloads import simulation
from expunge_sim.bench.speed.fashion import FILTERS
from expunge_sim.bench.speed.measurement import Measurement, by_turns
from expunge_sim.bench.speed.memory import largest_service
from expunge_sim.client import Client
from expunge_sim.report.run_log import RunLog

MOST_ADDED = 0.3


def masking_figures(
    folder: Path, *, many: int = 20, repeats: int = 3, limit: int | None = None
) -> Iterator[Measurement]:
    """On Fashion-MNIST with 1,600 random convolutional features, or on `limit` of its pictures."""
    table = read_table(folder / "train-images-idx3-ubyte.gz", label="label")
    data = {"filters": FILTERS, "limit": limit}
    with simulation(table, data, models=[], keep_records=True) as session:
        actions.set_up(session)
        # The first training is slower.
        _train(session.client, masked=True)
        ours, plain = by_turns(
            [partial(_train, session.client, masked=each) for each in (True, False)], repeats
        )
    yield Measurement("Masked training, three sites", ours, "s", "unmasked", plain, 1 / (1 + MOST_ADDED))
    sites = [{"name": f"site-{number}"} for number in range(many)]
    with simulation(table, data, models=[], keep_records=True, processors=sites) as session:
        actions.set_up(session)
        yield Measurement(f"Masked training, {many} sites", _train(session.client, masked=True), "s")
        yield largest_service(session.client, f"Largest service, {many} sites")


def _train(client: Client, *, masked: bool) -> float:
    """The seconds that the sites take to be prepared, and the lead to train. The model is then retired."""
    name, before = f"model {len(client.register().models)}", _training_seconds(client)
    client.create_model(ModelPlan(name=name, masked=masked))
    client.settle()
    if (model := client.model(name)).state != ModelState.SERVING:
        raise ExpungeError(Reason.WRONG_STATE, f"a model is {model.state}: {model.reason}")
    client.change_model(name, "retire")
    client.settle()
    return _training_seconds(client) - before


def _training_seconds(client: Client) -> float:
    calls = RunLog(client.folder.path).of("call")
    return float(sum(call["seconds"] for call in calls if call["method"] in ("Prepare", "Train")))
