"""Unbiased frequencies and frequent itemsets from locally private reports.

A report that covers an itemset matches it with chance q = p·f + (1 − p) / k, where f is the itemset's
frequency, k the number of ways to fill its columns, and p the report's chance of being true.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from expunge.arrays import Encoded, Labels
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.privacy.accounting import check_privacy
from expunge.privacy.reports import SILENT, Columns, truth_chance

# The label's place among the columns. Its values number the classes.
LABEL = -1

Itemset = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class Frequency:
    """A share of subjects. It is unbiased, so it can fall outside [0, 1]."""

    frequency: float
    variance: float
    """Σq(1 − q) / (Σp)², for subjects drawn independently from one population."""


class Survey:
    """The reports that `randomise` made with these classes and this ε."""

    def __init__(
        self, layout: Layout, reports: Encoded, labels: Labels, classes: Sequence[str], epsilon: float
    ) -> None:
        check_privacy(epsilon=epsilon)
        layout.check(reports)
        known = np.asarray(labels)[:, None] == np.array(classes, dtype=np.str_)
        if len(known) != len(reports) or (known.sum(axis=1) != 1).any():
            raise InputError("each report must have one label among distinct classes")
        table = Columns.of(layout)
        self._sizes = np.append(table.sizes, len(classes))
        self._values = np.column_stack([table.read(reports), known.argmax(axis=1)])
        self._truth = truth_chance(epsilon, (self._values != SILENT) @ np.log(self._sizes))

    def frequency(self, items: Mapping[int, int]) -> Frequency:
        """The share of subjects who have all these values, each given by its column or LABEL."""
        for column, value in items.items():
            if not (LABEL <= column < len(self._sizes) - 1 and 0 <= value < self._sizes[column]):
                raise InputError(f"there is no value {value} in column {column}")
        estimate = self._estimate(items)
        if estimate is None:
            raise InputError("no report covers all these columns: randomise with more `columns`")
        return estimate

    def frequent_itemsets(self, support: float, *, margin: float = 2.0) -> dict[Itemset, Frequency]:
        """The sets of (column, value) whose estimate is `margin` standard errors or more above `support`.

        Apriori: a set is tried only if all its subsets were found. The margin keeps noise from passing.
        """
        if not (0 < support <= 1 and margin >= 0):
            raise InputError("support must be above 0 and at most 1, and margin must not be negative")
        columns = range(LABEL, len(self._sizes) - 1)
        level = {frozenset({(c, value)}) for c in columns for value in range(self._sizes[c])}
        found: dict[Itemset, Frequency] = {}
        while level:
            kept = []
            for items in level:
                estimate = self._estimate(dict(items))
                if estimate and estimate.frequency - margin * math.sqrt(estimate.variance) >= support:
                    found[items] = estimate
                    kept.append(items)
            unions = {a | b for a, b in combinations(kept, 2) if len(dict(a | b)) == len(a | b) == len(a) + 1}
            level = {items for items in unions if all(items - {item} in found for item in items)}
        return dict(sorted(found.items(), key=lambda entry: (-entry[1].frequency, sorted(entry[0]))))

    def _estimate(self, items: Mapping[int, int]) -> Frequency | None:
        said = self._values[:, list(items)]
        covering = (said != SILENT).all(axis=1)
        truth = self._truth[covering]
        if not truth.sum() ** 2 > 0:
            return None
        by_chance = (1 - truth) / math.prod(self._sizes[list(items)].tolist())
        matches = (said == list(items.values())).all(axis=1).sum()
        frequency = float((matches - by_chance.sum()) / truth.sum())
        q = truth * np.clip(frequency, 0, 1) + by_chance
        return Frequency(frequency, float((q * (1 - q)).sum() / truth.sum() ** 2))
