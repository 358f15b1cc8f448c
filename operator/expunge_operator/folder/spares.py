"""Second copies of the small files that no service can make again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from expunge.errors import ExpungeError
from expunge.runtime.storage.files import replace_file

FOLDER = "spare"
MADE_AGAIN = "was damaged or missing, and has been made again"

Check = Callable[[Path], object]
"""Raises `ExpungeError`, `ValueError` or `OSError` for a file that cannot be used."""


def usable(path: Path, check: Check) -> bool:
    """Whether a file passes its check."""
    try:
        check(path)
    except (ExpungeError, ValueError, OSError):
        return False
    return True


def write_spare(spare: Path, content: bytes) -> None:
    """A spare begins with the hash of the rest, so that it is known whether it can be trusted."""
    replace_file(spare, _digest(content) + content, 0o600)


def read_spare(spare: Path) -> bytes | None:
    """The content that was kept, or `None` if the spare is missing or damaged."""
    with suppress(OSError):
        line, _, content = spare.read_bytes().partition(b"\n")
        if line + b"\n" == _digest(content):
            return content
    return None


def is_damaged(path: Path, kept: bytes | None, check: Check) -> bool:
    """A file that differs from its spare was edited, unless it was cut short or fails its check."""
    content = path.read_bytes() if path.exists() else b""
    return content != kept and (bool(kept and kept.startswith(content)) or not usable(path, check))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"\n"
