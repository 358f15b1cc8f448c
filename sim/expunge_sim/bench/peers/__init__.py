"""Programs that measure other libraries, or another commit. Each runs in an environment of its own."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from expunge.errors import InputError


def run_peer(python: Path, program: str, **arrays: Any) -> Any:
    """Run a program of this folder on some arrays, and return the JSON that it prints last."""
    with TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), **arrays)
        command: list[str | Path] = [python, "-P", Path(__file__).with_name(program), data]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{python} could not run {program}: {last_line}")
    return json.loads(done.stdout.splitlines()[-1])
