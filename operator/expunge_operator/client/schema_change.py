"""Changing a folder's schema: every subject's records are encoded again, and the models are retrained.

Everything is checked first. Until the controller's one switch nothing has changed, and after it the
controller finishes by itself, so an interrupted change is simply made again.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from expunge import limits
from expunge import v1 as pb
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.drafting import Draft
from expunge.features.names import column_key
from expunge.features.schema import Schema
from expunge.models.capabilities import ReadsSchema, settings_for
from expunge.protocol import wire
from expunge.vocabulary import ModelState
from expunge_controller.private_terms import FIXED_SCHEMA
from expunge_operator.client.models import ModelCalls
from expunge_operator.client.new_records import DerivedRecords, KitRecords, NewRecords, SiteRecords
from expunge_operator.folder import schemas
from expunge_operator.inputs import new_schema
from expunge_operator.inputs.models import check_first_steps
from expunge_operator.inputs.new_data import read_test_file
from expunge_operator.inputs.population import omissions, read_data
from expunge_operator.inputs.rereading import check_rows_in_place
from expunge_operator.output import listed
from expunge_operator.party_settings import local_epsilon
from expunge_operator.plan import Plan
from expunge_operator.retraining_plan import RetrainingPlan


@dataclass(frozen=True)
class ChangedSchema:
    """What the controller has put in force."""

    schema: Schema
    remarks: list[str]
    """A line for each column that a draft left out, or that the sites differ on."""
    same_encoding: bool
    subjects: int
    """How many subjects' records were sent."""
    left_out: int
    """How many who have a basis have no records now."""
    models: list[str]
    """Those that are being retrained."""


class SchemaChange:
    """Making one checks all that the operator can, and changes nothing. Raises `ExpungeError`."""

    def __init__(self, client: ModelCalls, plan: RetrainingPlan) -> None:
        self._client, self._plan, self._folder = client, plan, client.folder
        if local_epsilon(self._folder.scenario) is not None:
            raise InputError(FIXED_SCHEMA, Reason.NOT_ALLOWED)
        client.model(plan.model)
        client.settle()
        client.follow_schema()
        self.enrolled = client.enrolled()
        self._remarks = list[str]()
        declared = new_schema.declared_schema(plan.schema_file) if plan.schema_file else None
        scenario = new_schema.changed_scenario(self._folder.scenario, plan, declared)
        register = client.register()
        # A new expansion alone needs no records that a retraining would not find anyway. The schema that
        # is in force is given again only to mend what a restore has lost.
        self._needs_records = bool(
            declared is None
            or plan.data
            or declared.digest == self._folder.schema.digest
            or register.schema.digest != self._folder.schema.digest
            or declared.columns != self._folder.schema.columns
            or not (client.sites or register.escrow)
        )
        table = self._table(scenario, declared)
        ids = self._ids(table)
        draft = Draft(declared, {}) if declared else self._draft(scenario, table, ids)
        self.schema = declared or new_schema.finished(draft, self._folder.schema, plan.add_columns)
        self._scenario = scenario.with_draft(self.schema, draft.left_out)
        read_test_file(self._scenario)
        self._records = self._new_records(table, ids)
        # Whether the new records could erase nobody from the models as they are.
        self._everything = (
            self.schema.columns != self._folder.schema.columns
            or register.schema.digest != self._folder.schema.digest
            or bool(self._records and self._records.differ())
        )
        self._refuse_missing()
        live = (m for m in register.models if m.state not in (ModelState.RETIRING, ModelState.RETIRED))
        self._models = [model for model in live if not (model.spec.source or model.spec.replaces)]
        self._orders = self._retrainings()

    def carry_out(self, progress: Callable[[int], None] = lambda done: None) -> ChangedSchema:
        """Stage the records, and have the controller switch. `settle` then waits for the retrainings."""
        client, folder, change_id = self._client, self._folder, secrets.token_hex(16)
        text, taken = self.schema.model_dump_json(exclude_none=True), set[str]()
        asked = pb.SchemaProposal(change_id=change_id, schema=text, retrainings=self._orders)
        with folder.subjects.locked():
            client.follow_schema()
            same = client.propose_schema(asked).same_encoding
            client.follow_schema()
            self._note(change_id, same)
        try:
            if self._records:
                self._records.stage(change_id, partial(self._send, change_id, taken), progress)
                self._refuse_missing()
            switch = pb.SchemaSwitch(change_id=change_id, retrainings=self._orders)
            switch.without_missing = self._plan.without_missing
            client.settle()
            with folder.subjects.locked():
                client.switch_schema(switch)
                client.follow_schema()
        except ExpungeError:
            with suppress(ExpungeError):
                client.propose_schema(pb.SchemaProposal(change_id=change_id))
                client.follow_schema()
            raise
        lacking = [pseudonym for pseudonym, held in self.enrolled.items() if not (same and held)]
        names = [order.model.spec.name for order in self._orders]
        return ChangedSchema(self.schema, self._remarks, same, len(taken), len(set(lacking) - taken), names)

    def _table(self, scenario: Plan, declared: Schema | None) -> Table | None:
        """None if the sites have the rows, or the kits have every cell that is needed."""
        client, plan = self._client, self._plan
        if client.sites or not self._needs_records:
            return None
        known = {column.name for column in self._folder.schema.columns}
        if plan.data:
            table = read_data(scenario.data)
        elif declared and not client.derived and known >= {column.name for column in declared.columns}:
            return None
        else:
            table = client.population.table
        if check_rows_in_place(self._folder, scenario.data, table) and plan.accept_changes:
            raise InputError(
                "this run's subjects are row numbers, so a row that has changed could be someone else's. "
                "Keep each enrolled cell in its row, even in a column that the schema drops"
            )
        return table

    def _ids(self, table: Table | None) -> dict[str, str]:
        """By pseudonym. A folder without kits can tell only those who are in the table."""
        if (hashed := self._folder.hashed) is None:
            return self._client.ids_of(self.enrolled)
        listed_now = hashed.pseudonyms
        names = {each: hashed.listed_name(each, listed_now) for each in set(table.subjects if table else ())}
        found = {listed_now[name]: subject for subject, name in names.items() if name}
        return {pseudonym: subject for pseudonym, subject in found.items() if pseudonym in self.enrolled}

    def _draft(self, scenario: Plan, table: Table | None, ids: dict[str, str]) -> Draft:
        notes: Sequence[str] = ()
        if table:
            people = set(map(person_of, ids.values()))
            subjects = {subject for subject in table.subjects if person_of(subject) in people}
            draft = new_schema.draft_again(self._folder, scenario, table, subjects)
        elif sites := self._client.sites:
            draft, notes = sites.draft_again(scenario, self.enrolled)
        else:
            raise InputError("a schema is drafted from a data file; give one with --data")
        skipped = set(map(column_key, scenario.data.skip))
        unasked = {name: why for name, why in draft.left_out.items() if column_key(name) not in skipped}
        self._remarks = [*omissions(unasked), *notes]
        return draft

    def _new_records(self, table: Table | None, ids: dict[str, str]) -> NewRecords | None:
        client, shared = self._client, (self.schema, self.enrolled, self._plan.accept_changes)
        if not self._needs_records:
            return None
        if client.sites:
            return SiteRecords(client, *shared, client.sites)
        records = (DerivedRecords if client.derived else KitRecords)(client, *shared, ids, table)
        records.check()
        return records

    def _refuse_missing(self) -> None:
        """Where the enrolled records stay good, it is the retraining that decides."""
        records, plan = self._records, self._plan
        if records is None or plan.without_missing or not (self._everything or plan.data):
            return
        absent, changed = (
            {p for p in each if self.enrolled[p]} for each in (records.absent, records.changed)
        )
        source = plan.data.name if plan.data else "the data"
        source = f"the files of {self._client.sites.named}" if self._client.sites else source
        causes = [f"{self._some(absent)} are not in {source}"] if absent else []
        if changed:
            causes.append(
                f"{self._some(changed)} have rows in {source} that cannot be shown to be the enrolled ones "
                "(`expunge rectify` corrects a subject, and --accept-changes takes every row as it is now)"
            )
        if causes:
            raise ExpungeError(
                Reason.RECORDS_MISMATCH if changed else Reason.NOT_FOUND,
                f"the schema is unchanged, since of the {len(self.enrolled):,} subjects who have a basis, "
                f"{', and '.join(causes)}. --without-missing goes on without them",
            )

    def _some(self, pseudonyms: set[str]) -> str:
        known = sorted(self._client.ids_of(pseudonyms).values())
        return f"{len(pseudonyms):,}" + f" (such as {listed(known[:3])})" * bool(known)

    def _retrainings(self) -> list[pb.Retraining]:
        """The named model's order, and one for each other that the new records could not erase from."""
        orders = [self._retraining(self._plan, self._client.model(self._plan.model).spec)]
        for model in self._models:
            if (spec := model.spec).name == self._plan.model or not (self._everything or model.old_encoding):
                continue
            if spec.adopted:
                raise InputError(
                    f"{spec.name} was built on given weights, and would have to be retrained without them. "
                    f"Retire it first, or retrain it in place of {self._plan.model}"
                )
            orders.append(self._retraining(RetrainingPlan(model=spec.name), spec))
        return orders

    def _retraining(self, plan: RetrainingPlan, spec: pb.ModelSpec) -> pb.Retraining:
        client = self._client
        try:
            successor = plan.successor(self._without_implied(spec), self._scenario)
            new = client.new_model(successor, self.schema)
            labels = self._records.labels if self._records else ()
            check_first_steps(self._scenario, self.schema, successor, lambda: client.people, labels)
        except InputError as error:
            message = f"{spec.name} cannot be retrained under this schema: {error.message}"
            raise InputError(message, error.reason) from None
        return pb.Retraining(model=new, without_missing=self._plan.without_missing)

    def _without_implied(self, spec: pb.ModelSpec) -> pb.ModelSpec:
        """The spec without the settings that followed from its schema, so that they follow from the new."""
        kind, old, bare = wire.described_kind(spec), self._client.schema_of(spec), deepcopy(spec)
        implied = dict(settings_for(kind, old.layout))
        implied |= kind.settings_for(old) if isinstance(kind, ReadsSchema) else {}
        for name in (name for name, value in implied.items() if spec.settings.get(name) == value):
            del bare.settings[name]
        return bare

    def _note(self, change_id: str, same_encoding: bool) -> None:
        """Before any record is staged, so that whichever command comes next can finish or undo the rest."""
        others = schemas.read(self._folder)
        others.former |= {
            model.spec.schema.digest: self._client.schema_of(model.spec) for model in self._models
        }
        others.proposal = schemas.Proposal(
            change_id=change_id, features=self.schema, data=self._scenario.data, same_encoding=same_encoding
        )
        schemas.write(self._folder, others)

    def _send(self, change_id: str, taken: set[str], records: Sequence[pb.NewRecords]) -> set[str]:
        found, batch = set[str](), pb.StagedRecords(change_id=change_id)
        size = 0
        for place, each in enumerate(records, 1):
            batch.records.append(each)
            if (size := size + each.ByteSize()) > limits.STREAM_BYTES // 8 or place == len(records):
                found.update(self._client.stage_records(batch))
                batch, size = pb.StagedRecords(change_id=change_id), 0
        taken.update(found)
        return found
