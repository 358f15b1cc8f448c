"""Running the `expunge` command and the workloads of this code, or of another commit."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from compileall import compile_dir
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from expunge.errors import InputError
from expunge_sim.bench.peers import workloads


@dataclass(frozen=True)
class Commit:
    """One side of a comparison. By default it is the code that is running."""

    name: str = "this code"
    python: Path = Path(sys.executable)
    entry_point: str = "expunge_cli:main"
    variables: Mapping[str, str] = field(default_factory=dict)

    def command(self, *arguments: str | Path) -> None:
        """Run its `expunge` command. Raises `InputError` unless that exits with 0."""
        module, function = self.entry_point.split(":")
        program = f"import sys; from {module} import {function}; sys.exit({function}())"
        command: list[str | Path] = [self.python, "-P", "-c", program, *arguments]
        environment = {**os.environ, **self.variables}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if done.returncode:
            raise self._failure(f"expunge {arguments[0]}", done.stderr or done.stdout)

    @contextmanager
    def workloads(self) -> Iterator[Callable[..., Any]]:
        """Yields a function that calls a method of `Workloads`, by name, in a process of this commit's."""
        command: list[str | Path] = [self.python, "-P", workloads.__file__]
        pipe, environment = subprocess.PIPE, {**os.environ, **self.variables}
        with (
            TemporaryFile("w+") as errors,
            subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=errors, env=environment) as process,
        ):

            def call(method: str, *arguments: object) -> Any:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
                if answer := process.stdout.readline():
                    return json.loads(answer)
                process.wait()
                errors.seek(0)
                raise self._failure("the workloads", errors.read())

            yield call

    def _failure(self, what: str, output: str) -> InputError:
        last_line = output.strip().rpartition("\n")[2]
        return InputError(f"{self.name} could not run {what} with {self.python}: {last_line}")


@contextmanager
def earlier_commit(source: str) -> Iterator[Commit]:
    """A checkout's folder, or a revision of this code's repository. Nothing is fetched or installed."""
    if (Path(source) / "pyproject.toml").is_file():
        yield _checkout(source, Path(source).resolve())
        return
    with TemporaryDirectory() as folder:
        _export(source, tree := Path(folder, "tree"))
        # As an installation would, so that no start of a command has to.
        compile_dir(tree, quiet=2)
        yield _checkout(source, tree)


def _export(revision: str, tree: Path) -> None:
    here, archive, problem = Path(__file__).parent, tree.with_suffix(".zip"), "git is not installed"
    if shutil.which("git"):
        try:
            root = _git(here, "rev-parse", "--show-toplevel")
            _git(Path(root), "archive", f"--output={archive}", "--end-of-options", revision)
            return shutil.unpack_archive(archive, tree)
        except subprocess.CalledProcessError as error:
            problem = error.stderr.strip().removeprefix("fatal: ")
    raise InputError(f"{revision} is no checkout's folder, and no commit of Expunge's repository: {problem}")


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _checkout(name: str, tree: Path) -> Commit:
    """Its own packages come before any that are installed. The rest are its `.venv`'s, or else ours."""
    try:
        project = tomllib.loads((tree / "pyproject.toml").read_text())
        entry_point = project["project"]["scripts"]["expunge"]
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    except (OSError, ValueError, KeyError):
        raise InputError(f"{name} does not have Expunge's pyproject.toml") from None
    python = own if (own := tree / ".venv/bin/python").exists() else Path(sys.executable)
    path = os.pathsep.join(str((tree / package).parent) for package in packages)
    return Commit(name, python, entry_point, {"PYTHONPATH": path})
