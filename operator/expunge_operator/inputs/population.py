"""The people of a run: their records, who is held out, and which site each belongs to."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from expunge import limits
from expunge.arrays import Encoded
from expunge.client.kits import Kit, used_cells
from expunge.data.bundled import bundled_table
from expunge.data.labels import respell
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table, read_table
from expunge.errors import InputError, Reason
from expunge.features.cells import Record, fold, number
from expunge.features.drafting import Draft
from expunge.features.drafting.crosses import has_too_many_crosses
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.layout import Layout
from expunge.features.names import find_column
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models.capabilities import privacy_of
from expunge.models.kind import Rows
from expunge_operator.inputs.draws import Draw, draw_parts, require_subject
from expunge_operator.inputs.poison import poison
from expunge_operator.party_settings import has_private_model, local_epsilon, trained_kinds
from expunge_operator.plan import DataPlan, Plan

# Gives the labels that many of those who are held out have.
SharedLabels = Callable[[], Collection[str]]


def read_data(plan: DataPlan) -> Table:
    if plan.path is None:
        return bundled_table(plan.bundled or "")
    return read_table(plan.path, label=plan.label, subject=plan.subject, options=plan.read)


def omissions(left_out: Mapping[str, str]) -> list[str]:
    """A line for each column that a draft does not use."""
    return [f"{name}: left out, {why}" for name, why in left_out.items()]


@dataclass
class Population:
    """A table, its schema, and the part that each subject plays."""

    table: Table
    schema: Schema
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that a drafted schema does not use, and why."""
    members: list[str] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)
    public: Table | None = None
    published: list[str] = field(default_factory=list)
    """The subjects whose records are the public ones."""
    poisoners: list[str] = field(default_factory=list)
    draw: Draw = field(default_factory=Draw)

    def __post_init__(self) -> None:
        self.table = self.table.with_dates_for(self.schema)

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        return self.table.rows_by_subject()

    @property
    def everyone(self) -> Collection[str]:
        """The ids in the table."""
        return self.rows

    @cached_property
    def spelling(self) -> dict[str, str]:
        """How the table writes each person's id."""
        return {person_of(subject): subject for subject in self.rows}

    @cached_property
    def encoded(self) -> Encoded:
        return self.table.encode(self.schema)

    def omissions(self) -> list[str]:
        return omissions(self.left_out)

    def cautions(self) -> list[str]:
        """What the operator should know of a schema that is too fine for so few members."""
        width = sum(c.block.size for c in self.schema.columns if not isinstance(c, TextColumn))
        records = sum(len(self.rows[subject]) for subject in self.members)
        firsts = [self.rows[subject][0] for subject in self.members]
        crosses = [
            "The schema has more crosses than its columns and these subjects support, so a model's stored "
            "sums can give away records with rare values. Lower crosses, or draft the schema again."
        ] * has_too_many_crosses(self.schema.layout, self.encoded, firsts)
        features = [
            f"There are {width:,} features and only {records:,} records. Each record then decides much of a "
            "model, so the noise that hides an erasure costs much accuracy. Use fewer features or more "
            "subjects, or set noise = 0, which lets customers rebuild whoever is erased."
        ] * (width > records > 0)
        return self.rare_features() + crosses + features

    def rare_features(self) -> list[str]:
        """A sentence that names the columns with a feature that few members use, if there are any.

        A declared schema can have such features. Those of a text do no harm: its sums are stored with noise.
        """
        spans = [self.rows[subject] for subject in self.members]
        if not spans:
            return []
        used = (self.encoded > 0)[list(chain.from_iterable(spans))]
        if len(used) > len(spans):
            used = np.logical_or.reduceat(used, np.cumsum([0, *map(len, spans[:-1])]))
        users = used.sum(axis=0)
        ends = np.cumsum([column.block.size for column in self.schema.columns])
        names = [
            column.name
            for column, counts in zip(self.schema.columns, np.split(users, ends[:-1]), strict=True)
            if not isinstance(column, TextColumn) and ((counts > 0) & (counts < LEAST_SUBJECTS)).any()
        ]
        listed = ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
        return [
            f"Fewer than {LEAST_SUBJECTS} subjects use some features of {listed}. A model's stored sums can "
            "give away those subjects' records; make the schema coarser, or train on more subjects."
        ] * bool(names)

    def rows_of(self, subject: str) -> list[int]:
        require_subject(subject, self.table.name, self.rows)
        return self.rows[subject]

    def records_of(self, subjects: Iterable[str], layout: Layout) -> Rows:
        """These subjects' records, as a model with this layout sees them."""
        rows = [row for subject in subjects for row in self.rows[subject]]
        return Rows(layout.design(self.encoded[rows]), np.array(self.table.labels, dtype=np.str_)[rows])

    def cells_of(self, subject: str) -> tuple[list[Record], list[str]]:
        """A subject's records and labels for their kit, with only the schema's columns, named as there."""
        table, rows = self.table, self.rows[subject]
        records = [table.records[row] for row in rows]
        labels = [table.labels[row] for row in rows]
        if all(each.keys() == self._columns.keys() for each in records):
            return list(map(dict, records)), labels
        if not records[0].keys() >= self._columns.keys():
            names = {find_column(name, table.columns): name for name in self._columns}
            records = [{names.get(name, name): cell for name, cell in each.items()} for each in records]
        return used_cells(records, self.schema), labels

    def matches(self, kit: Kit) -> bool:
        """Whether a subject's rows are the records in their kit, however each value is written."""

        def compared(records: Iterable[Record], labels: Iterable[str]) -> Counter[tuple[str, ...]]:
            return Counter(
                (label, *(_plain(record.get(column, "")) for column in self._columns))
                for record, label in zip(records, labels, strict=False)
            )

        records, labels = self.cells_of(kit.subject)
        return (records, labels) == (kit.records, kit.labels) or (
            compared(records, respell(labels, set(kit.labels))) == compared(kit.records, kit.labels)
        )

    @cached_property
    def _columns(self) -> dict[str, None]:
        return dict.fromkeys(column.name for column in self.schema.columns)


def _plain(cell: str) -> str:
    """One spelling of a cell's value, since two files may write it differently."""
    return fold(cell) if (value := number(cell)) is None else repr(value)


def read_population(scenario: Plan, table: Table | None = None, first: Draw | None = None) -> Population:
    """The people of a scenario, with no check of its models, which may have been trained long ago.

    Given the `first` draw, everyone who is still in the table keeps the part that it gave them.
    """
    plan, table = scenario.data, table or read_data(scenario.data)
    rows = table.rows_by_subject()
    for subject in scenario.named_subjects():
        require_subject(subject, table.name, rows)
    # Where the label is the person, a model cannot know anyone who is held out.
    named, others, held_out, published = draw_parts(
        scenario, list(rows), first, hold_out=table.labels != table.subjects
    )
    draw = first or Draw(len(table.subjects), held_out, published, others if plan.limit else None)
    public = table.of_subjects(published) if published else None
    if plan.public:
        if plan.path and plan.public.resolve() == plan.path.resolve():
            raise InputError(f"{table.name} cannot be both the private data and the public records")
        public = read_table(plan.public, label=None, options=plan.read)
    poisoners: list[str] = []
    if plan.poison:
        table, poisoners = poison(table, plan.poison, others)
    members = [subject for subject in (*named, *others) if subject not in plan.late]
    draft = draft_for(scenario, table, members, [*held_out, *published])
    population = Population(table, draft.schema, draft.left_out, members, held_out, draw=draw)
    population.public, population.published, population.poisoners = public, published, poisoners
    if local_epsilon(scenario) is None:
        population.sites = divide(table, plan, [*named, *others], scenario.sites())
    else:
        # A site that follows from a person's values would give those away, so the controller chooses it.
        population.sites = dict.fromkeys([*named, *others], "")
    check_sizes(population)
    return population


def draft_for(scenario: Plan, table: Table, members: list[str], outsiders: list[str]) -> Draft:
    """A draft is no private release, so for a private model it is made from people who are not in it."""
    plan, private = scenario.data, has_private_model(scenario)
    outside = None
    if scenario.features:
        draft = Draft(scenario.features, {})
    elif not private or table.images:
        draft = table.draft(plan.skip, types=plan.column_types, filters=plan.filters, trained=members)
    elif outsiders:
        outside = replace(
            table.of_subjects(outsiders), name=f"the part of {table.name} that is not trained on"
        )
        draft = outside.draft(plan.skip, types=plan.column_types, filters=plan.filters)
    elif source := outside_file(plan):
        outside = read_table(source, label=None, options=plan.read)
        skipped = {find_column(name, table.columns) for name in plan.skip}
        wanted = {find_column(name, outside.columns) for name in table.columns if name not in skipped}
        outside = replace(outside, columns=[name for name in outside.columns if name in wanted])
        draft = outside.draft(types=plan.column_types, filters=plan.filters)
    else:
        draft = table.draft(plan.skip, types=plan.column_types, filters=plan.filters, trained=members)
    schema = draft.schema
    if outside:
        schema = draft.for_private_models().schema.model_copy(update={"drafted_from_subjects": False})
    shared = (lambda: _shared_labels(table.of_subjects(outsiders))) if outsiders else None
    return replace(draft, schema=with_public_classes(scenario, schema, shared))


def outside_file(plan: DataPlan) -> Path | None:
    """A file of people who are not trained on, if the plan has one."""
    return next((path for path in (plan.test, plan.public) if path not in (None, plan.path)), None)


def with_public_classes(scenario: Plan, schema: Schema, shared: SharedLabels | None) -> Schema:
    """With the classes, as far as they can be known without a look at anyone who is trained on."""
    if schema.classes or schema.drafted_from_subjects:
        return schema
    return schema.model_copy(update={"classes": _public_classes(scenario, shared)})


def _public_classes(scenario: Plan, shared: SharedLabels | None) -> tuple[str, ...] | None:
    plan = scenario.data
    if plan.bundled:
        classes = set(bundled_table(plan.bundled).labels)
    elif not any(privacy_of(kind) and not kind.classes_of(()) for kind in trained_kinds(scenario)):
        return None
    elif shared:
        classes = set(shared())
    elif plan.test not in (None, plan.path):
        classes = _shared_labels(read_table(plan.test, label=plan.label, options=plan.read))
    else:
        return None
    return tuple(sorted(classes)) if 0 < len(classes) <= limits.CLASSES else None


def _shared_labels(table: Table) -> set[str]:
    """A label that only one person has would stand for that person in the schema."""
    holders = Counter(label for label, _ in set(zip(table.labels, table.subjects, strict=True)))
    noisy = Noisy(len(set(table.subjects)))
    return {label for label, count in holders.items() if count >= noisy.threshold(2)}


def divide(table: Table, plan: DataPlan, subjects: list[str], sites: list[str]) -> dict[str, str]:
    """The site of each of these subjects, as the plan's `split` says."""
    rows = table.rows_by_subject()
    first = {subject: rows[subject][0] for subject in subjects}
    if plan.split == "label":
        ordered = sorted(subjects, key=lambda subject: table.labels[first[subject]])
        return {subject: sites[place * len(sites) // len(ordered)] for place, subject in enumerate(ordered)}
    if plan.split_column is None:
        return {subject: sites[place % len(sites)] for place, subject in enumerate(subjects)}
    column = find_column(plan.split_column, table.columns)
    values = {subject: table.records[row][column].casefold() for subject, row in first.items()}
    # A value that is a site's name goes to that site. The rest are dealt out in turn.
    homes = {value: sites[place % len(sites)] for place, value in enumerate(sorted(set(values.values())))}
    homes |= {site.casefold(): site for site in sites}
    return {subject: homes[value] for subject, value in values.items()}


def check_sizes(population: Population) -> None:
    """Raises `InputError` for a record that cannot be encoded, or a subject or label that is too large."""
    table, width = population.table, population.encoded.shape[1]
    subject, rows = max(population.rows.items(), key=lambda item: len(item[1]))
    if len(rows) > (most := limits.SUBJECT_BYTES // (2 * width + limits.LABEL_BYTES)):
        message = f"{table.name}: subject {subject!r} has {len(rows):,} records, and the limit is {most:,}"
        raise InputError(message, Reason.TOO_LARGE)
    for label in set(table.labels):
        if len(label.encode()) > limits.LABEL_BYTES:
            row = table.lines[table.labels.index(label)]
            raise InputError(
                f"{table.name}, row {row}: the label is over {limits.LABEL_BYTES} bytes", Reason.TOO_LARGE
            )
