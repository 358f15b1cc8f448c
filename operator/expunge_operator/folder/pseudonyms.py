"""Which subject has which pseudonym. The services know only the pseudonyms."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from expunge.data.subject_ids import person_of
from expunge.runtime.storage.files import replace_file, sync

NAME = "register.jsonl"
PSEUDONYM = re.compile("[0-9a-f]{32}")


class Identity(NamedTuple):
    """One enrolment's names: the subject's id, and the pseudonym by which the parties know them."""

    subject: str
    pseudonym: str


class PseudonymList:
    """Lines of `[subject, pseudonym]` in two files, so that either can be made again from the other.

    Its caller holds the folder's lock for `read`, `add`, `remove` and `rewrite`.
    """

    def __init__(self, path: Path, spare: Path) -> None:
        self.paths = (path, spare)
        self.pseudonyms: dict[str, str] = {}
        """By subject."""
        self.copies: dict[str, list[Identity]] = {}
        """By pseudonym, all the identities of a person who has more than one."""
        self._first: dict[str, Identity] = {}
        self._read = [(-1, 0, 0)] * 2

    def identities(self, subject: str) -> list[Identity]:
        """All that this person is enrolled as, however their id was spelt."""
        first = self._first.get(person_of(subject))
        return list(self.copies.get(first.pseudonym, [first])) if first else []

    def changed(self) -> bool:
        """Whether either file has changed since it was read."""
        return self._read != self._stamps()

    def read(self) -> list[Path]:
        """Take in every whole line of both files. Returns those that are torn, or lack some of the lines."""
        stamps = self._stamps()
        grown = all(
            now[0] == then[0] and now[1] > then[1] for now, then in zip(stamps, self._read, strict=True)
        )
        if not (grown and self._take_in(start=self._read[0][1]) == []):
            self.pseudonyms, self.copies, self._first = {}, {}, {}
            if damaged := self._take_in(start=0):
                return damaged
        self._read = stamps
        return []

    def add(self, identities: Iterable[Identity]) -> None:
        """Durably add those that are new."""
        if new := [each for each in identities if each not in self.identities(each.subject)]:
            lines = _lines(new).encode()
            for path in self.paths:
                with path.open("ab") as file:
                    file.write(lines)
                sync(path)
            self.remember(new)
            self._read = self._stamps()

    def remove(self, subjects: Collection[str]) -> None:
        """Durably take these subjects out."""
        gone, everyone = set(subjects), self.everyone()
        self.pseudonyms, self.copies, self._first = {}, {}, {}
        self.remember(each for each in everyone if each.subject not in gone)
        self.rewrite()

    def remember(self, identities: Iterable[Identity]) -> None:
        """Add these in memory only."""
        for identity in identities:
            first = self._first.setdefault(person_of(identity.subject), identity)
            self.pseudonyms.setdefault(identity.subject, identity.pseudonym)
            if first != identity and identity.pseudonym not in self.copies:
                self.copies[identity.pseudonym] = self.copies.setdefault(first.pseudonym, [first])
                self.copies[identity.pseudonym].append(identity)
                self.pseudonyms[identity.subject] = identity.pseudonym

    def everyone(self) -> list[Identity]:
        """Every identity, with each person's together."""
        return [each for first in self._first.values() for each in self.copies.get(first.pseudonym, [first])]

    def rewrite(self) -> None:
        """Write both files afresh from memory."""
        lines = _lines(self.everyone())
        for path in self.paths:
            replace_file(path, lines)
        self._read = self._stamps()

    def _take_in(self, start: int) -> list[Path]:
        texts = [_tail(path, start) for path in self.paths]
        parsed = {text: _parse(text) for text in texts}
        for identities, _ in parsed.values():
            self.remember(identities)
        if texts[0] == texts[1]:
            return [] if parsed[texts[0]][1] else list(self.paths)
        union = {identity for identities, _ in parsed.values() for identity in identities}
        whole = [parsed[text][1] and set(parsed[text][0]) == union for text in texts]
        return [path for path, good in zip(self.paths, whole, strict=True) if not good] or [self.paths[1]]

    def _stamps(self) -> list[tuple[int, int, int]]:
        stamps = [(0, 0, 0)] * 2
        for place, path in enumerate(self.paths):
            with suppress(FileNotFoundError):
                status = path.stat()
                stamps[place] = (status.st_ino, status.st_size, status.st_mtime_ns)
        return stamps


def _lines(identities: Iterable[Identity]) -> str:
    return "".join(json.dumps(identity) + "\n" for identity in identities)


def _tail(path: Path, start: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        return file.read()
    return b""


def _parse(text: bytes) -> tuple[list[Identity], bool]:
    """The identities on the lines that can be read, and whether those are all the lines."""
    lines = text.splitlines()
    try:
        rows = json.loads(b"[" + b",".join(lines) + b"]")
    except (ValueError, RecursionError):
        rows = []
        for line in lines:
            with suppress(ValueError, RecursionError):
                rows.append(json.loads(line))
    found = []
    for row in rows:
        match row:
            case [str(subject), str(pseudonym)] if PSEUDONYM.fullmatch(pseudonym):
                found.append(Identity(subject, pseudonym))
    return found, len(found) == text.count(b"\n") == len(lines)
