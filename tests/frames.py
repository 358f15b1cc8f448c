"""A data frame with the dtypes that users' tables have."""

import numpy as np
import pandas as pd


def people(count, seed=0):
    """Made-up customers, whose `outcome` depends on a curve in age and on job and membership together."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, count),
            "income": rng.lognormal(10, 0.5, count).round(2),
            "job": pd.Series(rng.choice(["clerk", "nurse", "smith"], count)).mask(rng.random(count) < 0.1),
            "member": rng.random(count) < 0.5,
            "visits": pd.Series(rng.poisson(3, count), dtype="Int64").mask(rng.random(count) < 0.2),
            "branch": pd.Categorical(rng.choice([11, 12, 40], count)),
            "joined": pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(3_000, size=count), "D"),
            "customer": [f"c{number}" for number in range(count)],
        }
    )
    logits = 3 * ((frame["job"] == "clerk") != frame["member"]) - ((frame["age"] - 50) / 12) ** 2 - 1
    frame["outcome"] = np.where(logits + rng.logistic(size=count) > 0, "stays", "leaves")
    return frame.set_axis([f"r{number}" for number in rng.permutation(count)])
