"""A party's journal: one JSON object a line. It never holds records, pseudonyms, updates or predictions."""

import json
import time
import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from expunge.runtime.clock import Clock

_CHECKSUM = b', "crc": '


def read_line(line: bytes) -> dict[str, Any]:
    """One event. Raises `ValueError` if the line is cut short, or fails the checksum that it ends with."""
    fields, checked, checksum = line.rpartition(_CHECKSUM)
    if not checked or checksum == b"%d}" % zlib.crc32(fields):
        match event := json.loads(fields + b"}" if checked else line):
            case {"time": float() | int(), "event": str()}:
                return dict(event)
    raise ValueError("the line is damaged")


class Journal:
    def __init__(self, path: Path, clock: Clock) -> None:
        self._file = path.open("ab", buffering=0)
        self._clock = clock
        self.listener: Callable[[str, dict[str, object]], None] = lambda event, facts: None

    def record(self, event: str, **facts: object) -> None:
        """Append an event, with the time and these facts. It never raises for a full disk."""
        line = {"time": round(time.time(), 4), "clock": self._clock.now(), "event": event} | facts
        self.listener(event, facts)
        with suppress(OSError, ValueError):
            fields = json.dumps(line).encode().removesuffix(b"}")
            self._file.write(b"%b%b%d}\n" % (fields, _CHECKSUM, zlib.crc32(fields)))

    def close(self) -> None:
        self._file.close()

    def fault(self, error: BaseException) -> None:
        """Record where an unexpected error arose. Its message is left out, since it may quote data."""
        frames = traceback.extract_tb(error.__traceback__)
        where = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
        self.record("fault", type=type(error).__name__, where=where)
