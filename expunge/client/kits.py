"""A subject's kit, which stands for their own device: key, salt, records and receipts."""

import json
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field, ValidationError, model_validator

from expunge.arrays import Encoded
from expunge.client.terms import Terms
from expunge.errors import ExpungeError, InputError, first_problem
from expunge.evidence.commitments import SALT_BYTES, commit_records, pseudonym_of, tagged_hash
from expunge.evidence.dsse import Base64
from expunge.evidence.signing import Signer, peek
from expunge.features.cells import Record
from expunge.features.schema import Schema
from expunge.privacy.noise import Keyed, drawing_from
from expunge.privacy.reports import randomise
from expunge.protocol import wire
from expunge.runtime.storage.files import replace_file
from expunge.v1 import Access, Opening, Receipt, Records, Signed

_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)


class Report(BaseModel):
    """Under local privacy, the one randomised record that leaves the device. An erasure needs it again."""

    steps: Base64
    label: str


class KeptRecords(BaseModel):
    """One set of a subject's records, with all that it takes to open their commitment."""

    salt: Base64 = b""
    salt_correction: Base64 = Field(default=b"", max_length=SALT_BYTES)
    """Set by `trim`: it turns the salt of the cells that are left into the one that was enrolled."""
    records: list[Record] = Field(default_factory=list)
    labels: list[str] = Field(default_factory=list)
    report: Report | None = None

    def opening_for(self, pseudonym: str, encoded: Encoded) -> Opening:
        """The records, encoded like this, with their salt. If there is a report, it stands for them."""
        if self.report:
            records = Records(steps=self.report.steps, labels=[self.report.label])
        else:
            records = Records(steps=wire.pack_encoded(encoded), labels=self.labels)
        return Opening(pseudonym=pseudonym, salt=self._opening_salt(), records=records)

    def _opening_salt(self) -> bytes:
        cells = [self.records, self.labels] if self.report else self.records
        salt = tagged_hash("salt", self.salt, _SORTED.encode(cells).encode())
        return _xor(salt, self.salt_correction) if self.salt_correction else salt


class Kit(KeptRecords):
    """All that a subject keeps in order to use their rights. Whoever has it can act as them."""

    format: Literal[3] = 3
    subject: str
    key: Base64 = Field(min_length=32, max_length=32)
    site: str = ""
    enrolments: int = Field(default=0, ge=0, lt=2**62)
    """The sequence number of the latest enrolment that was signed."""
    unanswered: bool = False
    """Whether that enrolment has no receipt, so that the controller may or may not have it."""
    petitions: int = Field(default=0, ge=0, lt=2**62)
    receipts: list[Base64] = Field(default_factory=list)
    """The controller's signed Receipt for each enrolment, oldest first."""
    proposed: list[KeptRecords] = Field(default_factory=list)
    """Corrected records that the controller may or may not have taken. `follow` finds out."""
    former: list[KeptRecords] = Field(default_factory=list)
    """Records that a correction replaces, until it is certified, or that a change of schema left out."""
    staged: KeptRecords | None = None
    """The records under a proposed schema."""
    staged_for: str = ""
    """The id of that change. It stays once the records have taken the place of the old ones."""
    corrected: bool = False
    """Whether the records come from a correction, and so may differ from the data file's."""

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, values: Any) -> Any:
        match values:
            case {"format": 1}:
                return values | {
                    "format": 3,
                    "receipts": [values["receipt"]] if values.get("receipt") else [],
                }
            case {"format": 2}:
                return values | {"format": 3}
        return values

    @classmethod
    def create(
        cls, subject: str, records: list[Record], labels: list[str], terms: Terms | None = None
    ) -> Self:
        """A kit with a new key, for these records. Each record maps a column's name to its text.

        Given the terms, it takes only the schema's columns. Otherwise its first consent drops the others.
        """
        records = used_cells(records, terms.schema) if terms else records
        key, salt = secrets.token_bytes(32), secrets.token_bytes(SALT_BYTES)
        return cls(subject=subject, key=key, salt=salt, records=records, labels=labels)

    @classmethod
    def with_key(cls, subject: str, signer: Signer) -> Self:
        """An empty kit with this key, whose public half need not be worked out again."""
        kit = cls(subject=subject, key=signer.private_key)
        vars(kit).update(signer=signer, pseudonym=pseudonym_of(signer.public_key))
        return kit

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises `InputError` if the file is not a kit."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is not a kit ({first_problem(error)})") from None

    def write(self, path: Path) -> None:
        replace_file(path, self.model_dump_json(), 0o600)

    @cached_property
    def signer(self) -> Signer:
        return Signer("", self.key)

    @cached_property
    def pseudonym(self) -> str:
        return pseudonym_of(self.signer.public_key)

    @property
    def filled(self) -> bool:
        """Whether it holds anything that an erasure takes out."""
        others = self.proposed or self.former or self.staged
        return bool(self.records or self.labels or self.salt or self.report or others)

    def fits(self, schema: Schema) -> bool:
        """Whether each record has a label, and a cell for every column of the schema."""
        columns = {column.name for column in schema.columns}
        return len(self.records) == len(self.labels) and all(columns <= each.keys() for each in self.records)

    def needs_trimming(self, schema: Schema) -> bool:
        """Whether its records are whole, and have cells that the schema does not use."""
        return self.fits(schema) and any(len(each) > len(schema.columns) for each in self.records)

    def trim(self, terms: Terms) -> bool:
        """Drop the cells that the schema does not use, and return whether it did.

        It does so only if the records match the latest receipt, which shows that these are the right terms.
        The salt is replaced, so that nothing is left with which to test a guess at a dropped cell.
        """
        if not self.needs_trimming(terms.schema) or not self.opens(last_receipt(self), terms):
            return False
        enrolled = self._opening_salt()
        self.salt, self.salt_correction = secrets.token_bytes(SALT_BYTES), b""
        self.records = used_cells(self.records, terms.schema)
        self.salt_correction = _xor(self._opening_salt(), enrolled)
        return True

    def opens(self, receipt: Receipt, terms: Terms) -> bool:
        """Whether its records are the ones that this receipt was given for."""
        try:
            return bool(self.records) and commit_records(self.opening(terms)) == receipt.commitment
        except InputError:
            return False

    def fill(self, records: list[Record], labels: list[str]) -> None:
        self.salt, self.salt_correction = secrets.token_bytes(SALT_BYTES), b""
        self.records, self.labels, self.corrected = records, labels, False

    def with_records(self, records: list[Record], labels: list[str], terms: Terms, salt: bytes = b"") -> Self:
        """A copy that has these records in place of its own, under this salt or a new one."""
        kept = KeptRecords(salt=salt or secrets.token_bytes(SALT_BYTES), labels=labels)
        kept.records = used_cells(records, terms.schema)
        kept.salt_correction = self.salt_correction if salt else b""
        other = self._with(kept)
        other.randomise(terms, terms.schema.encode(other.records))
        return other

    def propose(self, records: list[Record], labels: list[str], terms: Terms) -> Self:
        """Keep corrected records beside its own, and return a copy that has them. A repeat adds nothing."""
        wanted = (used_cells(records, terms.schema), labels)
        for kept in (self._kept(), *self.proposed):
            if (used_cells(kept.records, terms.schema), kept.labels) == wanted:
                return self._with(kept)
        self.staged, self.staged_for = None, ""
        self.proposed.append((other := self.with_records(records, labels, terms))._kept())
        return other

    def replaced_by(self, new: Opening, enrolled: bytes, terms: Terms) -> Opening | None:
        """The records that a correction replaces, if the kit has them. A repeat replaces the same ones."""
        if commit_records(new) == enrolled:
            return self._with(self.former[-1]).opening(terms) if self.former else None
        return self.opening(terms) if self.opens(Receipt(commitment=enrolled), terms) else None

    def withdraw(self, proposal: "Kit") -> None:
        """Drop what `propose` added, since the controller has refused it."""
        self.proposed = [kept for kept in self.proposed if kept != proposal._kept()]

    def follow(self, access: Access, terms: Terms) -> bool:
        """Take up the records that the controller has enrolled, and return whether the kit has changed."""
        before, sets = self.model_dump(), [*self.former, self._kept(), *self.proposed]
        for place, kept in enumerate(sets):
            if self._with(kept).opens(Receipt(commitment=access.commitment), terms):
                self.corrected |= place > len(self.former)
                self.former, self.proposed = sets[:place] if access.correcting else [], sets[place + 1 :]
                self.take(kept)
                break
        return self.model_dump() != before

    def take(self, kept: KeptRecords) -> None:
        """Make these its records."""
        for name, value in kept:
            setattr(self, name, value)

    def set_aside(self) -> None:
        """Its records are under an old schema. Keep them, but so that a consent brings others."""
        self.former, self.proposed = [self._kept()], []
        self.take(KeptRecords())

    def randomise(self, terms: Terms, encoded: Encoded) -> None:
        """Make the report, if the terms ask for one. The same records give the same, and spend no more ε."""
        schema, epsilon = terms.schema, terms.local_epsilon
        if epsilon is None:
            return
        labels, asked = np.array(self.labels), json.dumps([self.labels, epsilon]).encode()
        with drawing_from(Keyed(tagged_hash("report", self.key, wire.pack_encoded(encoded), asked))):
            report, label = randomise(schema.layout, encoded, labels, schema.classes or (), epsilon)
        self.report = Report(steps=wire.pack_encoded(report), label=str(label[0]))

    def strip(self) -> None:
        """Drop the records and the salt. The key and the receipts stay."""
        self.salt, self.salt_correction, self.records, self.labels, self.report = b"", b"", [], [], None
        self.proposed, self.former, self.corrected = [], [], False
        self.staged, self.staged_for = None, ""

    def opening(self, terms: Terms, encoded: Encoded | None = None) -> Opening:
        """The encoded records with their salt, as consent commits to them and an erasure sends them.

        The salt depends on the raw cells, so even a change too small for the features is refused. Under local
        privacy it holds the report instead, and `InputError` is raised if there is none.
        """
        if terms.local_epsilon is not None and self.report is None:
            raise InputError("it has lost its report, and its records are never sent")
        return self.opening_for(
            self.pseudonym, terms.schema.encode(self.records) if encoded is None else encoded
        )

    def _kept(self) -> KeptRecords:
        return KeptRecords(**{name: getattr(self, name) for name in KeptRecords.model_fields})

    def _with(self, kept: KeptRecords) -> Self:
        return self.model_copy(update={name: getattr(kept, name) for name in KeptRecords.model_fields})


def used_cells(records: list[Record], schema: Schema) -> list[Record]:
    """The records without the columns that the schema does not name."""
    names = {column.name for column in schema.columns}
    return [{name: cell for name, cell in record.items() if name in names} for record in records]


def last_receipt(kit: Kit) -> Receipt:
    """What a kit's latest receipt says. It is empty if there is none that can be read."""
    with suppress(ExpungeError, DecodeError, IndexError):
        return peek(Signed.FromString(kit.receipts[-1]), Receipt)
    return Receipt()


def _xor(first: bytes, second: bytes) -> bytes:
    return (int.from_bytes(first) ^ int.from_bytes(second)).to_bytes(SALT_BYTES)
