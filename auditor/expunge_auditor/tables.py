"""The auditor's database."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from expunge.runtime.storage.migrations import versioned
from expunge.runtime.storage.rows import Row

metadata = versioned("auditor_3", __file__)


class _Row(Row):
    __abstract__ = True
    metadata = metadata


class AuditedModelRow(_Row):
    """An `AuditedModel`, which explains the columns."""

    __tablename__ = "models"
    name: Mapped[str] = mapped_column(primary_key=True)
    spec: Mapped[bytes]
    standing: Mapped[bytes]
    seal: Mapped[bytes | None]
    resolution: Mapped[float] = mapped_column(sa.Float)
    snapshot: Mapped[str | None]
    change_id: Mapped[str | None]
    expected: Mapped[str | None]
    change: Mapped[bytes | None]
    lapse: Mapped[str] = mapped_column(sa.Text)


class AuditedMemberRow(_Row):
    """A subject who is or was in a trained model."""

    __tablename__ = "members"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    # Null once the subject is erased. The rest describes their last erasure or correction.
    commitment: Mapped[bytes | None]
    verdict: Mapped[str | None] = mapped_column(default=None)
    relative_error: Mapped[float | None] = mapped_column(sa.Float, default=None)
    version: Mapped[int | None] = mapped_column(default=None)


class OutcomeRow(_Row):
    """The outcome of an audit that passed, so that a repeated call gets the same one."""

    __tablename__ = "outcomes"
    model: Mapped[str] = mapped_column(primary_key=True)
    change_id: Mapped[str] = mapped_column(primary_key=True)
    outcome: Mapped[bytes]


class EntryRow(_Row):
    """An entry of the log."""

    __tablename__ = "entries"
    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    entry: Mapped[str]


class CertificateRow(_Row):
    """A certificate, with the positions in the log of its entry and of its revocation."""

    __tablename__ = "certificates"
    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    request_id: Mapped[str]
    tag: Mapped[str] = mapped_column(index=True)
    envelope: Mapped[str] = mapped_column(sa.Text)
    revoked: Mapped[int | None] = mapped_column(index=True, default=None)
    # Whose it is, and the number of their last enrolment before it. They are null and 0 while not known.
    pseudonym: Mapped[str | None] = mapped_column(index=True, default=None)
    enrolment: Mapped[int] = mapped_column(sa.BigInteger, server_default="0", default=0)


class KeptRequestRow(_Row):
    """A KeptRequest for a request that had to wait, by the tag that its certificate will have."""

    __tablename__ = "requests"
    tag: Mapped[str] = mapped_column(primary_key=True)
    request: Mapped[bytes]


class RelianceRow(_Row):
    """The certificate at this position is revoked if this model fails a re-check."""

    __tablename__ = "reliances"
    model: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
