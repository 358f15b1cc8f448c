"""Making a plan from data files and the command line's choices."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from expunge import limits
from expunge.data.pictures import IDX_NAME
from expunge.errors import InputError, Reason
from expunge.features.names import column_key
from expunge.vocabulary import Audit
from expunge_operator.output import in_words
from expunge_operator.plan.data import KIND_FOR_LABEL, label_type


def for_data_files(paths: Sequence[Path], label: object, kind: str | None) -> dict[str, Any]:
    """The values of a plan that trains one model on these files. Of several, each is a site's own."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist", Reason.NOT_FOUND)
        if path.suffix.lower() == ".toml":
            raise InputError(f"{path} is a scenario, and no data file. Its [[processors]] can name those")
        if label is None and not (path.is_dir() or IDX_NAME.search(path.name)):
            raise InputError(f"say which column of {path.name} to predict, with --label")
    name = (kind or "exact")[-limits.NAME_CHARACTERS :].strip(" .")
    values: dict[str, Any] = {"models": [{"name": name}], "events": []}
    values["kind_from_label"] = kind is None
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
    data: Mapping[str, Any],
    kind: str | None,
    audit: Audit | None,
    settings: Mapping[str, object] | None = None,
) -> None:
    """Change a plan's `[data]` and all its models in place. A choice that is `None` changes nothing."""
    kept, chosen = values["data"], {key: value for key, value in data.items() if value is not None}
    label = chosen.get("label") or kept.get("label", "")
    by_label = (given := label_type(label, chosen.get("types"))) and KIND_FOR_LABEL.get(given)
    typed = [name for name in chosen.get("types", ()) if column_key(name) != column_key(label)]
    if values.get("schema") and (typed or chosen.get("skip")):
        raise InputError(
            "the scenario has its schema already, so --skip and --type would change nothing; edit its "
            "[schema], or give them to `expunge init`"
        )
    if "skip" in chosen:
        if column_key(label) in map(column_key, chosen["skip"]):
            raise InputError(f"{label!r} is the label, so it cannot be skipped")
        # The subjects' ids are never a feature.
        subject = column_key(chosen.get("subject") or kept.get("subject") or "")
        chosen["skip"] = [*kept.get("skip", ()), *(n for n in chosen["skip"] if column_key(n) != subject)]
    if "types" in chosen:
        chosen["types"] = (kept.get("types") or {}) | chosen["types"]
    kept |= chosen
    for model in (*values["models"], *(event for event in values["events"] if event["do"] == "model")):
        own = kind or (by_label if model.get("kind") in KIND_FOR_LABEL.values() else None)
        if own and own != model.get("kind") and not model.get("source"):
            model.update(kind=own, settings={})
        model["settings"] = {**model.get("settings", {}), **({} if model.get("source") else settings or {})}
        model["audit"] = audit or model.get("audit", Audit.Q1)
