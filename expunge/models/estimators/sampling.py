"""The rows that one version of an estimator is fitted on, and their order. Both follow from the seed.

Many estimators draw nothing at random, and then two versions would differ only by whoever has left. With a
fresh sample, each version lacks many people whom the one before had.
"""

import hashlib
from collections import defaultdict

import numpy as np

from expunge.arrays import Floats
from expunge.models.kind import Rows
from expunge.models.seeds import seed_bytes


def sample(rows: Rows, seed: Floats, leave_out: float, *, by_class: bool) -> Rows:
    """The rows, shuffled, less this share of the subjects. The order in which they came does not matter.

    With `by_class`, the share is of each set of labels, rounded down, so no class is ever left out.
    """
    labels, owned = rows.labels.tolist(), defaultdict[int, list[int]](list)
    contents = [
        _hash(row.tobytes(), label.encode()) for row, label in zip(rows.features, labels, strict=True)
    ]
    # Hashing every record into the key gives another cohort another sample, even with the same seed.
    key = _hash(seed_bytes(seed, "sample"), *sorted(contents))
    places = [_hash(key, content) for content in contents]
    owners = range(len(labels)) if rows.subjects is None else rows.subjects.tolist()
    for row in sorted(range(len(labels)), key=places.__getitem__):
        owned[owners[row]].append(row)
    groups, repeats = defaultdict[frozenset[str], list[tuple[bytes, list[int]]]](list), dict[bytes, int]()
    for own in owned.values():
        # People with equal records must be drawn apart, or all of them would be left out together.
        name = _hash(*(places[row] for row in own))
        repeats[name] = repeats.get(name, 0) + 1
        group = frozenset(labels[row] for row in own if by_class)
        groups[group].append((_hash(name, repeats[name].to_bytes(8)), own))
    kept = [each for group in groups.values() for each in sorted(group)[int(leave_out * len(group)) :]]
    order = sorted((_hash(name, n.to_bytes(8)), row) for name, own in kept for n, row in enumerate(own))
    return rows.take(np.array([row for _, row in order], np.int64))


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()
