"""Every subject's records under a proposed schema: from their kits and a data file, or from their sites."""

import secrets
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from expunge import limits
from expunge import v1 as pb
from expunge.arrays import Encoded
from expunge.batches import in_batches
from expunge.client.kits import KeptRecords, Kit, used_cells
from expunge.client.terms import Terms
from expunge.data.labels import respell
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge.evidence.commitments import SALT_BYTES, commit_records
from expunge.features.names import column_key
from expunge.features.schema import Schema
from expunge_operator.client.connection import FolderConnection
from expunge_operator.client.sites import FolderSites
from expunge_operator.folder.hashed_subjects import ROW_CHECKS, HashedSubjects, row_check
from expunge_operator.folder.schemas import staged_row_check
from expunge_operator.inputs.population import Population, check_sizes

# Sends some subjects' records to the controller, and returns the pseudonyms of those that it took.
Send = Callable[[Sequence[pb.NewRecords]], set[str]]


class NewRecords(ABC):
    """`enrolled` is each subject's commitment, by pseudonym. It is empty for someone left out earlier."""

    def __init__(
        self, client: FolderConnection, schema: Schema, enrolled: Mapping[str, bytes], accept_changes: bool
    ) -> None:
        self._client, self._folder, self._enrolled = client, client.folder, enrolled
        self._terms, self._accept_changes = Terms(schema, None), accept_changes
        self.absent, self.changed = set[str](), set[str]()
        """The pseudonyms of those who have no rows, and of those whose rows may not be the enrolled ones."""
        self.labels = set[str]()
        """As far as the operator sees them."""

    def differ(self) -> bool:
        """Whether, under the same columns, anyone's commitment may change."""
        return self._accept_changes

    @abstractmethod
    def stage(self, change_id: str, send: Send, progress: Callable[[int], None]) -> None:
        """Send the records of everyone who is neither absent nor changed."""


class SiteRecords(NewRecords):
    """Each site encodes its own file, so who is absent or changed is known only afterwards."""

    def __init__(
        self,
        client: FolderConnection,
        schema: Schema,
        enrolled: Mapping[str, bytes],
        accept_changes: bool,
        sites: FolderSites,
    ) -> None:
        super().__init__(client, schema, enrolled, accept_changes)
        self._sites = sites

    def stage(self, change_id: str, send: Send, progress: Callable[[int], None]) -> None:
        schema, labels = self._terms.schema, self._sites.labels
        for batch in in_batches(self._enrolled, limits.COMMITTED_SUBJECTS):
            signed = defaultdict[str, list[pb.Signed]](list)
            for site in self._sites.names:
                asked = pb.EncodeRequest(change_id=change_id, accept_changes=self._accept_changes)
                asked.pseudonyms.extend(batch)
                answers = self._sites.calls(site).encode_again(asked, schema, labels)
                for pseudonym, answer in zip(asked.pseudonyms, answers, strict=True):
                    if answer.HasField("custody"):
                        signed[pseudonym].append(answer.custody)
                    elif answer.reason:
                        mismatch = answer.reason == Reason.RECORDS_MISMATCH.name
                        (self.changed if mismatch else self.absent).add(pseudonym)
            self.absent.update(p for p in batch if p not in signed and p not in self.changed)
            whole = [p for p in signed if p not in self.absent and p not in self.changed]
            send([pb.NewRecords(pseudonym=p, replaces=self._enrolled[p], custodies=signed[p]) for p in whole])
            progress(len(batch))


class FileRecords(NewRecords):
    """From the rows of a `table`, or with none from the kits alone. `ids` is by pseudonym."""

    def __init__(
        self,
        client: FolderConnection,
        schema: Schema,
        enrolled: Mapping[str, bytes],
        accept_changes: bool,
        ids: Mapping[str, str],
        table: Table | None,
    ) -> None:
        super().__init__(client, schema, enrolled, accept_changes)
        self._ids, self._table = ids, table
        self._rows: dict[str, KeptRecords] = {}

    def check(self) -> None:
        """Find who is absent or changed, before any record is sent. Raises `InputError` for unusable data."""
        if self._table:
            self._new.table.check_against(self._terms.schema)
            check_sizes(self._new)
        for pseudonym in self._enrolled:
            subject = self._ids.get(pseudonym)
            if subject and self._table:
                subject = self._new.spelling.get(person_of(subject))
            if subject is None:
                self.absent.add(pseudonym)
            elif rows := self._rows_of(pseudonym, subject):
                self._rows[pseudonym] = rows
            else:
                (self.changed if self._table else self.absent).add(pseudonym)
        self.labels = {label for rows in self._rows.values() for label in rows.labels}

    def differ(self) -> bool:
        batches = in_batches(self._rows, limits.COMMITTED_SUBJECTS)
        openings = (each for batch in batches for each in self._openings(batch))
        return any(self._enrolled[each.pseudonym] not in (b"", commit_records(each)) for each in openings)

    def stage(self, change_id: str, send: Send, progress: Callable[[int], None]) -> None:
        progress(len(self._enrolled) - len(self._rows))
        for batch in in_batches(self._rows, limits.COMMITTED_SUBJECTS):
            records = [
                pb.NewRecords(pseudonym=pseudonym, replaces=self._enrolled[pseudonym], opening=opening)
                for pseudonym, opening in zip(batch, self._openings(batch), strict=True)
            ]
            # No erasure can empty a kit between the controller's answer and the writing of that kit.
            with self._folder.subjects.locked():
                self._keep(change_id, send(records))
            progress(len(batch))

    @abstractmethod
    def _rows_of(self, pseudonym: str, subject: str) -> KeptRecords | None:
        """A subject's new records with their salt. None if they are not known to be the enrolled ones."""

    @abstractmethod
    def _keep(self, change_id: str, pseudonyms: set[str]) -> None:
        """Keep what the folder will need of these subjects' new records, once those are in force."""

    @cached_property
    def _new(self) -> Population:
        return self._population(self._terms.schema)

    @cached_property
    def _old(self) -> Population:
        """Under those of the enrolled columns that the table still has."""
        schema, present = self._folder.schema, set(map(column_key, self._new.table.columns))
        shared = tuple(column for column in schema.columns if column_key(column.name) in present)
        return self._population(schema.model_copy(update={"columns": shared}))

    def _population(self, schema: Schema) -> Population:
        """Only of those who have a basis, so that nobody else's row can be in the way."""
        if (table := self._table) is None:
            raise InputError("the kits lack a column of this schema, so it needs --data")
        wanted = {person_of(self._ids[pseudonym]) for pseudonym in self._enrolled if pseudonym in self._ids}
        if not (rows := [row for row, subject in enumerate(table.subjects) if person_of(subject) in wanted]):
            raise InputError(f"{table.name} has none of the subjects who have a basis", Reason.NOT_FOUND)
        return Population(table.taken(rows), schema)

    def _openings(self, pseudonyms: Sequence[str]) -> Iterator[pb.Opening]:
        kept, start = [self._rows[pseudonym] for pseudonym in pseudonyms], 0
        encoded = self._terms.schema.encode([record for each in kept for record in each.records])
        for pseudonym, each in zip(pseudonyms, kept, strict=True):
            yield each.opening_for(pseudonym, encoded[start : (start := start + len(each.records))])

    def _is_enrolled(self, pseudonym: str, kept: KeptRecords, encoded: Encoded) -> bool:
        return commit_records(kept.opening_for(pseudonym, encoded)) == self._enrolled[pseudonym]


class KitRecords(FileRecords):
    """In a folder with kits. Each kit has both sets of records until the change is made or given up."""

    def check(self) -> None:
        super().check()
        for rows in self._rows.values() if self._spellings else ():
            rows.labels = respell(rows.labels, self._spellings)
        self.labels = set(respell(sorted(self.labels), self._spellings))

    @cached_property
    def _spellings(self) -> set[str]:
        return set()

    def _rows_of(self, pseudonym: str, subject: str) -> KeptRecords | None:
        kit, schema = self._kit(pseudonym), self._terms.schema
        kit = kit and self._client.kits.follow(kit)
        self._spellings.update(kit.labels if kit else ())
        if self._table is None:
            if not (kit and kit.records and kit.fits(schema)):
                return None
            records, labels = used_cells(kit.records, schema), kit.labels
        else:
            records, labels = self._new.cells_of(subject)
            own = kit and kit.records and kit.model_copy(update={"subject": subject})
            if own and own.corrected and len(own.records) == len(records) == 1 and not self._old.matches(own):
                # A file that predates a correction gives only the columns that are new.
                records, labels = used_cells([records[0] | own.records[0]], schema), own.labels
            elif self._enrolled[pseudonym] and not (self._accept_changes or (own and self._old.matches(own))):
                return None
        if kit and (kit.records, kit.labels) == (records, labels):
            return KeptRecords(
                salt=kit.salt, salt_correction=kit.salt_correction, records=records, labels=labels
            )
        # With the old salt, a receipt would confirm a guess at a cell that is dropped now.
        return KeptRecords(salt=secrets.token_bytes(SALT_BYTES), records=records, labels=labels)

    def _keep(self, change_id: str, pseudonyms: set[str]) -> None:
        kits = [kit for kit in map(self._kit, sorted(pseudonyms)) if kit]
        for kit in kits:
            kit.staged, kit.staged_for = self._rows[kit.pseudonym], change_id
        self._folder.subjects.begin(kits)
        self._folder.subjects.finish(kits)

    def _kit(self, pseudonym: str) -> Kit | None:
        kit = self._folder.subjects.usable_kit(self._ids[pseudonym])
        return kit if kit and kit.pseudonym == pseudonym else None


class DerivedRecords(FileRecords):
    """In a folder without kits. A salt follows from the id and the cells, so there is nothing to keep."""

    def _rows_of(self, pseudonym: str, subject: str) -> KeptRecords | None:
        kit = self._files.kit(subject, self._names[pseudonym]) or Kit(subject=subject, key=bytes(32))

        def kept(population: Population) -> KeptRecords:
            records, labels = population.cells_of(subject)
            salt = kit.salt or secrets.token_bytes(SALT_BYTES)
            return KeptRecords(salt=salt, salt_correction=kit.salt_correction, records=records, labels=labels)

        def is_enrolled(population: Population) -> bool:
            return self._is_enrolled(
                pseudonym, kept(population), population.encoded[population.rows[subject]]
            )

        unchecked = self._accept_changes or not self._enrolled[pseudonym]
        return kept(self._new) if unchecked or any(map(is_enrolled, self._comparable)) else None

    def _keep(self, change_id: str, pseudonyms: set[str]) -> None:
        checks = self._folder.read_note(ROW_CHECKS, {})
        names = {self._names[p]: self._rows[p] for p in pseudonyms if self._names[p] in checks}
        if names:
            staged = {n: staged_row_check(change_id, checks[n], row_check(rows)) for n, rows in names.items()}
            self._folder.write_note(ROW_CHECKS, checks | staged)

    @cached_property
    def _comparable(self) -> list[Population]:
        """The table under each schema that the enrolled records may have been encoded by."""
        with suppress(InputError):
            if len(self._old.schema.columns) == len(self._folder.schema.columns) and len(self._old.encoded):
                return [self._old, self._new]
        return [self._new]

    @cached_property
    def _files(self) -> HashedSubjects:
        if self._folder.hashed is None:
            raise InputError("this folder keeps kits")
        return self._folder.hashed

    @cached_property
    def _names(self) -> dict[str, str]:
        return {pseudonym: name for name, pseudonym in self._files.pseudonyms.items()}
