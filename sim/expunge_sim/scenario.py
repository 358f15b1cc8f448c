"""A scenario: a plan and the events that follow. It comes from a file, a built-in name or a data file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import model_validator

from expunge.errors import InputError, Reason
from expunge.vocabulary import Audit
from expunge_operator.drafting import apply_choices, for_data_files
from expunge_operator.plan import Plan
from expunge_sim.cheats import locate
from expunge_sim.events import AnyEvent


class Scenario(Plan):
    """A plan whose events and cheats are checked, so that a simulation can play them."""

    events: tuple[AnyEvent, ...] = ()

    @model_validator(mode="after")
    def _cheats_exist(self) -> Self:
        for role, plan in self.parties():
            if plan.cheat is not None:
                locate(role, plan.cheat)
        return self


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}


def resolve(
    source: str | Sequence[str],
    data: Mapping[str, object],
    *,
    settings: Mapping[str, object] | None = None,
    erase: Sequence[str] = (),
    seed: int | None = None,
    kind: str | None = None,
    audit: Audit | None = None,
) -> Scenario:
    """A scenario file, a built-in name or data files, with the command line's choices applied."""
    source, *more = [source] if isinstance(source, str) else source
    path = Path(source) if Path(source).is_file() else built_in().get(source, Path(source))
    if not path.exists():
        raise InputError(
            f"{source} is no file, and no built-in scenario; see `expunge scenarios`", Reason.NOT_FOUND
        )
    if path.suffix.lower() == ".toml" and not more:
        values = Scenario.read(path).model_dump(by_alias=True)
        if values["data"]["bundled"] and (data.get("label") or data.get("subject")):
            raise InputError(f"{source} uses bundled data, so --label and --subject do not apply")
    else:
        values = for_data_files([path, *map(Path, more)], data.get("label"), kind)
    apply_choices(values, data, kind, audit, settings)
    if seed is not None:
        values["seed"] = seed
    if erase:
        named = list(dict.fromkeys(name.strip() for name in erase))
        values["events"] = [*values["events"], {"do": "erase", "subjects": named, "together": False}]
    scenario = Scenario.parse(values, ", ".join([source, *more]))
    return scenario.with_modules_in(path.parent) if path.suffix.lower() == ".toml" else scenario
