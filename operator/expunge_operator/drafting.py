"""Making a plan from a data file and the command line's choices."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expunge.data.pictures import IDX_NAME
from expunge.errors import InputError, Reason
from expunge.vocabulary import Audit


def for_data_file(path: Path, label: object, kind: str | None) -> dict[str, Any]:
    """The values of a plan that trains one model on this file."""
    if not path.exists():
        raise InputError(f"{path} does not exist", Reason.NOT_FOUND)
    if label is None and not (path.is_dir() or IDX_NAME.search(path.name)):
        raise InputError(f"say which column of {path.name} to predict, with --label")
    values = {"title": f"Erasure from a model of {path.resolve().name}", "data": {"path": path.resolve()}}
    return values | {"models": [{"name": kind or "exact"}], "events": []}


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
