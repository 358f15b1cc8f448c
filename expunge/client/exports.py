"""A subject's data for them to take elsewhere (Art. 20): their consents, and their records as values."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any, Self

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from expunge import v1 as pb
from expunge.arrays import UNIT, Encoded
from expunge.client.terms import Terms
from expunge.data.csv_text import csv_text
from expunge.errors import InputError, Reason
from expunge.evidence.signing import peek
from expunge.features.blocks import Shape, placed
from expunge.features.columns import Column
from expunge.features.names import unused_name
from expunge.features.schema import Schema
from expunge.features.values import Value
from expunge.protocol import wire

FORMAT = 1
ERASED = "No records are held: the subject was erased."
_NOTHING = "No records are held: they were deleted, and are not in escrow."
_DAMAGED = "The records are held, but what is stored of them is damaged, and cannot be read."
_EARLIER = "Records are held, but under an earlier schema that the controller no longer has to read them by."
_ENCODED = (
    "Only an encoded form of each record is held, so a value can be approximate, and is then marked. "
    "A category is spelt as in the schema. Columns that the schema does not use were never held."
)
_REPORT = "Only a randomised report is held, of one column and the label. Its values may be untrue."

ExportedRecord = dict[str, Value]
"""By the column's name. The label is the last."""


@dataclass
class Export:
    """What is held of one subject. `notes` say in plain words what is there, and what is not and why."""

    subject: str = ""
    pseudonyms: list[str] = field(default_factory=list)
    consents: list[dict[str, Any]] = field(default_factory=list)
    bases: list[dict[str, Any]] = field(default_factory=list)
    source: str = ""
    """Where the records came from: raw, escrow, kit, or a site's name. Empty if there are none."""
    records: list[ExportedRecord] = field(default_factory=list)
    custodians: list[dict[str, Any]] = field(default_factory=list)
    """The sites that hand over their own records of the subject."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, pseudonym: str, access: pb.Access, terms: Terms, subject: str = "") -> Self:
        """From the controller's answer to the right of portability. Raises `InputError` for other terms."""
        held = access.held
        made = cls(
            subject, [pseudonym], list(map(_consent, access.consents)), list(map(_plain, access.bases))
        )
        if held.records.labels:
            if held.schema_digest not in ("", terms.schema.digest):
                message = "the records are encoded with another schema than that of these terms"
                raise InputError(f"{message}; get the controller's present terms", Reason.RECORDS_MISMATCH)
            made.add(held.source, held.records, terms)
        for site in held.sites:
            made.custodians.append({"site": site.site, "records": site.records, "file": site.file or None})
            made.notes.append(
                f"{site.site} is a custodian, and has no records to give: {site.lack}."
                if site.lack
                else f"{site.site} is a custodian, whose records the controller may not read. It has written "
                f"them to {site.file} in its own folder, and hands that over itself."
            )
        if not made.notes:
            made.notes.append(
                ERASED
                if held.erased
                else _DAMAGED
                if held.damaged
                else _EARLIER
                if held.earlier_schema
                else _NOTHING
            )
        return made

    def add(self, source: str, records: pb.Records, terms: Terms) -> None:
        """Decode these records, and note how far that goes."""
        encoded, report = (
            wire.unpack_encoded(records.steps, terms.schema.layout),
            terms.local_epsilon is not None,
        )
        for row, label in zip(encoded, records.labels, strict=True):
            values = _values(terms.schema, row, report=report)
            self.records.append(values | {terms.label_column: Value(label, "randomised" * report)})
        self.source = source
        self.notes.append(_REPORT if report else _ENCODED)

    def merge(self, other: "Export") -> None:
        """Take in what is held of the same person under another pseudonym."""
        for name in ("pseudonyms", "consents", "bases", "records", "custodians"):
            getattr(self, name).extend(getattr(other, name))
        notes = dict.fromkeys([*self.notes, *other.notes])
        self.notes = [note for note in notes if not (self.records and note in (ERASED, _NOTHING))]
        self.source = self.source or other.source

    def as_dict(self) -> dict[str, Any]:
        """The JSON document."""
        records = [
            {
                "values": {name: cell.value for name, cell in record.items()},
                "approximate": {name: cell.doubt for name, cell in record.items() if cell.doubt},
                "features": {name: list(cell.features) for name, cell in record.items() if cell.features},
            }
            for record in self.records
        ]
        return {"format": FORMAT, **vars(self), "source": self.source or None, "records": records}

    def json(self) -> str:
        """The same as text."""
        return json.dumps(self.as_dict(), indent=2) + "\n"

    def csv(self) -> str:
        """A row for each record, whose last cell says which values are approximate. Empty without records."""
        if not self.records:
            return ""
        names = list(self.records[0])
        rows = (
            [
                *(record[name].value for name in names),
                "; ".join(f"{name}: {cell.doubt}" for name, cell in record.items() if cell.doubt),
            ]
            for record in self.records
        )
        return csv_text([[*names, unused_name("approximate", names)], *rows])


def _values(schema: Schema, row: Encoded, *, report: bool) -> ExportedRecord:
    cells = (row[start : start + block.size] for block, start in placed(schema.layout.blocks))
    read = _reported if report else lambda column, features: column.decode(features)
    return {column.name: read(column, own) for column, own in zip(schema.columns, cells, strict=True)}


def _reported(column: Column, features: Encoded) -> Value:
    """A report is silent on a column by giving half its weight to each of two values."""
    if column.block.shape is Shape.DENSE:
        return Value(None, "randomised", Column.decode(column, features).features)
    return (
        Value(column.decode(features).value, "randomised")
        if UNIT in features
        else Value(None, "not reported")
    )


def _consent(record: pb.ConsentRecord) -> dict[str, Any]:
    receipt = _plain(peek(record.receipt, pb.Receipt))
    signed = {"receipt": record.receipt, "enrolment": record.enrolment}
    proofs = {
        name: base64.b64encode(each.SerializeToString()).decode() or None for name, each in signed.items()
    }
    return {"given": receipt.get("enrolled"), "purposes": receipt.get("consents", []), **proofs}


def _plain(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)
