"""The import paths that this process may load a model's code from.

A model's kind comes in a message from another party, and importing a module runs it. So nothing is imported
until this process's own settings, scenario or command line have allowed that very path.
"""

import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from importlib import invalidate_caches
from pathlib import Path
from pkgutil import resolve_name

from expunge.errors import InputError, Reason

LONGEST = 200
IMPORT_SECONDS = 300

_allowed: set[str] = set()


class KindUnavailable(InputError):
    """What is installed and allowed here does not give exactly one usable kind of this name."""


def is_import_path(name: str) -> bool:
    """Whether a kind's name is meant as `module:name`. No other kind has a colon in its name."""
    return ":" in name


def check_path(path: str) -> str:
    """The path, if it is written as `module:name`. Raises `InputError` otherwise."""
    module, _, name = path.partition(":")
    if len(path) > LONGEST or not all(map(str.isidentifier, (*module.split("."), *name.split(".")))):
        raise InputError(
            f"an import path is MODULE:NAME, such as sklearn.ensemble:RandomForestClassifier, with no .py "
            f"and no folder, and {path[:LONGEST]!r} is not"
        )
    return path


def allow(paths: Iterable[str], folders: Iterable[Path] = ()) -> None:
    """Let this process load these paths, and find modules in these folders, after the installed packages."""
    _allowed.update(map(check_path, paths))
    for folder in (str(folder.resolve()) for folder in folders):
        if folder not in sys.path:
            sys.path.append(folder)
    invalidate_caches()


def folders_with(paths: Iterable[str], candidates: Iterable[Path]) -> tuple[Path, ...]:
    """For each import path, the first of these folders that has its module or package, if any does."""
    folders, found = [folder.resolve() for folder in candidates], []
    for path in filter(is_import_path, paths):
        top = check_path(path).partition(":")[0].partition(".")[0]
        found += [each for each in folders if (each / f"{top}.py").is_file() or (each / top).is_dir()][:1]
    return tuple(dict.fromkeys(found))


def load(path: str) -> object:
    """What the path names. Raises `KindUnavailable` if it cannot be imported, or was never allowed."""
    if check_path(path) not in _allowed:
        raise KindUnavailable(
            f"{path} is not among the `imports` in this party's party.toml, which in a simulation come from "
            "the scenario",
            Reason.NOT_ALLOWED,
        )
    found: Future[object] = Future()
    (importing := threading.Thread(target=_resolve, args=(path, found), daemon=True)).start()
    importing.join(IMPORT_SECONDS)
    if not found.done():
        raise KindUnavailable(
            f"{path} is not imported after {IMPORT_SECONDS:g} seconds; is it waiting for a download?"
        )
    if error := found.exception():
        raise KindUnavailable(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
    return found.result()


def _resolve(path: str, found: Future[object]) -> None:
    try:
        found.set_result(resolve_name(path))
    except BaseException as error:
        found.set_exception(error)
