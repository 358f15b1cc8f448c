"""Flower's own strategies, taken one round at a time, so that any party can take or check a step."""

import inspect
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as built_in

from expunge.arrays import Arrays, Floats
from expunge.flower import nets
from expunge.flower.identity import FIRST_SITE_NODE
from expunge.flower.jobs import Job, Refusal

# Every site takes part in every round, and `_OneNode` stands for them all.
EVERY_SITE = {"fraction_train": 1.0, "min_train_nodes": 1, "min_available_nodes": 1}
# What the strategies remember from round to round. FedAvgM keeps a list, and the others keep arrays by name.
MEMORY_LIST, MEMORY_BY_NAME = "momentum_vector", ("m_t", "v_t")


class _OneNode:
    def get_node_ids(self) -> Iterable[int]:
        return [FIRST_SITE_NODE]


def make(job: Job) -> built_in.FedAvg:
    """The job's strategy, new. Raises `Refusal` for settings that it does not take."""
    strategy, options = getattr(built_in, job.strategy), job.strategy_options
    if options.get("fraction_train", 1) != 1:
        raise Refusal("every site trains in every round, so strategy__fraction_train can only be 1")
    known = [name for name in inspect.signature(strategy).parameters if not name.endswith(("_fn", "_rule"))]
    for name in options.keys() - set(known):
        raise Refusal(f"{job.strategy} has no setting {name[:80]!r}; it has {', '.join(known)}")
    try:
        return cast(built_in.FedAvg, strategy(**options | EVERY_SITE))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{job.strategy} refuses its strategy__ settings: {error}") from None


def instruction(strategy: built_in.FedAvg, number: int, arrays: ArrayRecord, config: ConfigRecord) -> Message:
    """The message that the strategy sends a site in a round. They are numbered from 1."""
    return next(iter(strategy.configure_train(number, arrays, config, cast(Grid, _OneNode()))))


def loss_key(strategy: built_in.FedAvg) -> str | None:
    """The metric that the strategy needs from each site, beside its weight."""
    return getattr(strategy, "train_loss_key", None)


def step(job: Job, arrays: Arrays, *, number: int) -> Arrays:
    """The next `theta`, and what the strategy remembers, from the last ones and a round's replies.

    `replies` has a row for each, as `weights` and `losses` have a number. Every built-in strategy treats all
    of a network's tensors alike, so it is given them as one.
    """
    strategy = make(job)
    for name in arrays.keys() & MEMORY_BY_NAME:
        setattr(strategy, name, {"theta": arrays[name]})
    if MEMORY_LIST in arrays:
        setattr(strategy, MEMORY_LIST, [arrays[MEMORY_LIST]])
    sent, replies = instruction(strategy, number, _record(arrays["theta"]), ConfigRecord()), []
    for theta, weight, loss in zip(arrays["replies"], arrays["weights"], arrays["losses"], strict=True):
        metrics = {loss_key(strategy) or "loss": float(loss), strategy.weighted_by_key: float(weight)}
        content = RecordDict({"arrays": _record(theta), "metrics": MetricRecord({**metrics})})
        replies.append(Message(content, reply_to=sent))
    if (aggregated := strategy.aggregate_train(number, replies)[0]) is None:
        raise Refusal(f"{job.strategy} needs more sites with records than {len(replies)}")
    theta = nets.as_vector(nets.as_state(job, aggregated["theta"].numpy()))
    if not np.isfinite(theta).all():
        raise Refusal(f"{job.strategy} has diverged in round {number}")
    memory: dict[str, Any] = {name: getattr(strategy, name, None) for name in (MEMORY_LIST, *MEMORY_BY_NAME)}
    kept = {name: held[0 if name == MEMORY_LIST else "theta"] for name, held in memory.items() if held}
    return kept | {"theta": theta}


def _record(theta: Floats) -> ArrayRecord:
    return ArrayRecord({"theta": Array(theta)})
