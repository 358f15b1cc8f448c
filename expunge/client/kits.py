"""A subject's kit, which stands for their own device: key, salt, records and receipts."""

import json
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, Field, ValidationError, model_validator

from expunge.arrays import Encoded
from expunge.client.terms import Terms
from expunge.errors import InputError
from expunge.evidence.commitments import SALT_BYTES, pseudonym_of, tagged_hash
from expunge.evidence.dsse import Base64
from expunge.evidence.signing import Signer
from expunge.features.cells import Record
from expunge.features.schema import Schema
from expunge.privacy.noise import Keyed, drawing_from
from expunge.privacy.reports import randomise
from expunge.protocol import wire
from expunge.runtime.storage.files import replace_file
from expunge.v1 import Opening, Records


class Report(BaseModel):
    """Under local privacy, the one randomised record that leaves the device. An erasure needs it again."""

    steps: Base64
    label: str


class Kit(BaseModel):
    """All that a subject keeps in order to use their rights. Whoever has it can act as them."""

    format: Literal[2] = 2
    subject: str
    key: Base64 = Field(min_length=32, max_length=32)
    salt: Base64 = b""
    records: list[Record] = Field(default_factory=list)
    labels: list[str] = Field(default_factory=list)
    report: Report | None = None
    site: str = ""
    enrolments: int = Field(default=0, ge=0, lt=2**62)
    """The sequence number of the latest enrolment that was signed."""
    unanswered: bool = False
    """Whether that enrolment has no receipt, so that the controller may or may not have it."""
    petitions: int = Field(default=0, ge=0, lt=2**62)
    receipts: list[Base64] = Field(default_factory=list)
    """The controller's signed Receipt for each enrolment, oldest first."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("format") == 1:
            return values | {"format": 2, "receipts": [values["receipt"]] if values.get("receipt") else []}
        return values

    @classmethod
    def create(cls, subject: str, records: list[Record], labels: list[str]) -> Self:
        """A kit with a new key, for these records. Each record maps a column's name to its text."""
        key, salt = secrets.token_bytes(32), secrets.token_bytes(SALT_BYTES)
        return cls(subject=subject, key=key, salt=salt, records=records, labels=labels)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises `InputError` if the file is not a kit."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"])) or "the file"
            raise InputError(f"{path} is not a kit ({place}: {problem['msg']})") from None

    def write(self, path: Path) -> None:
        replace_file(path, self.model_dump_json(), 0o600)

    @cached_property
    def signer(self) -> Signer:
        return Signer("", Ed25519PrivateKey.from_private_bytes(self.key))

    @cached_property
    def pseudonym(self) -> str:
        return pseudonym_of(self.signer.public_key)

    @property
    def filled(self) -> bool:
        """Whether it holds anything that an erasure takes out."""
        return bool(self.records or self.labels or self.salt or self.report)

    def fits(self, schema: Schema) -> bool:
        """Whether each record has a label, and a cell for every column of the schema."""
        columns = {column.name for column in schema.columns}
        return len(self.records) == len(self.labels) and all(columns <= each.keys() for each in self.records)

    def fill(self, records: list[Record], labels: list[str]) -> None:
        self.salt, self.records, self.labels = secrets.token_bytes(SALT_BYTES), records, labels

    def randomise(self, terms: Terms, encoded: Encoded) -> None:
        """Make the report, if the terms ask for one. The same records give the same, and spend no more ε."""
        schema, epsilon = terms
        if epsilon is None:
            return
        labels, asked = np.array(self.labels), json.dumps([self.labels, epsilon]).encode()
        with drawing_from(Keyed(tagged_hash("report", self.key, wire.pack_encoded(encoded), asked))):
            report, label = randomise(schema.layout, encoded, labels, schema.classes or (), epsilon)
        self.report = Report(steps=wire.pack_encoded(report), label=str(label[0]))

    def strip(self) -> None:
        """Drop the records and the salt. The key and the receipts stay."""
        self.salt, self.records, self.labels, self.report = b"", [], [], None

    def opening(self, terms: Terms, encoded: Encoded | None = None) -> Opening:
        """The encoded records with their salt, as consent commits to them and an erasure sends them.

        The salt depends on the raw cells, so even a change too small for the features is refused. Under local
        privacy it holds the report instead, and `InputError` is raised if there is none.
        """
        if terms.local_epsilon is not None and self.report is None:
            raise InputError("it has lost its report, and its records are never sent")
        encoded = terms.schema.encode(self.records) if encoded is None else encoded
        if self.report:
            cells: object = [self.records, self.labels]
            records = Records(steps=self.report.steps, labels=[self.report.label])
        else:
            cells, records = self.records, Records(steps=wire.pack_encoded(encoded), labels=self.labels)
        salt = tagged_hash("salt", self.salt, json.dumps(cells, sort_keys=True).encode())
        return Opening(pseudonym=self.pseudonym, salt=salt, records=records)
