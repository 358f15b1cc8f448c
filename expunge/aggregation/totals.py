"""The total of answers that are not masked."""

from collections.abc import Iterable

import numpy as np

from expunge.aggregation import words
from expunge.arrays import Arrays
from expunge.errors import InputError
from expunge.models.kind import Kind
from expunge.models.local_training import TrainsLocally
from expunge.models.rounds import same_shapes
from expunge.models.training import add_up


def plain_total(kind: Kind, answers: Iterable[Arrays]) -> Arrays:
    """The sum of the sites' answers. If the kind trains locally, it has the very bits of a masked total."""
    if not isinstance(kind, TrainsLocally):
        return add_up(answers)
    listed, total = list(answers), {}
    if not all(same_shapes(listed[0], answer) for answer in listed):
        raise InputError("the answers to one round of training differ in shape")
    for name, like in listed[0].items():
        summed = np.zeros((like.size, 2), np.uint64)
        for answer in listed:
            words.add(summed, words.encode(np.ravel(answer[name]), whole=False, addends=len(listed)))
        total[name] = words.decode(summed).reshape(like.shape)
    return total
