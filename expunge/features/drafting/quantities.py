"""Telling a label that is a quantity, such as a price, from one that names classes by numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import number
from expunge.features.drafting.identifiers import named_as_codes
from expunge.features.drafting.noisy import Noisy
from expunge.features.names import words_of

# Up to this many different numbers are grades or codes.
_GRADES = 10
# Classes that are numbered from 0 or 1 end by this.
_LAST_CODE = 50
_CLASS_NAME = re.compile(r"(^| )(class|category|cluster|group|segment|species|topic|type)$")


def is_quantity(labels: Sequence[str], subjects: Sequence[str], name: str = "") -> bool:
    """Whether the labels of the column with this `name` call for a regression. No one subject decides it."""
    own = list(dict(zip(subjects, labels, strict=True)).values())
    parsed = {label: math.nan if (value := number(label)) is None else value for label in set(own)}
    values = np.array([value for label in own if not math.isnan(value := parsed[label])])
    noisy, counts = Noisy(len(own)), np.sort(np.unique(values, return_counts=True)[1])
    if counts[:-_GRADES].sum() < noisy.threshold(3) or noisy.about(len(values) - len(own) / 2) < 0:
        return False
    if named_as_codes(name) or _CLASS_NAME.search(words_of(name)):
        return False
    return not _are_numbered_classes(values, noisy)


def _are_numbered_classes(values: Floats, noisy: Noisy) -> bool:
    """Whether they count up from 0 or 1, and neighbours are no more alike in frequency than any two."""
    codes = np.isin(values, np.arange(_LAST_CODE + 1))
    if noisy.any(int((~codes).sum())) or not noisy.any(int((values <= 1).sum())):
        return False
    counts = np.array(
        [noisy.about(n) for n in np.bincount(values[codes].astype(int)).tolist() if noisy.any(n)]
    )
    if len(counts) <= _GRADES:
        return False
    # A quantity's frequencies rise and fall smoothly. Those of equal classes differ only by chance.
    uneven = counts.var() > 2 * (counts.mean() + noisy.width**2 / 12)
    return not (uneven and np.square(np.diff(counts)).mean() < counts.var())
