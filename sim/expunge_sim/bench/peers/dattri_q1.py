"""Times one Q1 in dattri, with its curvature prepared. It runs in dattri's own environment."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dattri.algorithm.influence_function import IFAttributorEKFAC
from dattri.func.hessian import ihvp_at_x_explicit
from dattri.task import AttributionTask
from torch.utils.data import DataLoader, TensorDataset

# The time of a Q1 does not depend on how many rows went into the curvature.
ROWS = 2_048


def median_seconds(work: Callable[[int], object]) -> float:
    times = []
    for row in range(21):
        began = time.perf_counter()
        work(row)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    torch.set_default_dtype(torch.float64)
    with np.load(sys.argv[1]) as data:
        features = torch.tensor(data["features"][:ROWS])
        targets = torch.nn.functional.one_hot(torch.tensor(data["labels"][:ROWS])).double()
    model = torch.nn.Sequential(torch.nn.Linear(features.shape[1], targets.shape[1]))

    def loss(parameters: dict[str, torch.Tensor], batch: Any) -> torch.Tensor:
        scores: torch.Tensor = torch.func.functional_call(model, parameters, batch[0])
        return 0.5 * torch.sub(scores, batch[1]).square().sum(dim=-1).mean()

    factored = IFAttributorEKFAC(AttributionTask(loss, model, model.state_dict()), damping=1e-3)
    factored.cache(DataLoader(TensorDataset(features, targets), batch_size=64))

    def approximate(row: int) -> object:
        gradient = factored.generate_test_rep(
            0, (features[None, row : row + 1], targets[None, row : row + 1])
        )
        return factored.transform_test_rep(0, gradient)

    # All classes share one Hessian under squared loss, so dattri is spared the other nine.
    weights = torch.zeros(features.shape[1])
    solve = ihvp_at_x_explicit(lambda w: 0.5 * (features @ w).square().sum(), weights, regularization=1.0)
    seconds = {
        "dattri Q1, exact Hessian": median_seconds(
            lambda row: solve(torch.outer(targets[row], features[row]))
        ),
        "dattri Q1, EK-FAC": median_seconds(approximate),
    }
    print(json.dumps({"seconds": seconds, "status": Path("/proc/self/status").read_text()}))


if __name__ == "__main__":
    main()
