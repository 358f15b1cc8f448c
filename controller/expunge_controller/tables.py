"""The controller's database. Times are seconds since 1970, and bytes are serialised messages."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from expunge.runtime.storage.migrations import versioned
from expunge.runtime.storage.rows import Row

metadata = versioned("controller_5", __file__)

# The phases of a request: it is stored; the law has decided which purposes it erases; everything is
# destroyed; it is certified or refused.
RECEIVED, ADMITTED, CLEARED, CLOSED = "received", "admitted", "cleared", "closed"
# The states of a part: its site has the encoded records; has deleted those; must destroy the rest; has signed
# that it did. After a restore, a site that may have a part is unconfirmed until it has been asked.
HELD, DELETED, ENDING, DESTROYED, UNCONFIRMED = "held", "deleted", "ending", "destroyed", "unconfirmed"


class _Row(Row):
    __abstract__ = True
    metadata = metadata


class _EnrolmentRow(_Row):
    __abstract__ = True
    # The controller's signed Receipt, and the Enrolment as the subject signed it (Art. 7(1)).
    receipt: Mapped[bytes]
    enrolment: Mapped[bytes | None] = mapped_column(default=None)


class SubjectRow(_EnrolmentRow):
    """A subject, with their latest enrolment."""

    __tablename__ = "subjects"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    site: Mapped[str]
    # Null once the subject is erased for every purpose. Empty if they were left out at a change of schema.
    commitment: Mapped[bytes | None]
    sequence: Mapped[int] = mapped_column(sa.BigInteger)
    petition_sequence: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    restricted: Mapped[bool] = mapped_column(default=False)


class FormerEnrolmentRow(_EnrolmentRow):
    """An earlier enrolment of someone who enrolled again."""

    __tablename__ = "former_enrolments"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    sequence: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)


class BasisRow(_Row):
    """One legal basis on which a subject's records are used for one purpose."""

    __tablename__ = "bases"
    __table_args__ = (sa.Index("bases_by_expiry", "ended", "expires"),)
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    purpose: Mapped[str] = mapped_column(primary_key=True)
    basis: Mapped[str] = mapped_column(primary_key=True)
    notice_version: Mapped[str]
    given: Mapped[int] = mapped_column(sa.BigInteger)
    expires: Mapped[int | None] = mapped_column(sa.BigInteger)
    ended: Mapped[int | None] = mapped_column(sa.BigInteger)
    # Whether the erasure that followed the end is done.
    erased: Mapped[bool] = mapped_column(default=False)

    def in_force(self, now: int) -> bool:
        """Whether it has neither ended nor expired."""
        return self.ended is None and (self.expires is None or self.expires > now)


class RecordBlobRow(_Row):
    """Which blob holds a subject's raw records, or their escrow."""

    __tablename__ = "shelves"
    store: Mapped[str] = mapped_column("shelf", key="store", primary_key=True)
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    blob: Mapped[str]


class PartRow(_Row):
    """A site is, or was, custodian of this many of a subject's records."""

    __tablename__ = "parts"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    site: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(index=True)
    commitment: Mapped[bytes]
    records: Mapped[int]


class GrantRow(_Row):
    """A grant, with the chain that leads to it, and when the controller first heard of it."""

    __tablename__ = "grants"
    grant_id: Mapped[str] = mapped_column(primary_key=True)
    chain: Mapped[bytes]
    state: Mapped[str]
    noticed: Mapped[int] = mapped_column(sa.BigInteger)


class ModelRow(_Row):
    """A trained or derived model."""

    __tablename__ = "models"
    name: Mapped[str] = mapped_column(primary_key=True)
    # The order of creation, in which a source comes before what derives from it.
    position: Mapped[int]
    spec: Mapped[bytes]
    # A ModelStatus, as JSON. Only `Lineage.apply` changes it.
    status: Mapped[str]
    version: Mapped[int] = mapped_column(default=0)
    drift: Mapped[float | None] = mapped_column(sa.Float, default=None)
    # By how much its last audit failed.
    relative_error: Mapped[float | None] = mapped_column(sa.Float, default=None)
    # The blob of the arrays that the operator gave for its training, until it is sealed.
    given: Mapped[str | None] = mapped_column(default=None)
    # A Model message that holds only the seal and the sites' statements of destruction.
    statements: Mapped[bytes] = mapped_column(default=b"")
    # The Order under way, without its chains, and what it waits for.
    change: Mapped[bytes | None] = mapped_column(default=None)
    obstacle: Mapped[str] = mapped_column(sa.Text, default="")
    # Whether the operator has asked for a join, and why the last join or retraining was given up.
    join_wanted: Mapped[bool] = mapped_column(default=False)
    refusal: Mapped[str] = mapped_column(sa.Text, default="")
    # The blob of the Retraining that is wanted.
    retraining: Mapped[str | None] = mapped_column(default=None)
    # A NewModel with only the given arrays that a retraining needs again. Null if they are not known.
    descriptive: Mapped[bytes | None] = mapped_column(default=None)
    # Whether everyone's records have been encoded again since it was trained.
    old_encoding: Mapped[bool] = mapped_column(default=False, server_default=sa.false())


class MembershipRow(_Row):
    """A subject whose records were sent for a trained model, to this site."""

    __abstract__ = True
    site: Mapped[str]
    present: Mapped[bool]
    # Null if the subject is in no version that was sealed.
    first_version: Mapped[int | None]
    erased_version: Mapped[int | None]


class MemberRow(MembershipRow):
    """A subject's latest membership of a model."""

    __tablename__ = "members"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    verdict: Mapped[str | None]
    # How many times the model was fitted with the subject's records. Each fit spends a private model's ε.
    fits: Mapped[int] = mapped_column(server_default="1")


class FormerMemberRow(MembershipRow):
    """An earlier membership of someone who joined again."""

    __tablename__ = "former_members"
    __mapper_args__ = {"primary_key": ("pseudonym", "model", "site", "first_version")}  # noqa: RUF012
    pseudonym: Mapped[str] = mapped_column(index=True)
    model: Mapped[str]


class RequestRow(_Row):
    """A request for an erasure, or for a correction."""

    __tablename__ = "requests"
    request_id: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(unique=True)
    pseudonym: Mapped[str] = mapped_column(index=True)
    signed: Mapped[bytes]
    phase: Mapped[str] = mapped_column(index=True)
    # The blob of the subject's enrolled records, encrypted to the auditor.
    envelope: Mapped[str | None]
    due: Mapped[int] = mapped_column(sa.BigInteger)
    extended: Mapped[str] = mapped_column(default="")
    destruction: Mapped[bytes | None] = mapped_column(default=None)
    # A Request with all that the columns do not hold.
    report: Mapped[bytes]
    correction: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # Until a correction is admitted: the blob of a CorrectionSubmission with only the new records.
    submission: Mapped[str | None] = mapped_column(default=None)


class OutdatedRow(_Row):
    """A trained model holds a member under a commitment that is no longer the enrolled one."""

    __tablename__ = "outdated"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    commitment: Mapped[bytes]
    # The blob of those records, encrypted to the auditor. Null if they cannot be had.
    envelope: Mapped[str | None]
    # Why the model cannot take the enrolled records.
    refusal: Mapped[str] = mapped_column(sa.Text, default="")


class HoldRow(_Row):
    """A hold. Its reason may name people, so it is a blob, which is destroyed when the hold ends."""

    __tablename__ = "holds"
    hold_id: Mapped[str] = mapped_column(primary_key=True)
    pseudonym: Mapped[str]
    hold: Mapped[bytes]
    reason: Mapped[str | None]
    ends: Mapped[int | None] = mapped_column(sa.BigInteger)


class NoticeRow(_Row):
    """A notice of an erasure, correction or restriction, for one processor."""

    __tablename__ = "notices"
    notice_id: Mapped[str] = mapped_column(primary_key=True)
    pseudonym: Mapped[str] = mapped_column(index=True)
    recipient: Mapped[str]
    event: Mapped[str]
    delivered: Mapped[bool] = mapped_column(default=False, index=True)


class AuditRow(_Row):
    """A copy of one of the auditor's signed Audited statements."""

    __tablename__ = "audits"
    model: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    change_id: Mapped[str] = mapped_column(index=True)
    signed: Mapped[bytes]


class LogEntryRow(_Row):
    """A copy of one entry of the auditor's log."""

    __tablename__ = "log"
    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    entry: Mapped[str]


class IncidentRow(_Row):
    """Damage or a restore, at any party, and whether a model waits because of it."""

    __tablename__ = "troubles"
    party: Mapped[str] = mapped_column(primary_key=True)
    text: Mapped[str] = mapped_column(primary_key=True)
    blocking: Mapped[bool]
    noticed: Mapped[int] = mapped_column(sa.BigInteger)
