"""The ways to write false and true."""

from collections.abc import Collection, Sequence

TRUTH_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
TRUTHS = {word: truth for pair in TRUTH_PAIRS for truth, word in enumerate(pair)}
"""0 or 1 for each folded word."""


def truth_words(lists: Sequence[Collection[str]]) -> tuple[str, str] | None:
    """If all these folded values mean false or true, the first of `TRUTH_PAIRS` that one list has in full."""
    if not all(value in TRUTHS for values in lists for value in values):
        return None
    # A list that has both "y" and "t" means something else by them.
    if any(len({TRUTHS[value] for value in values}) < len(values) for values in lists):
        return None
    return next((pair for pair in TRUTH_PAIRS if any(set(pair) == set(values) for values in lists)), None)


def truth_aliases(values: Collection[str]) -> dict[str, str]:
    """If a column with these folded values holds false and true, every other way to write them.

    Letters and digits count only in a column that has nothing else. Beside other values they are codes.
    """
    found = set(values)
    only_truths = found <= TRUTHS.keys() and not (found & {"n", "y"} and found & {"f", "t"})
    for pair in TRUTH_PAIRS:
        words = len(pair[0]) > 1
        if only_truths:
            fits = found.intersection(pair) if words else found.issuperset(pair)
        else:
            fits = words and found & TRUTHS.keys() == set(pair)
        if fits:
            return {word: pair[truth] for word, truth in TRUTHS.items() if word not in pair}
    return {}
