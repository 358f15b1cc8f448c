"""Making a plan from data files and the command line's choices."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from expunge.data.pictures import IDX_NAME
from expunge.errors import InputError, Reason
from expunge.vocabulary import Audit
from expunge_operator.output import in_words


def for_data_files(paths: Sequence[Path], label: object, kind: str | None) -> dict[str, Any]:
    """The values of a plan that trains one model on these files. Of several, each is a site's own."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist", Reason.NOT_FOUND)
        if path.suffix.lower() == ".toml":
            raise InputError(f"{path} is a scenario, and no data file. Its [[processors]] can name those")
        if label is None and not (path.is_dir() or IDX_NAME.search(path.name)):
            raise InputError(f"say which column of {path.name} to predict, with --label")
    values: dict[str, Any] = {"models": [{"name": kind or "exact"}], "events": []}
    if len(paths) == 1:
        path = paths[0].resolve()
        return values | {"title": f"Erasure from a model of {path.name}", "data": {"path": path}}
    names = [Path(os.path.abspath(path)).stem for path in paths]  # noqa: PTH100 - A link keeps its own name.
    taken = {"controller": "the controller", "auditor": "the auditor"}
    for name, path in zip(names, paths, strict=True):
        if name.casefold() in taken:
            raise InputError(
                f"a site is named after its file, and {path} would share the name {name!r} with "
                f"{taken[name.casefold()]}; rename the file, or name the sites in a scenario"
            )
        taken[name.casefold()] = str(path)
    sites = [{"name": name, "data": path.resolve()} for name, path in zip(names, paths, strict=True)]
    return values | {"title": f"Erasure from a model of {in_words(names)}", "data": {}, "processors": sites}


def apply_choices(
    values: dict[str, Any],
    data: Mapping[str, object],
    kind: str | None,
    audit: Audit | None,
    settings: Mapping[str, object] | None = None,
) -> None:
    """Change a plan's `[data]` and all its models in place. A choice that is `None` changes nothing."""
    values["data"] |= {key: value for key, value in data.items() if value is not None}
    for model in (*values["models"], *(event for event in values["events"] if event["do"] == "model")):
        if kind and kind != model.get("kind") and not model.get("source"):
            model.update(kind=kind, settings={})
        model["settings"] = {**model.get("settings", {}), **({} if model.get("source") else settings or {})}
        model["audit"] = audit or model.get("audit", Audit.Q1)
