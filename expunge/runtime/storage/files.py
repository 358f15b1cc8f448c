"""Naming and replacing the small files of a folder."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}")


def file_name(text: str) -> str:
    """Any id as one file name, which no other id shares even where letter case is ignored."""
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


def write_file(path: Path, content: str | bytes, mode: int) -> None:
    """Write a file in place. A crash may tear it."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_secret(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Create a file that only its owner can read, and sync it. Raises `FileExistsError`."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.writelines([data] if isinstance(data, bytes) else data)
        file.flush()
        os.fsync(file.fileno())


def replace_secret(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds either the old contents or the new."""
    (partial := path.with_name(f"{path.name}.new")).unlink(missing_ok=True)
    write_secret(partial, data)
    partial.replace(path)
