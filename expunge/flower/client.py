"""One site's `ClientApp`, round by round. The process serves one training, so the app keeps its context."""

import math
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from expunge.arrays import Arrays, Floats
from expunge.flower import nets, strategies
from expunge.flower.identity import FIRST_SITE_NODE, RUN_ID
from expunge.flower.jobs import Job, Refusal
from expunge.flower.records import Records, Supply

# A site's records are the only partition that it has.
NODE_CONFIG = {"partition-id": 0, "num-partitions": 1}
# Weights times the number of examples must stay below this, or the sites' total could overflow.
LARGEST = 2.0**55


@dataclass
class Training:
    """What this process trains, once it holds a site's records."""

    job: Job
    context: Context


_trainings: list[Training] = []


def current_job() -> Job:
    """The job whose app is running."""
    return _trainings[0].job


def hold(job: Job, arrays: Arrays, *, classes: list[str]) -> Arrays:
    """Take the site's `features` and `labels`, for `load_records`."""
    torch.set_num_threads(1)
    # An operation with no repeatable form may still give the same bits, and the seal finds out.
    torch.use_deterministic_algorithms(True, warn_only=True)
    features = torch.tensor(arrays["features"], dtype=torch.float32).reshape(-1, *job.input_shape)
    labels = torch.tensor(arrays["labels"], dtype=torch.float32 if job.regresses else torch.int64)
    Supply.records = Records(features, labels, classes)
    _trainings.append(
        Training(job, Context(RUN_ID, FIRST_SITE_NODE, {**NODE_CONFIG}, RecordDict(), job.config))
    )
    return {}


def train(job: Job, arrays: Arrays, *, number: int, seed: int) -> Arrays:
    """Run the app on one round's `theta`. Returns its new `theta`, its `weight`, and any `loss` wanted."""
    app, strategy, state = resolve_name(job.app), strategies.make(job), nets.as_state(job, arrays["theta"])
    sent = strategies.instruction(strategy, number, ArrayRecord(state), ConfigRecord(job.config))
    weight_key = strategy.weighted_by_key
    if _wraps_a_client(app):
        given, config = ArrayRecord([t.numpy() for t in state.values()]), sent.content.config_records
        sent.content = RecordDict({"fitins.parameters": given, "fitins.config": next(iter(config.values()))})
        weight_key = "num_examples"
    nets.seed_everything(seed)
    reply = app(sent, _trainings[0].context)
    if not Supply.taken:
        raise Refusal(
            "it has not called expunge.flower.load_records(). Data from anywhere else would still hold the "
            "people who are erased"
        )
    if not isinstance(reply, Message) or reply.has_error():
        raise Refusal("its train function must return a Message with content, and no error")
    weight, loss = (
        _metric(reply, weight_key),
        _metric(reply, key) if (key := strategies.loss_key(strategy)) else 0,
    )
    theta = _weights(job, reply, {name: tuple(tensor.shape) for name, tensor in state.items()})
    if not np.abs(theta).max() * max(weight, 1) < LARGEST:
        raise Refusal(f"its weights are NaN or huge after round {number}; lower its learning rate")
    return {"theta": theta, "weight": np.asarray(weight), "loss": np.asarray(loss)}


def _wraps_a_client(app: ClientApp) -> bool:
    """Whether it was made from a `client_fn`, and so takes no train function."""
    try:
        app.train()
    except ValueError:
        return True
    return False


def _metric(reply: Message, key: str) -> float:
    for metrics in reply.content.metric_records.values():
        if isinstance(value := metrics.get(key), int | float) and 0 <= value < math.inf:
            return float(value)
    raise Refusal(f"its reply needs a MetricRecord in which {key!r} is a number, and not negative")


def _weights(job: Job, reply: Message, shapes: dict[str, tuple[int, ...]]) -> Floats:
    """The reply's arrays as one vector. They are named as in the state_dict, or numbered in its order."""
    if len(records := list(reply.content.array_records.values())) != 1:
        raise Refusal("its reply must have exactly one ArrayRecord")
    numbered = [str(place) for place in range(len(shapes))]
    keys, parts = numbered if list(records[0]) == numbered else list(shapes), []
    for key, (name, shape) in zip(keys, shapes.items(), strict=True):
        if key not in records[0] or (part := records[0][key].numpy()).shape != shape:
            raise Refusal(f"its reply lacks {name} with the shape {shape}, which {job.net} has")
        parts.append(part.astype(np.float64).ravel())
    if len(records[0]) != len(parts):
        raise Refusal(f"its reply has arrays that are not in the state_dict of {job.net}")
    return np.concatenate(parts)
