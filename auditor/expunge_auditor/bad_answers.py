"""Which errors in another party's answers fail an audit, and which are waited out."""

from collections.abc import Iterator
from contextlib import contextmanager

from expunge.errors import ExpungeError
from expunge_auditor.judgement import Discrepancy


@contextmanager
def judging_answers(*passing: type[ExpungeError], refused: str, nonsense: str) -> Iterator[None]:
    """Raise a `Discrepancy` with these words for a refusal, or for an answer of the wrong shape.

    A transient error is raised as it is, and so are those of the types `passing`.
    """
    try:
        yield
    except ExpungeError as error:
        if error.transient or isinstance(error, (Discrepancy, *passing)):
            raise
        # Another party's own words could be anything, so only the reason is kept.
        raise Discrepancy(f"{refused} ({error.reason.name})") from None
    except (KeyError, IndexError, ValueError):
        raise Discrepancy(nonsense) from None
