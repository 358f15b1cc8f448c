"""The gateway's database. Whatever could name a person is in a blob."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from expunge.runtime.storage.migrations import versioned
from expunge.runtime.storage.rows import Row

metadata = versioned("gateway_1", __file__)


class _Row(Row):
    __abstract__ = True
    metadata = metadata


class SubjectRequestRow(_Row):
    """An OpenDSR request, or a withdrawal from a subject's page."""

    __tablename__ = "subject_requests"
    id: Mapped[str] = mapped_column(primary_key=True)
    type: Mapped[str]
    status: Mapped[str] = mapped_column(index=True)
    # Why it was cancelled, as a word of `Ending`.
    ending: Mapped[str] = mapped_column(default="")
    received: Mapped[int]
    due: Mapped[int]
    # In real time, which a simulation does not move.
    begins: Mapped[float] = mapped_column(sa.Float)
    # As asked for. Then the ground that is used, which is chosen when the request begins.
    asked_ground: Mapped[str]
    ground: Mapped[str] = mapped_column(default="")
    purposes: Mapped[list[str]] = mapped_column(sa.JSON)
    # Blobs. The first is destroyed when the request ends.
    identities: Mapped[str | None]
    callback_urls: Mapped[str | None]
    # A blob: the answer to a portability request, if it was the sites that handed the records over.
    handover: Mapped[str | None] = mapped_column(default=None)
    pseudonyms: Mapped[list[str]] = mapped_column(sa.JSON, default_factory=list)
    # The controller's requests whose certificates answer this one, and those certificates' digests.
    erasures: Mapped[list[str]] = mapped_column(sa.JSON, default_factory=list)
    certificates: Mapped[list[str]] = mapped_column(sa.JSON, default_factory=list)


class CallbackRow(_Row):
    """A change of status that one URL has yet to hear of."""

    __tablename__ = "callbacks"
    position: Mapped[int] = mapped_column(primary_key=True, init=False)
    request: Mapped[str] = mapped_column(index=True)
    # Which of the request's URLs.
    url: Mapped[int]
    # A `Status`, as JSON.
    status: Mapped[str] = mapped_column(sa.Text)
    attempts: Mapped[int] = mapped_column(default=0)
    # Null once it is given up.
    next_attempt: Mapped[float | None] = mapped_column(sa.Float, index=True)


class LinkRow(_Row):
    """A link to a subject's page. Only the link itself decrypts the blob that says whose it is."""

    __tablename__ = "links"
    sha256: Mapped[str] = mapped_column(primary_key=True)
    # The hash of the token that asked for it.
    token: Mapped[str]
    expires: Mapped[int] = mapped_column(index=True)
    person: Mapped[str]
