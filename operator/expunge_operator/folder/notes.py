"""Small JSON values that a folder keeps for later commands, each with a second copy."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from expunge.runtime.storage.files import replace_file
from expunge_operator.folder import spares


def paths(harness: Path, name: str) -> tuple[Path, Path]:
    """Where a note and its second copy are."""
    return harness / f"{name}.json", harness / spares.FOLDER / f"{name}.json"


def read(harness: Path, name: str, default: Any) -> Any:
    """What `write` kept, from its second copy if need be. Failing both, the default."""
    path, spare = paths(harness, name)
    for content in (path.read_bytes, lambda: spares.read_spare(spare) or b""):
        with suppress(OSError, ValueError, RecursionError):
            if type(value := json.loads(content())) is type(default):
                return value
    return default


def write(harness: Path, name: str, value: object) -> None:
    """Replace both copies."""
    path, spare = paths(harness, name)
    replace_file(path, text := json.dumps(value))
    spares.write_spare(spare, text.encode())
