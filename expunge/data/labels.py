"""Labels and subjects: refusing missing ones, and giving each label one spelling."""

from collections import Counter
from collections.abc import Collection, Sequence

from expunge import limits
from expunge.errors import InputError
from expunge.features.cells import CellError, fold, number, quoted
from expunge.features.truths import TRUTHS, truth_words

# Among labels and subjects these can be real: North America, "not applicable", a person called Nan.
MAYBE_REAL = frozenset({"na", "n/a", "nan", "null"})
# Up to this many single letters in both cases are answers or grades typed carelessly, not an alphabet.
GRADES = 6


def refuse_missing(
    column: str, what: str, cells: Sequence[str], markers: Collection[str], blanks: Collection[str]
) -> None:
    """A marker such as NA is real, unless it stands among numbers or is one of the file's `blanks`."""
    distinct = set(cells)
    marked = {cell for cell in distinct if not cell or fold(cell) in markers}
    if marked == distinct or any(number(cell) is None for cell in distinct - marked):
        marked = {cell for cell in marked if fold(cell) not in MAYBE_REAL or fold(cell) in blanks}
    for index, cell in enumerate(cells if marked else ()):
        if cell in marked:
            advice = f"; if {cell!r} is a real {what}, set the option missing to a list without it"
            raise CellError(
                index, column, f"the {what} is missing; fill it in or remove the row{cell and advice}"
            )


def unify(column: str, cells: Sequence[str], keep_case: bool | None) -> list[str]:
    """Give labels that differ only in case, spacing or a final full stop their commonest spelling."""
    counts = Counter(cells)
    if (
        keep_case is None
        and sum(len(c) == 1 and c.isupper() and c.lower() in counts for c in counts) > GRADES
    ):
        raise InputError(
            f"column {column!r} has many letters in both cases; set the option label_case "
            "to true if a and A are different labels, or to false if they are one"
        )
    spellings: dict[str, str] = {}
    unified = {}
    for cell, _ in counts.most_common():
        if len(cell.encode()) > limits.LABEL_BYTES:
            problem = f"the label {quoted(cell)} is longer than the limit of {limits.LABEL_BYTES} bytes"
            raise CellError(cells.index(cell), column, problem)
        key = cell if keep_case else label_key(cell)
        # 1.0 is written 1, so that it makes no difference whether a program saved the column as floats.
        unified[cell] = str(spellings.setdefault(key, key if key.lstrip("-").isdigit() else cell))
    return [unified[cell] for cell in cells]


def respell(labels: Sequence[str], known: Collection[str]) -> list[str]:
    """Each label as the known one that it plainly means, or as it is. "1" plainly means "true" or "yes"."""
    loose = {label_key(label): label for label in sorted(known)}
    if pair := truth_words([loose]):
        loose = {word: loose[pair[truth]] for word, truth in TRUTHS.items()}
    close = {fold(label): label for label in sorted(known)}
    matched = {
        label: label if label in known else close.get(fold(label), loose.get(label_key(label), label))
        for label in set(labels)
    }
    return [matched[label] for label in labels]


def label_key(label: str) -> str:
    """The form in which labels are compared: no case, spacing or final full stop."""
    return fold(label.removesuffix(".")) or label
