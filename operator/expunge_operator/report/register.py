"""The register as CSV: a row for each request, and one for each person who is listed without any."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from expunge.vocabulary import Ground, Verdict, article
from expunge_operator.report.history import History, Hold, Request
from expunge_operator.report.reading import Overview

COLUMNS = (
    *("subject", "pseudonym", "status", "request", "type", "outcome", "reason", "ground", "article"),
    *("started_by", "purposes", "retained", "received", "due", "completed", "overdue", "late", "extended"),
    *("holds", "restricted", "expiry", "models", "destroyed", "answerable", "certificate"),
)
# A spreadsheet takes a cell that begins in one of these ways for a formula. Some also end a cell at a
# semicolon, a tab or a line break, whatever the quotes say.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠'])")


def register_csv(overview: Overview) -> str:
    """The whole file. It begins with a byte-order mark, without which Excel misreads UTF-8."""
    return HEADER + "".join(csv_line(person, request) for person, request in entries(overview))


def entries(overview: Overview) -> Iterator[tuple[History, Request | None]]:
    """The register's rows: every request, oldest first, and then the people who have made none."""
    yield from overview.requests()
    yield from ((person, None) for person in overview.people if not person.requests)


def csv_line(person: History, request: Request | None) -> str:
    """One row, with its line end."""
    cells: dict[str, object] = {
        "subject": person.subject,
        "pseudonym": person.pseudonyms[0],
        "status": person.status,
        "holds": _joined(map(_hold, person.holds)),
        "restricted": person.restricted,
        "expiry": person.expiry,
    }
    if request:
        found = request.findings
        cells = vars(request) | cells
        cells |= {
            "request": request.id,
            "type": "correction" if request.correction else "erasure",
            "article": article_of(request),
            "purposes": _joined(request.purposes),
            "retained": _joined(f"{name}: {' and '.join(kept)}" for name, kept in request.retained.items()),
            "models": _joined(f"{each.model} at {each.processor}: {each.verdict}" for each in found),
            "destroyed": _joined(f"{f.model}: {f.reason}" for f in found if f.verdict == Verdict.RETIRED),
            "answerable": _joined(dict.fromkeys(each.answerable for each in found if each.answerable)),
            "certificate": request.certificate and request.certificate.validity,
        }
    return _line(cells.get(column) for column in COLUMNS)


def article_of(request: Request) -> str:
    """The article of the GDPR that a request is made under."""
    return "Art. 16" if request.correction else article(Ground(request.ground))


def _hold(hold: Hold) -> str:
    end = "ended" if hold.ended else f"until {hold.until or 'it is lifted'}"
    scope = f" for {' and '.join(hold.purposes)}" * bool(hold.purposes)
    return f"{hold.id}: {hold.exemption} ({hold.article}){scope}, {end}" + f": {hold.reason}" * bool(
        hold.reason
    )


def _joined(texts: Iterable[str]) -> str:
    return " | ".join(texts)


def _line(cells: Iterable[object]) -> str:
    texts = (
        "" if cell is None else ("no", "yes")[cell] if isinstance(cell, bool) else str(cell) for cell in cells
    )
    csv.writer(out := io.StringIO()).writerow(_FORMULA.sub(r"\1'", text) for text in texts)
    return out.getvalue()


HEADER = "\ufeff" + _line(COLUMNS)
