"""Drafting a schema from a data frame."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from expunge.features.cells import fold
from expunge.features.drafting import Draft, draft_schema
from expunge.features.frames import (
    is_name,
    names_of,
    naming_rows,
    position_of,
    records_of,
    texts_of,
    values_for,
)

# A larger frame is drafted from about this many rows, which bounds the memory that their text takes.
DRAFTED_ROWS = 100_000
# So many neighbouring subjects are taken together, so that a row number still looks like one.
_RUN = 50

SUBJECTS = "it names the subjects"


def draft_frame(
    frame: pd.DataFrame, subjects: Any, skip: Collection[Hashable], types: Mapping[Hashable, str]
) -> Draft:
    """A schema for the usable columns. `subjects` is a column's name, an id for each row, or None.

    A column of pandas' unordered `category` dtype is a category, even if its values are numbers.
    """
    names, owners = names_of(frame), owners_of(frame, subjects)
    left_out = {names[position_of(subjects, names)]: SUBJECTS} if is_name(subjects) else {}
    skipped = [names[position_of(name, names)] for name in ([skip] if isinstance(skip, str) else skip)]
    chosen = {names[position_of(name, names)]: str(kind) for name, kind in types.items()}
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if _holds_codes(dtype):
            chosen.setdefault(name, "category")
    rows, unused = drafted_rows(owners), [*skipped, *left_out]
    sample = frame.iloc[rows].set_axis(names, axis=1)
    with naming_rows(sample):
        records, ids = records_of(sample), owners[rows].astype(str).tolist()
        draft = draft_schema(records, ids, names, skip=unused, types=chosen)
    return Draft(draft.schema, draft.left_out | left_out)


def owners_of(frame: pd.DataFrame, subjects: Any) -> NDArray[np.intp]:
    """Each row's subject, numbered as they first appear. Ids that differ in case or spacing are one."""
    if subjects is None:
        return np.arange(len(frame))
    ids = [fold(text) for text in texts_of(values_for(frame, subjects, "subject"))]
    return pd.factorize(np.array(ids, dtype=object))[0]


def drafted_rows(owners: NDArray[np.intp]) -> NDArray[np.intp]:
    """The rows to draft from: all, or of a large table, all the rows of subjects from all over it."""
    # Few subjects with many rows each must all stay, or the draft would have too few to share a value.
    step = min(len(owners) // DRAFTED_ROWS, (int(owners.max()) + 1) // (100 * _RUN))
    return np.flatnonzero(owners // _RUN % max(step, 1) == 0)


def _holds_codes(dtype: object) -> bool:
    return (
        isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered and dtype.categories.dtype.kind in "iuf"
    )
