"""A site's own file. Only this process opens it, and no error tells a caller what is in a cell."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path

from expunge.data.labels import respell
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table, read_table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_records
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge.v1 import Encoding, KeptPart, Opening, Records
from expunge_processor.config import SiteData

# All of a reader's error that may leave the site: the place, and the name of a column that was asked for.
_PLACE = re.compile(r"(?:, |: )((?:row|line) \d+(?:, column '[^']{1,64}'(?=: ))?)")
_NO_COLUMN = re.compile(r": (there is no column (?:'[^']*'|\"[^\"]*\"));")


class PlacedError(InputError):
    """The file cannot be used. The message may name the row and the column, and never has the cause."""


def schema_of(encoding: Encoding) -> Schema:
    """Raises `InputError` if it is not a schema."""
    return _parsed(encoding.schema)


def digest_of(encoding: Encoding) -> str:
    """Of its schema."""
    return _digest(encoding.schema)


@lru_cache(4)
def _digest(text: str) -> str:
    return _parsed(text).digest


_parsed = lru_cache(4)(Schema.parse)


def opening_of(part: KeptPart, records: Records) -> Opening:
    """These records under the part's salt."""
    return Opening(pseudonym=part.claim.pseudonym, salt=part.salt, records=records)


def corrected_part(part: KeptPart, salt: bytes, records: Records) -> KeptPart:
    """The part that a correction to these records would put in place of this one."""
    new = KeptPart(claim=part.claim, rows=len(records.labels), salt=salt, records=records)
    new.claim.commitment = commit_records(opening_of(new, records))
    return new


def opens(part: KeptPart, records: Records) -> bool:
    """Whether these are the records that the part committed to."""
    return commit_records(opening_of(part, records)) == part.claim.commitment


def row_number(part: KeptPart) -> int:
    """Of an id such as `north:17`, and 0 for one that came from a subject column."""
    number = part.id.rpartition(":")[2]
    return int(number) if number.isdecimal() else 0


def _outwards(middle: int, size: int) -> Iterator[int]:
    """Every place below `size`, those nearest to `middle` first."""
    for step in range(size):
        yield (middle + (-1) ** step * ((step + 1) // 2)) % size


@dataclass(frozen=True)
class FileContents:
    """The file as it was at one time."""

    table: Table
    stamp: object
    absent: set[bytes] = field(default_factory=set)
    """The commitments that no row was found to open."""
    encodable: set[str] = field(default_factory=set)
    """The schemas that were found to encode it."""

    @cached_property
    def ids(self) -> list[str]:
        """In the order of the file."""
        return list(dict.fromkeys(self.table.subjects))

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        return {person_of(subject): rows for subject, rows in self.table.rows_by_subject().items()}

    def __contains__(self, subject: str) -> bool:
        return person_of(subject) in self._rows

    def records(self, subjects: Sequence[str], encoding: Encoding) -> list[Records]:
        """Each one's encoded records. They must all be in the file."""
        if not subjects:
            return []
        schema, spans = schema_of(encoding), [self._rows[person_of(subject)] for subject in subjects]
        table = self.table.taken([row for span in spans for row in span])
        encoded, found, start = table.encode(schema), [], 0
        labels = respell(table.labels, {*encoding.labels, *(schema.classes or ())})
        for span in spans:
            own = slice(start, start := start + len(span))
            found.append(Records(steps=wire.pack_encoded(encoded[own]), labels=labels[own]))
        return found


class SiteFile:
    """Reads the file when it is first needed, and again whenever it has changed."""

    def __init__(self, site: str, folder: Path, data: SiteData | None, *, local: bool = False) -> None:
        """With `local`, errors are read at the site itself, and so keep their cause."""
        self._site, self._folder, self._data, self._local = site, folder, data, local
        self._lock = threading.Lock()
        self._read: FileContents | None = None

    @property
    def data(self) -> SiteData:
        """Raises `NOT_ALLOWED` for a processor that has no file."""
        if self._data is None:
            raise ExpungeError(Reason.NOT_ALLOWED, f"{self._site} has no [data] in its party.toml")
        return self._data

    @property
    def path(self) -> Path:
        """Where the file should be."""
        return self._folder / self.data.path

    @property
    def exists(self) -> bool:
        """Whether the site has a file now."""
        return self._data is not None and self.path.exists()

    def table(self) -> Table:
        """Raises `InputError` as `discreet` does."""
        return self.contents().table

    def contents(self) -> FileContents:
        """Raises `InputError` as `discreet` does."""
        data, path = self.data, self.path
        if not self.exists:
            self.forget()
            raise InputError(f"{self._site} cannot find its file, {path.name}", Reason.NOT_FOUND)
        with self._lock:
            statuses = (each.stat() for each in sorted([path, *path.rglob("*")]) if each.exists())
            stamp = [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]
            if self._read is None or self._read.stamp != stamp:
                self._read = None
                with self.discreet():
                    table = read_table(path, label=data.label, subject=data.subject, options=data.read)
                if data.subject is None:
                    table = replace(table, subjects=[f"{self._site}:{row}" for row in table.subjects])
                self._read = FileContents(table, stamp)
            return self._read

    def forget(self) -> None:
        """Drop the copy that is in memory."""
        self._read = None

    def records(self, subjects: Sequence[str], encoding: Encoding) -> dict[str, Records]:
        """By id, the encoded records of those who are in the file."""
        contents = self.contents()
        present = [subject for subject in subjects if subject in contents]
        with self.discreet():
            return dict(zip(present, contents.records(present, encoding), strict=True))

    def find(self, part: KeptPart, encoding: Encoding) -> Records | None:
        """The records that open a part's commitment, if the file still has them."""
        return self.find_all([part], encoding).get(part.claim.pseudonym)

    def find_all(self, parts: Sequence[KeptPart], encoding: Encoding) -> dict[str, Records]:
        """The same for many parts, by pseudonym.

        Without a subject column every row is tried, since deleting a row renumbers those below it.
        """
        own, contents = self.records([part.id for part in parts], encoding), self.contents()
        found = {p.claim.pseudonym: own[p.id] for p in parts if p.id in own and opens(p, own[p.id])}
        moved = [
            p for p in parts if p.claim.pseudonym not in found and p.claim.commitment not in contents.absent
        ]
        if self.data.subject is None and moved:
            rows, shift = list(self.records(contents.ids, encoding).values()), 0
            for number, part in sorted(((row_number(part), part) for part in moved), key=itemgetter(0)):
                # A row has usually moved as far as the one before it.
                for place in _outwards(number + shift, len(rows)):
                    if opens(part, rows[place]):
                        found[part.claim.pseudonym], shift = rows[place], place - number
                        break
                else:
                    contents.absent.add(part.claim.commitment)
        return found

    @contextmanager
    def discreet(self) -> Iterator[None]:
        """Turn an `InputError` about the file into one that names the site, file and row, and no cell."""
        try:
            yield
        except InputError as error:
            if self._local:
                raise
            name = self.path.name
            said = error.message.removeprefix(name)
            if missing := _NO_COLUMN.match(said):
                raise InputError(f"{self._site}'s file {name}: {missing[1]}", error.reason) from None
            place = f", {found[1]}" if (found := _PLACE.match(said)) else ""
            raise PlacedError(
                f"{self._site}'s file {name}{place} cannot be used. The cause may quote a record, so it "
                f"is not sent. If the file cannot be read at all, `expunge init` at {self._site} says why",
                error.reason,
            ) from None
