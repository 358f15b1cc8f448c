"""The time for deadlines and grants, which a simulation can move on. TLS and time-outs use the real time."""

import time
from datetime import UTC, datetime
from pathlib import Path

from expunge.errors import InputError, Reason
from expunge.runtime.storage.files import read_short

DAY = 86_400


class Clock:
    """The real time, plus the seconds in a file if one is given."""

    def __init__(self, offset_file: Path | None = None) -> None:
        self._offset_file = offset_file
        self._offset: int | None = None
        self.now()

    def now(self) -> int:
        """Seconds since 1970. A file that is damaged after it was first read leaves the offset as it was."""
        if self._offset_file:
            try:
                self._offset = int(read_short(self._offset_file))
            except (ValueError, FileNotFoundError):
                if self._offset is None:
                    message = f"{self._offset_file} is damaged: it must hold a whole number of seconds"
                    raise InputError(message, Reason.DAMAGED) from None
        return int(time.time()) + (self._offset or 0)


def day_of(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()
