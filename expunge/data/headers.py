"""Finding a grid's header, and its columns by name."""

import math
import re
from collections.abc import Mapping, Sequence

from expunge.data.grids import HEAD, Grid, Row, check_size
from expunge.errors import InputError
from expunge.features.cells import fold, number
from expunge.features.names import column_key, distinct_names

NO_HEADER = "if the file has no header, name its columns with the option columns"
OTHER_SEPARATOR = 'set the option separator if another character, such as " ", parts the cells'
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def split_header(
    grid: Grid, wanted: Sequence[str], given: Sequence[str] | None
) -> tuple[list[str], list[Row]]:
    """The names of the columns, and the rows of data, each as wide as the header."""
    rows = grid.rows
    if not rows:
        raise InputError("it has no rows")
    if given or grid.header:
        header = list(given or grid.header or ())
    else:
        start = _find_header(rows[:HEAD], wanted)
        header, rows = rows[start][1], rows[start + 1 :]
    folded = [fold(name) for name in _trimmed(header)]
    # Files that were joined end to end repeat their header.
    rows = [
        (line, cells)
        for line, cells in rows
        if cells[0].casefold() != header[0].casefold() or [fold(c) for c in _trimmed(cells)] != folded
    ]
    if grid.header is None and len(header) > 1:
        # A ruled line, or a row of units where there are none, is nobody's record.
        rows = [(line, cells) for line, cells in rows if any(cell.strip("-–—=") for cell in cells)]
    if not rows:
        raise InputError(f"it has a header and no rows; {NO_HEADER}")
    check_size(rows=len(rows))
    for line, cells in rows:
        if len(cells) != len(header):
            _square(line, cells, header, grid.separator, first=line == rows[0][0])
    _refuse_totals(rows)
    used = [i for i, name in enumerate(header) if name or any(cells[i] for _, cells in rows)]
    if len(used) < len(header):
        rows = [(line, [cells[i] for i in used]) for line, cells in rows]
    names = [" ".join(header[i].split()) or f"unnamed {i + 1}" for i in used]
    return _without_repeats(names, rows, wanted)


def _refuse_totals(rows: Sequence[Row]) -> None:
    """A last row of totals would be trained on as one more person."""
    line, cells = rows[-1]
    place, word = next((place, cell) for place, cell in enumerate(cells) if cell)
    if (
        _TOTAL.fullmatch(word)
        and _has_number(cells)
        and sum(row[place] == word for _, row in rows) == 1 < len(rows)
    ):
        raise InputError(f"row {line} looks like a row of totals, as it begins with {word!r}; remove it")


def _without_repeats(names: list[str], rows: list[Row], wanted: Sequence[str]) -> tuple[list[str], list[Row]]:
    """Columns of one name are numbered. But a copy of the label or subject must not become a feature."""
    copies = set[int]()
    for name in wanted:
        same = [i for i, other in enumerate(names) if fold(other) == fold(name)]
        if any(cells[i] != cells[same[0]] for i in same[1:] for _, cells in rows):
            raise InputError(f"{len(same)} columns are called {name!r}, and they differ; rename all but one")
        copies.update(same[1:])
    if copies:
        kept = [i for i in range(len(names)) if i not in copies]
        names, rows = [names[i] for i in kept], [(line, [cells[i] for i in kept]) for line, cells in rows]
    return distinct_names(names), rows


def _find_header(head: Sequence[Row], wanted: Sequence[str]) -> int:
    """The first row, below any titles, that is about as full as the table and has the wanted names."""
    filled = [sum(map(bool, cells)) for _, cells in head]
    width = sorted(filled)[len(filled) * 3 // 4]
    full = [i for i, count in enumerate(filled) if count > width / 2]
    names = {column_key(name) for name in wanted}
    for index in full if names else ():
        if names <= {column_key(cell) for cell in head[index][1]}:
            # Below a whole header, a row that has the label's name as one of its values is data.
            if any(filled[above] >= width for above in range(index)) and _is_data(head, index):
                break
            return index
        if filled[index] >= width > 2 and _has_number(head[index][1]):
            break
    if names and filled[0] > 1 and names <= {column_key(cell) for cell in head[0][1]}:
        return 0
    for index in full:
        cells = head[index][1]
        # The first column may be an index with no name.
        if filled[index] + (not cells[0]) >= width:
            return full[0] if _has_number(cells) else index
    return full[0]


def _is_data(head: Sequence[Row], index: int) -> bool:
    """Whether a row has a number, or a cell that comes again below it in a row that is not its copy."""
    own = head[index][1]
    below = (cells for _, cells in head[index + 1 :] if cells != own)
    return _has_number(own) or any(a and a == b for cells in below for a, b in zip(own, cells, strict=False))


def _has_number(cells: Sequence[str]) -> bool:
    return any((value := number(cell)) is not None and not math.isnan(value) for cell in cells)


def refuse_data_as_header(label: str, columns: Mapping[str, Sequence[str]]) -> None:
    """Refuse a header whose label is one of the labels, and whose other names look like data too."""
    others = [name for name in columns if name != label]
    if label in columns[label] and any(len(n) > 40 or _has_number([n]) or n in columns[n] for n in others):
        raise InputError(f"the header looks like data, since {label!r} is one of the labels; {NO_HEADER}")


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _square(
    line: int, cells: list[str], header: Sequence[str], separator: str | None, *, first: bool
) -> None:
    """Drop or add empty cells at the end of a row, where that cannot shift a value to another column."""
    short = separator is not None and len(cells) < len(_trimmed(header))
    if short or any(cells[len(header) :]):
        advice = "fill in the row or remove it" if short else "name every column in the header"
        if separator and not short:
            advice = f"put quotation marks around any cell that holds {separator!r}"
        if separator and first and len(cells) == 1:
            advice = f"{OTHER_SEPARATOR}, or else {advice}"
        count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
        raise InputError(f"row {line} has {count}, and the header has {len(header)}; {advice}")
    cells[:] = [*cells, *[""] * (len(header) - len(cells))][: len(header)]
