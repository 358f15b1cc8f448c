"""What the services say, written to the folder and put in words."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def read_result(folder: Path) -> Json:
    """The folder's result.json, or nothing if that is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        match result := json.loads((folder / "result.json").read_bytes()):
            case {"parties": list(), "models": list(), "requests": list(), "log_alarm": _}:
                return dict(result)
    return {}
