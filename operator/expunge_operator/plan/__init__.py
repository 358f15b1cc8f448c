"""A scenario as the operator reads it: its data, parties, grants and models, checked against each other."""

from collections import Counter
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from expunge.errors import InputError
from expunge.features.choices import ColumnType
from expunge.features.names import column_key
from expunge.features.schema import Schema
from expunge.models import imports
from expunge.models.capabilities import LearnsFromReports, Retrains
from expunge.models.catalogue import kind_named
from expunge.models.kind import Kind
from expunge.runtime.config import ImportPath, Settings
from expunge.vocabulary import Role
from expunge_controller.config import Budget, Purpose
from expunge_operator.plan.data import KIND_FOR_LABEL, DataPlan, label_type, with_weights_in
from expunge_operator.plan.events import EVERY_EVENT, EventOutline
from expunge_operator.plan.models import ModelPlan
from expunge_operator.plan.parties import GrantPlan, PartyPlan, ProcessorPlan
from expunge_processor.config import Transport

__all__ = ["EVALUATION", "DataPlan", "GrantPlan", "ModelPlan", "Plan", "ProcessorPlan"]


MAX_PROCESSORS = 64

# Held-out subjects consent to this alone, so that no model may train on them.
EVALUATION = "evaluation"


class Plan(Settings):
    """A scenario file as the operator reads it. Only a simulation checks and plays its events and cheats."""

    format: Literal[1] = 1
    title: str = "A run of Expunge"
    description: str = ""
    seed: int = Field(default=0, ge=0)
    start: date | None = Field(default=None, ge=date(1971, 1, 1), le=date(8000, 1, 1))
    escrow: bool | None = None
    """If unset, a deployment keeps escrow, and a simulation only if it needs that: see `keeps_escrow`."""
    imports: tuple[ImportPath, ...] | None = None
    """Import paths that a simulation's parties allow, beside its models' kinds."""
    import_folders: tuple[Path, ...] | None = None
    """Where the modules of import paths are, if they are not installed."""
    keep_records: bool = False
    """Leave the raw records with the controller until a delete-records event."""
    train_together: bool = False
    """Order every trained model before waiting for the first."""
    recheck_seconds: float = Field(default=60, gt=0)
    transport: Transport = "direct"
    data: DataPlan = DataPlan()
    privacy_budget: Budget = Budget()
    controller: PartyPlan = PartyPlan(name="controller")
    auditor: PartyPlan = PartyPlan(name="auditor")
    processors: tuple[ProcessorPlan, ...] = Field(
        default=tuple(ProcessorPlan(name=f"site-{n}") for n in (1, 2, 3)),
        min_length=1,
        max_length=MAX_PROCESSORS,
    )
    purposes: tuple[Purpose, ...] = Field(default=(Purpose(name="training"),), min_length=1)
    grants: tuple[GrantPlan, ...] | None = None
    """If unset, the controller grants every purpose to every processor."""
    models: tuple[ModelPlan, ...] = (ModelPlan(name="model"),)
    events: tuple[Any, ...] = ()
    features: Schema | None = Field(default=None, alias="schema")
    kind_from_label: bool = Field(default=False, exclude=True)
    """Set by a command that names data files and no kind, until the labels have been looked at."""

    @model_validator(mode="before")
    @classmethod
    def _kinds_follow_the_labels_type(cls, values: Any) -> Any:
        """A model that names no kind is a regression if `types` says that the label is a number."""
        match values:
            case {"data": {"types": dict(types)} as data} if (
                label_type(str(data.get("label", "label")), types) == ColumnType.NUMBER
            ):
                kind, models = KIND_FOR_LABEL[ColumnType.NUMBER], values.get("models", [{"name": "model"}])
                if isinstance(models, list | tuple):
                    models = [{"kind": kind} | each if isinstance(each, dict) else each for each in models]
                return {**values, "models": models}
        return values

    def with_draft(self, schema: Schema, left_out: Collection[str]) -> Self:
        """With this schema, and a note of the columns that its draft left out."""
        skipped = set(map(column_key, self.data.skip))
        names = tuple(name for name in left_out if column_key(name) not in skipped) or self.data.left_out
        data = self.data.model_copy(update={"left_out": names})
        return self.model_copy(update={"features": schema, "data": data})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parties = [plan.name for _, plan in self.parties()]
        purposes = [purpose.name for purpose in self.purposes]
        models = [model.name for model in self.all_models()]
        for what, names in (("party", parties), ("purpose", [*purposes, EVALUATION])):
            _refuse_repeats(what, names)
        _refuse_repeats("model", [model.name for model in self.models])
        self.named_subjects()
        known = {
            "party": parties,
            "processor": parties[2:],
            "purpose": [*purposes, EVALUATION],
            "model": models,
        }
        for part in (*self.all_grants(), *self.all_models(), *self.events):
            for field, what in _REFERENCES.items():
                value = getattr(part, field, None) or ()
                for name in (value,) if isinstance(value, str) else value:
                    if name not in known[what]:
                        raise ValueError(
                            f"there is no {what} called {name!r}; there are {', '.join(known[what])}"
                        )
        return self

    @model_validator(mode="after")
    def _records_have_one_source(self) -> Self:
        data, files = self.data, [plan for plan in self.processors if plan.data]
        if bool(files) == bool(data.path or data.bundled is not None):
            raise ValueError("give either path or bundled under [data], or else data under [[processors]]")
        for plan in self.processors:
            if plan.read and not plan.data:
                raise ValueError(f"{plan.name} has no data of its own, so read does not apply to it")
            if plan.system_of_record and plan.name not in self.custodians:
                raise ValueError(f"{plan.name} has no data of its own, so it cannot be a system_of_record")
        divided = {"at_sites": data.at_sites, "split": data.split != "even"}
        for name in (name for name, given in divided.items() if given and files):
            raise ValueError(f"{name} divides one file among the sites, and these sites have their own")
        moved = {"poison": data.poison, "public_share": data.public_share}
        for name in (name for name, given in moved.items() if given and self.custodians):
            raise ValueError(f"{name} needs the subjects' records, which stay at their sites here")
        for model in self.all_models() if self.custodians else ():
            if not model.source and isinstance(model.described_kind(), LearnsFromReports):
                raise ValueError(f"a {model.kind} model needs reports from devices, which no site can make")
        users = {data.test: "the test file", data.public: "the public file"}
        for plan in (plan for plan in files if isinstance(plan.data, Path)):
            if (user := users.setdefault(Path(str(plan.data)), own := f"{plan.name}'s file")) != own:
                raise ValueError(f"{plan.data} cannot be both {user} and {own}")
        return self

    @model_validator(mode="after")
    def _can_retrain(self) -> Self:
        if self.escrow is False and not (self.keep_records or self.custodians):
            for model in self._retraining():
                raise ValueError(
                    f"an erasure trains a {model.kind} model again, which needs everyone's records; "
                    "leave out escrow = false, or set keep_records = true"
                )
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """A scenario with its paths taken from the file's own folder."""
        scenario, folder = cls.load(path), path.parent

        def anchored(part: Settings) -> Settings:
            paths = {key: getattr(part, key, None) for key in ("given", "data", "schema_file")}
            found = {key: (folder / path).resolve() for key, path in paths.items() if isinstance(path, Path)}
            return part.model_copy(update=found) if found else part

        names = ("models", "events", "processors")
        parts = {name: tuple(map(anchored, getattr(scenario, name))) for name in names}
        schema = scenario.features and with_weights_in(scenario.features, folder)
        modules = tuple((folder / each).resolve() for each in scenario.import_folders or ()) or None
        found = {"data": scenario.data.anchored(folder), "features": schema, "import_folders": modules}
        return scenario.model_copy(update=parts | found).with_modules_in(folder)

    def import_paths(self) -> list[str]:
        """Every import path that the scenario names."""
        kinds = (model.kind for model in self._trained_models())
        return list(dict.fromkeys([*filter(imports.is_import_path, kinds), *(self.imports or ())]))

    def with_modules_in(self, folder: Path) -> Self:
        """With this among its `import_folders`, if it has a module that none of those has."""
        known = self.import_folders or ()
        found = imports.folders_with(self.import_paths(), [*known, folder])
        return self.model_copy(update={"import_folders": tuple(dict.fromkeys([*known, *found])) or None})

    def kind_of(self, model: ModelPlan) -> Kind:
        """The kind of a model that the operator orders. One that is an import path is imported here."""
        if imports.is_import_path(model.kind):
            known = self.import_folders or ()
            imports.allow([model.kind], [*known, *imports.folders_with([model.kind], [*known, Path.cwd()])])
        return kind_named(model.kind, model.settings)

    @property
    def keeps_escrow(self) -> bool:
        """By default, whether a model must be retrained at each erasure, and no site has a file for that."""
        return bool(self._retraining() and not self.custodians) if self.escrow is None else self.escrow

    def _retraining(self) -> list[ModelPlan]:
        return [model for model in self._trained_models() if isinstance(model.described_kind(), Retrains)]

    def _trained_models(self) -> list[ModelPlan]:
        """With one more for each kind that an event retrains a model as."""
        orders = (dict(event) for event in self.events if EventOutline.of(event).do == "retrain")
        later = (ModelPlan(name=order["model"], kind=order["kind"]) for order in orders if order.get("kind"))
        return [*(model for model in self.all_models() if not model.source), *later]

    def for_deployment(self) -> Self:
        """With the defaults that differ in a deployment."""
        if self.data.at_sites:
            raise InputError("at_sites is for simulations; in a deployment each site has data of its own")
        return self.model_copy(update={"escrow": self.escrow is not False})

    def without_site_files(self) -> Self:
        """As a deployment's operator keeps it: it says which sites have files, and not where those are."""
        processors = tuple(p.model_copy(update={"data": True}) if p.data else p for p in self.processors)
        return self.model_copy(update={"processors": processors})

    @property
    def custodians(self) -> list[str]:
        """The processors that keep their own subjects' records. If there are none, the controller does."""
        return self.sites() if self.data.at_sites else [plan.name for plan in self.processors if plan.data]

    def parties(self) -> list[tuple[Role, PartyPlan]]:
        leading = [(Role.CONTROLLER, self.controller), (Role.AUDITOR, self.auditor)]
        return [*leading, *((Role.PROCESSOR, plan) for plan in self.processors)]

    def all_grants(self) -> tuple[GrantPlan, ...]:
        return (
            tuple(GrantPlan(to=plan.name) for plan in self.processors) if self.grants is None else self.grants
        )

    def all_models(self) -> list[ModelPlan]:
        """The models made at set-up, then those that events order."""
        later = (dict(event) for event in self.events if EventOutline.of(event).do == "model")
        return [*self.models, *(ModelPlan(**{k: e[k] for k in e.keys() - EVERY_EVENT}) for e in later)]

    def sites(self) -> list[str]:
        """The processors that have the subjects, or that they are divided over."""
        named = [site for model in self.all_models() for site in model.sites]
        direct = [grant.to for grant in self.all_grants() if grant.issuer is None]
        holding = [plan.name for plan in self.processors if plan.data]
        return list(dict.fromkeys(holding or named or direct or [plan.name for plan in self.processors]))

    def named_subjects(self) -> list[str]:
        """Those whom the file names, who are never held out."""
        named = (s for event in map(EventOutline.of, self.events) for s in (event.subject, *event.subjects))
        return list(dict.fromkeys(s for s in (*self.data.late, *named) if s is not None))


# The fields that name something declared elsewhere in the file.
_REFERENCES = {
    "to": "processor",
    "issuer": "processor",
    "sub_processors": "processor",
    "holder": "processor",
    "sites": "processor",
    "party": "party",
    "purpose": "purpose",
    "purposes": "purpose",
    "source": "model",
    "model": "model",
    "verdicts": "model",
}


def _refuse_repeats(what: str, names: list[str]) -> None:
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ValueError(f"the {what} name {name!r} is taken")
