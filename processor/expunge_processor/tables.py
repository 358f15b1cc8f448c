"""The processor's database."""

from sqlalchemy.orm import Mapped, mapped_column

from expunge.runtime.storage.migrations import versioned
from expunge.runtime.storage.rows import Row

metadata = versioned("processor_3", __file__)


class _Row(Row):
    __abstract__ = True
    metadata = metadata


class ChainRow(_Row):
    """A chain that ends here, or that this processor has extended by a grant."""

    __tablename__ = "chains"
    grant_id: Mapped[str] = mapped_column(primary_key=True)
    holder: Mapped[str]
    chain: Mapped[bytes]


class HoldingRow(_Row):
    """A model's latest signed version. Its state is in the blob, until it is retired."""

    __tablename__ = "holdings"
    model: Mapped[str] = mapped_column(primary_key=True)
    spec: Mapped[bytes]
    version: Mapped[bytes]
    serving: Mapped[bool]
    blob: Mapped[str | None]


class LeafRow(_Row):
    """A subject in a model's manifest. The commitment is null once they are erased."""

    __tablename__ = "leaves"
    model: Mapped[str] = mapped_column(primary_key=True)
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    commitment: Mapped[bytes | None]


class AppliedRow(_Row):
    """The signed version that an order led to, so that a repeat gets the same answer."""

    __tablename__ = "applied"
    model: Mapped[str] = mapped_column(primary_key=True)
    change_id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[bytes]


class KeptBatchRow(_Row):
    """Lists a blob of the parts that this site is custodian of."""

    __tablename__ = "kept_batches"
    blob: Mapped[str] = mapped_column(primary_key=True)


class DestroyedRow(_Row):
    """What a custodian signed for a request, and the commitment of the part that it then destroyed."""

    __tablename__ = "destroyed"
    # The request's `subject_tag`.
    tag: Mapped[str] = mapped_column(primary_key=True)
    commitment: Mapped[bytes]
    signed: Mapped[bytes]


class ReceivedNoticeRow(_Row):
    __tablename__ = "notices"
    notice_id: Mapped[str] = mapped_column(primary_key=True)
    pseudonym: Mapped[str]
    event: Mapped[str]
