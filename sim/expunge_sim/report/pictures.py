"""The pictures that an inversion recovered. They show people, so they lie apart from the other findings."""

import json
import secrets
from contextlib import suppress
from pathlib import Path

from expunge.runtime.storage.files import replace_file
from expunge_operator.results import Json


def keep_pictures(folder: Path, rows: list[Json], until: int | None) -> str:
    """Returns their name. `until` is the number of requests past which they are dropped."""
    name = f"pictures-{secrets.token_hex(4)}.json"
    replace_file(folder / "harness" / name, json.dumps({"format": 1, "until": until, "rows": rows}), 0o600)
    return name


def read_pictures(folder: Path, name: str, requests: int) -> list[Json]:
    """Pictures from before a later request hold a trace of whoever made it."""
    with suppress(OSError, ValueError):
        match json.loads((folder / "harness" / name).read_bytes()):
            case {"rows": list(rows), "until": None | int() as until} if until is None or requests <= until:
                return rows
    return []


def drop_stale_pictures(folder: Path, requests: int) -> None:
    for path in (folder / "harness").glob("pictures-*.json"):
        if not read_pictures(folder, path.name, requests):
            path.unlink(missing_ok=True)
