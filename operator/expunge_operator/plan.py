"""The parts of a scenario that say who and what there is: data, parties, grants and models."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import to_jsonable_python

from expunge.data.options import ReadOptions
from expunge.errors import InputError
from expunge.features.choices import ColumnType
from expunge.features.names import column_key
from expunge.features.pretrained import ModuleColumn
from expunge.features.schema import Schema
from expunge.models import imports
from expunge.models.capabilities import LearnsFromReports, Retrains
from expunge.models.catalogue import kind_named
from expunge.models.imported import described, unambiguous
from expunge.models.kind import Kind
from expunge.models.settings import Setting
from expunge.protocol.wire import pack_settings
from expunge.runtime.config import ImportPath, Name, Settings
from expunge.vocabulary import Audit, Relation, Role
from expunge_controller.config import Budget, Purpose
from expunge_processor.config import Transport

# `17` and `"17"` name the same subject.
SubjectId = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Days = Annotated[int, Field(ge=0, le=36_500)]

KIND_FOR_LABEL = {ColumnType.CATEGORY: "exact", ColumnType.NUMBER: "ridge"}
"""The kind of a model that names none, by the type of the label."""


class PoisonPlan(Settings):
    """Subjects, drawn at random, who enrol their records under a false label."""

    subjects: int = Field(gt=0)
    label: str
    """What they all claim."""
    copies: int = Field(default=1, gt=0, le=1_000)
    """How many times each repeats their records."""


def label_type(label: str, types: Mapping[str, ColumnType] | None) -> ColumnType | None:
    """The type that these give the label, however they spell its name."""
    return {column_key(name): given for name, given in (types or {}).items()}.get(column_key(label))


class DataPlan(Settings):
    """A scenario's `[data]`: where the records are, and who is held out or at which site."""

    path: Path | None = None
    bundled: str | None = None
    at_sites: bool | None = None
    """A simulation divides that data into a file for each site, which is then its custodian."""
    label: str = "label"
    subject: str | None = None
    read: ReadOptions | None = None
    skip: tuple[str, ...] = ()
    types: dict[str, ColumnType] | None = None
    """By column, where a draft is not to tell it. The label's says whether it is a class or a quantity."""
    left_out: tuple[str, ...] | None = None
    """The columns that the draft of the schema left out. New data may have them without a warning."""
    filters: int | None = Field(default=None, gt=0)
    """Images: draft random convolutional features instead of pixels."""
    limit: int | None = Field(default=None, gt=0)
    """Use only this many subjects: those named in the scenario, and others at random."""
    test: Path | None = None
    holdout: float = Field(default=0.2, ge=0, lt=1)
    """The share of subjects kept out of training to measure accuracy, when there is no `test` file."""
    public: Path | None = None
    """A file of records that are nobody's secret, for PATE's student. Its labels are not read."""
    public_share: float = Field(default=0, ge=0, lt=1)
    """In place of that file, the share of subjects whose records count as public. They never enrol."""
    poison: PoisonPlan | None = None
    split: Literal["even", "label", "column"] = "even"
    split_column: str | None = None
    late: tuple[SubjectId, ...] = ()
    """Subjects who are not enrolled until an event says so."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.path and self.bundled is not None:
            raise ValueError("give either path or bundled")
        if (self.split == "column") != (self.split_column is not None):
            raise ValueError('split = "column" and split_column go together')
        if self.public and self.public_share:
            raise ValueError("give either public or public_share")
        if self.public_share + (0 if self.test else self.holdout) >= 1:
            raise ValueError("holdout and public_share leave nobody to train on")
        if self.label_type and self.label_type not in KIND_FOR_LABEL:
            raise ValueError(f"{self.label!r} is the label, so its type can only be category or number")
        for name in self.column_types:
            if column_key(name) in map(column_key, (self.subject or "", *self.skip)):
                raise ValueError(f"{name!r} is skipped or says whose a row is, so it cannot have a type")
        return self

    @property
    def label_type(self) -> ColumnType | None:
        """What `types` says of the label."""
        return label_type(self.label, self.types)

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """What `types` says of the other columns."""
        types = (self.types or {}).items()
        return {name: given for name, given in types if column_key(name) != column_key(self.label)}

    def anchored(self, folder: Path) -> Self:
        """With its paths taken from this folder."""
        paths = {"path": self.path, "test": self.test, "public": self.public}
        return self.model_copy(update={key: (folder / path).resolve() for key, path in paths.items() if path})


class PartyPlan(Settings):
    """One party of a scenario."""

    name: Name
    cheat: str | None = None
    cheat_after: int = Field(default=0, ge=0)
    """How many erasures it does honestly first."""


class ProcessorPlan(PartyPlan):
    """A processor, which may be the custodian of a file."""

    data: Literal[True] | Path | None = None
    """Its own file, or `true` if only its own settings name that."""
    read: ReadOptions | None = None
    """For that file, in place of those under `[data]`."""
    system_of_record: bool | None = None
    """Whether an erasure takes a subject's records from that file."""


class GrantPlan(Settings):
    """A grant that set-up issues or delegates."""

    to: Name
    issuer: Name | None = Field(default=None, alias="from")
    """A processor. The controller if unset."""
    id: Name | None = None
    parent: Name | None = None
    purposes: tuple[Name, ...] = ()
    expires_days: Days | None = None
    depth: int | None = Field(default=None, ge=0, le=100)
    sub_processors: tuple[Name, ...] = ()
    notice_days: Days | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.issuer and (self.sub_processors or self.notice_days is not None):
            raise ValueError("only the controller's own grant can authorise sub-processors")
        return self

    @property
    def grant_id(self) -> str:
        return self.id or (f"{self.issuer[:31]}>{self.to[:31]}" if self.issuer else self.to).strip(" .")


class ModelPlan(Settings):
    """A model to train or derive. Its settings are checked against its kind."""

    name: Name
    kind: str = "exact"
    settings: dict[str, Setting] = Field(default_factory=dict)
    given: Path | None = None
    """A safetensors file of public or adopted input."""
    audit: Audit = Audit.Q1
    purpose: Name | None = None
    holder: Name | None = None
    sites: tuple[Name, ...] = ()
    masked: bool = True
    """False lets a site that cannot mask take part. The lead can then read each site's sums."""
    source: Name | None = None
    relation: Relation = Relation.TRAINED
    expect: Literal["serving", "retired", "failed"] = "serving"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.relation is Relation.TRAINED) != (self.source is None):
            raise ValueError("a derived model needs a source and a relation: replica, distilled or other")
        if self.source and not self.holder:
            raise ValueError("a derived model needs a holder")
        if self.source is None:
            kind = self.described_kind()
            if self.audit not in kind.audits:
                raise ValueError(
                    f"a {self.kind} model cannot be audited by {self.audit}; use {kind.audits[0]}"
                )
            # Text from the command line is stored as the type that the kind gives it.
            self.settings.update(
                unambiguous(self.settings)
                if imports.is_import_path(self.kind)
                else to_jsonable_python({name: getattr(kind, name) for name in self.settings})
            )
            pack_settings(self.settings)  # Refuses now what the protocol could not carry later.
        return self

    def described_kind(self) -> Kind:
        """Its kind, or a stand-in for one that is an import path: to read a scenario runs no code."""
        if imports.is_import_path(self.kind):
            return described(imports.check_path(self.kind), regresses=False)
        return kind_named(self.kind, self.settings)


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
        orders = (dict(event) for event in self.events if _Event.of(event).do == "retrain")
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
        later = (dict(event) for event in self.events if _Event.of(event).do == "model")
        return [*self.models, *(ModelPlan(**{k: e[k] for k in e.keys() - _EVERY_EVENT}) for e in later)]

    def sites(self) -> list[str]:
        """The processors that have the subjects, or that they are divided over."""
        named = [site for model in self.all_models() for site in model.sites]
        direct = [grant.to for grant in self.all_grants() if grant.issuer is None]
        holding = [plan.name for plan in self.processors if plan.data]
        return list(dict.fromkeys(holding or named or direct or [plan.name for plan in self.processors]))

    def named_subjects(self) -> list[str]:
        """Those whom the file names, who are never held out."""
        named = (s for event in map(_Event.of, self.events) for s in (event.subject, *event.subjects))
        return list(dict.fromkeys(s for s in (*self.data.late, *named) if s is not None))


# The operator plays no event. But a model that a misspelt one hid could be what asks for local privacy.
EVENTS = (
    "access|advance|attack|backup|check|check-model|command|consent|damage|delete-records|erase|extend|faults|"
    "grant|hold|join|kill|lift|lose-kit|model|predict|purge|reaudit|recheck|recover|rectify|repair|restore|"
    "restrict|retire|retrain|revoke|start|stop|unrestrict|watch"
)
_EVERY_EVENT = {"do", "say", "refused"}


class _Event(BaseModel):
    """As much of an event as bears on set-up."""

    do: Annotated[str, Field(pattern=f"^({EVENTS})$")]
    subject: SubjectId | None = None
    subjects: tuple[SubjectId, ...] = ()

    @classmethod
    def of(cls, event: object) -> Self:
        return cls.model_validate(event, from_attributes=True)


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


def with_weights_in(schema: Schema, folder: Path) -> Schema:
    """With the paths of its modules' weights taken from this folder."""
    columns = tuple(
        c.model_copy(update={"weights": str((folder / c.weights).resolve())})
        if isinstance(c, ModuleColumn)
        else c
        for c in schema.columns
    )
    return schema.model_copy(update={"columns": columns})
