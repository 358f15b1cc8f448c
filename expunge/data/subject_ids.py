"""When two subject ids mean one person."""

import difflib
import unicodedata
from collections.abc import Collection, Sequence

from expunge.features.cells import CellError

DIFFERENCE = "differ only in letter case, spacing or Unicode form"


def person_of(subject: str) -> str:
    """The form in which ids are compared: NFKC, with no letter case, spaces or invisible marks."""
    if subject.isascii():
        return "".join(subject.lower().split())
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", subject).casefold())
    return "".join(c for c in folded if not c.isspace() and unicodedata.category(c) != "Cf")


def both(first: str, second: str) -> str:
    """Two ids for a message. Their characters are spelt out if they would look the same."""
    same = unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", second)
    return f"{first!a} and {second!a}" if same else f"{first!r} and {second!r}"


def refuse_respelt(column: str, subjects: Sequence[str], lines: Sequence[int]) -> None:
    """Raise `CellError` if one person's id is written in two ways, since an erasure would reach only one."""
    first: dict[str, int] = {}
    for index, subject in enumerate(subjects):
        if subjects[earlier := first.setdefault(person_of(subject), index)] != subject:
            raise CellError(
                index,
                column,
                f"the subjects {both(subjects[earlier], subject)} (rows {lines[earlier]} and {lines[index]}) "
                f"{DIFFERENCE}; write one person's id in one way, or give two people clearly different ids",
            )


def near_match(subject: str, known: Collection[str]) -> str:
    """The end of a message about an unknown id: "; did you mean …?", or "" if no known id is like it."""
    spellings, person = {person_of(other): other for other in known}, person_of(subject)
    near = [person] if person in spellings else difflib.get_close_matches(person, spellings, n=1, cutoff=0.8)
    return f"; did you mean {spellings[near[0]]!r}?" if near else ""
