"""Naming and replacing the small files of a folder."""

import errno
import fcntl
import hashlib
import mmap
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}")
# A chunk of at least this size is not written by way of the page cache.
_LEAST_UNCACHED = 1 << 18
_PLAIN = re.compile("[a-z0-9_][a-z0-9_.-]{0,99}")
# With a size of its own, a file is opened without asking whether it is a terminal.
_BUFFER = 4096


def file_name(text: str) -> str:
    """Any id as one file name, which no other id shares even where letter case is ignored."""
    if _PLAIN.fullmatch(text):
        return text
    name = quote(text, safe="").replace("~", "%7E")
    if name == name.lower() and len(name) <= 100 and name[0] not in ".-":
        return name
    return f"{name[:100].lstrip('.-')}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def replace_file(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    """Write a file so that a reader, or a crash, finds either the old content or the new."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        write_file(partial, content, mode)
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def leftovers(directory: Path) -> list[Path]:
    """The partial files of `replace_file` that are being written, or whose writer was killed."""
    return [directory / name for name in os.listdir(directory) if _PARTIAL.fullmatch(name)]  # noqa: PTH208


def write_file(path: Path | str, content: str | bytes, mode: int) -> None:
    """Write a file in place. A crash may tear it."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb", _BUFFER) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A file's descriptor. A file object makes more system calls, and a thread loses its turn at each."""
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_short(path: Path) -> bytes:
    """A file of a few bytes, such as a key. Of a longer one, only the first page."""
    with opened(path) as descriptor:
        return os.read(descriptor, mmap.PAGESIZE)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    with opened(path) as descriptor:
        os.fsync(descriptor)


def write_secret(path: Path, data: bytes | Iterable[bytes | memoryview]) -> None:
    """Create a file that only its owner can read, and sync it. Raises `FileExistsError`."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        write_synced(descriptor, [data] if isinstance(data, bytes) else data)


def write_synced(descriptor: int, pieces: Iterable[bytes | memoryview]) -> None:
    """Write these end to end, and wait until they are on the disk.

    A large piece that starts at a page, in memory and in the file, goes straight to the disk. To fill the
    page cache first can take several times as long.
    """
    for piece in pieces:
        rest = memoryview(piece)
        if len(rest) >= _LEAST_UNCACHED:
            rest = rest[_write_uncached(descriptor, rest) :]
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    os.fsync(descriptor)


def _write_uncached(descriptor: int, chunk: memoryview) -> int:
    """Returns how many bytes were written: none if the file system does not take this chunk in that way."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        return os.write(descriptor, chunk[: len(chunk) - len(chunk) % mmap.PAGESIZE])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)


def replace_secret(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds either the old contents or the new."""
    (partial := path.with_name(f"{path.name}.new")).unlink(missing_ok=True)
    write_secret(partial, data)
    partial.replace(path)
