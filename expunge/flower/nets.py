"""A user's network: building it, its state as one vector, and its scores."""

import inspect
import json
import math
import random
from collections.abc import Mapping
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from expunge.arrays import Arrays, Floats
from expunge.flower.jobs import Job, Refusal
from expunge.networks.float64 import InFloat64

# Records scored at once.
BATCH = 256
TRIAL_RECORDS = 3

_blank: dict[str, nn.Module] = {}


def seed_everything(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch, on every device."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def build(job: Job) -> nn.Module:
    """A new network, on the CPU and in evaluation mode, with any lazy layer made."""
    make = resolve_name(job.net)
    net = make(**_sizes(job, inspect.signature(make)), **job.net_options)
    if not isinstance(net, nn.Module):
        raise Refusal(f"{job.net} does not make a torch.nn.Module")
    net.cpu().eval()
    if any(map(nn.parameter.is_lazy, net.state_dict().values())):
        with torch.no_grad():
            net(torch.zeros(TRIAL_RECORDS, *job.input_shape))
    return net


def _sizes(job: Job, signature: inspect.Signature) -> dict[str, int]:
    """The numbers of features and of classes, for the arguments that nothing else gives a value."""
    needed = [
        name
        for name, each in signature.parameters.items()
        if each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and name not in job.net_options
    ]
    if len(needed) > 2:
        raise Refusal(
            f"{job.net} needs {', '.join(needed)}, and is given only the numbers of features and of classes; "
            f"give the rest as settings, such as net__{needed[1]}"
        )
    counts_classes = bool(needed) and "class" in needed[0].lower()
    sizes = (math.prod(job.input_shape), job.outputs)
    return dict(zip(needed, sizes[::-1] if counts_classes else sizes, strict=False))


def blank(job: Job) -> nn.Module:
    """A network that has learnt nothing, and that is the same at every party. Do not change it."""
    if (key := json.dumps([job.net, job.net_options, job.input_shape, job.outputs])) not in _blank:
        seed_everything(0)
        _blank[key] = build(job)
    return _blank[key]


def as_vector(state: Mapping[str, Tensor]) -> Floats:
    """A state_dict's tensors end to end."""
    return np.concatenate([np.zeros(0), *(tensor.double().numpy().ravel() for tensor in state.values())])


def as_state(job: Job, vector: Floats) -> dict[str, Tensor]:
    """The reverse of `as_vector`. Each number is rounded to the type of its tensor."""
    own = blank(job).state_dict()
    sizes = [tensor.numel() for tensor in own.values()]
    if vector.shape != (sum(sizes),):
        raise Refusal(f"{job.net} has {sum(sizes):,} weights here, and the model has {vector.size:,}")
    return {
        name: (part if like.is_floating_point() else part.round()).reshape(like.shape).to(like.dtype)
        for (name, like), part in zip(own.items(), torch.split(torch.tensor(vector), sizes), strict=True)
    }


def class_scores(job: Job, output: object, records: int) -> Tensor:
    """A network's output with a column a class. A single logit is that of the second of two classes."""
    if not isinstance(output, Tensor):
        raise Refusal(f"{job.net} returns a {type(output).__name__}, and must return one tensor of scores")
    scores = output[:, None] if output.ndim == 1 else output
    if scores.shape == (records, 1) and job.outputs == 2:
        return torch.cat([torch.zeros_like(scores), scores], dim=1)
    # A class goes with its last member, and a network may have been written for all of them.
    columns = scores.shape[1] if scores.ndim == 2 and len(scores) == records else 0
    if columns == job.outputs or (columns > job.outputs and not job.regresses):
        return scores[:, : job.outputs]
    wanted = "one value" if job.regresses else f"a score for each of {job.outputs:,} classes"
    advice = "" if job.regresses else ". If the label is a quantity, give the class `regresses = True`"
    shape = tuple(output.shape[1:])
    raise Refusal(f"{job.net} returns the shape {shape} for a record, and must return {wanted}{advice}")


def initial_weights(job: Job, seed: int) -> Arrays:
    """The `theta` that a training starts from. Raises `Refusal` for a network that could not be audited."""
    starts = []
    for _ in range(2):
        seed_everything(seed)
        state = build(job).state_dict()
        if odd := [n for n, t in state.items() if not (isinstance(t, Tensor) and t.isfinite().all())]:
            raise Refusal(f"{odd[0]} in the state_dict of {job.net} is not a tensor of finite numbers")
        starts.append(as_vector(state))
    if not starts[0].size:
        raise Refusal(f"{job.net} has no weights")
    if not np.array_equal(starts[0], starts[1]):
        raise Refusal(
            f"{job.net} does not train repeatably: it starts from other weights under the same seed. Draw "
            "them from the global generator of torch, NumPy or Python"
        )
    trial = np.random.default_rng(0).random((TRIAL_RECORDS, math.prod(job.input_shape)))
    together, apart = (
        scores(job, {"theta": starts[0], "features": features})["scores"] for features in (trial, trial[:-1])
    )
    if not np.allclose(together[:-1], apart, rtol=1e-11, atol=1e-11):
        raise Refusal(
            f"in evaluation mode, the scores of {job.net} for a record are random or depend on its batch, "
            "so no auditor could check them. Give any F.dropout `training=self.training`"
        )
    return {"theta": starts[0]}


def scores(job: Job, arrays: Arrays) -> Arrays:
    """The `scores` of flat `features` under `theta`, in float64, so that they agree on every machine."""
    state = {n: t.double() if t.is_floating_point() else t for n, t in as_state(job, arrays["theta"]).items()}
    net, parts = blank(job), [np.zeros((0, job.outputs))]
    features = torch.tensor(arrays["features"]).reshape(-1, *job.input_shape)
    net.requires_grad_(False)
    with torch.no_grad(), InFloat64():
        for start in range(0, len(features), BATCH):
            batch = features[start : start + BATCH]
            output = torch.func.functional_call(net, state, batch, tie_weights=False)
            parts.append(class_scores(job, output, len(batch)).numpy())
    if not np.isfinite(found := np.vstack(parts)).all():
        raise Refusal(f"the scores of {job.net} hold NaN or an infinity")
    return {"scores": found}
