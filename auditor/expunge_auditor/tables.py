"""The auditor's database."""

import sqlalchemy as sa

from expunge.runtime.storage.migrations import versioned
from expunge.runtime.storage.store import Transaction

metadata = versioned("auditor_2", __file__)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("spec", sa.LargeBinary, nullable=False),
    # A Finding with all that is not about one subject: the last verified version, chains and drift.
    sa.Column("standing", sa.LargeBinary, nullable=False),
    sa.Column("seal", sa.LargeBinary),
    sa.Column("resolution", sa.Float, nullable=False),
    # The blob of the last verified state.
    sa.Column("snapshot", sa.String),
    # The open change, and the blob of what it must lead to.
    sa.Column("change_id", sa.String),
    sa.Column("expected", sa.String),
    # The open change's Order, with only its change id, action and pseudonyms.
    sa.Column("change", sa.LargeBinary),
    # Why the model failed a re-check.
    sa.Column("lapse", sa.Text, nullable=False),
)

members = sa.Table(
    "members",
    metadata,
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("model", sa.String, primary_key=True),
    # Null once the subject is erased. Then the rest says how, and in which version.
    sa.Column("commitment", sa.LargeBinary),
    sa.Column("verdict", sa.String),
    sa.Column("relative_error", sa.Float),
    sa.Column("version", sa.Integer),
)

# The outcome of every audit that passed, so that a repeat gets the same one.
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("change_id", sa.String, primary_key=True),
    sa.Column("outcome", sa.LargeBinary, nullable=False),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("entry", sa.String, nullable=False),
)

certificates = sa.Table(
    "certificates",
    metadata,
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("request_id", sa.String, nullable=False),
    sa.Column("tag", sa.String, nullable=False, index=True),
    sa.Column("envelope", sa.Text, nullable=False),
    # The position of its revocation in the log.
    sa.Column("revoked", sa.Integer, index=True),
)

# A KeptRequest for each request that had to wait, by the tag that its certificate will have.
requests = sa.Table(
    "requests",
    metadata,
    sa.Column("tag", sa.String, primary_key=True),
    sa.Column("request", sa.LargeBinary, nullable=False),
)

# Which certificates rest on which models still serving what was verified.
reliances = sa.Table(
    "reliances",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
)

_LOG_SIZE = sa.select(sa.func.coalesce(sa.func.max(entries.c.position) + 1, 0))


def log_size(tx: Transaction) -> int:
    """How many entries the log has, which is also the position of the next."""
    return int(tx.value(_LOG_SIZE))
