"""The processor's database."""

import sqlalchemy as sa

from expunge.runtime.storage.migrations import versioned

metadata = versioned("processor_1", __file__)

# Chains that end here, and chains that this processor has extended by a hop.
chains = sa.Table(
    "chains",
    metadata,
    sa.Column("grant_id", sa.String, primary_key=True),
    sa.Column("holder", sa.String, nullable=False),
    sa.Column("chain", sa.LargeBinary, nullable=False),
)

holdings = sa.Table(
    "holdings",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("spec", sa.LargeBinary, nullable=False),
    sa.Column("version", sa.LargeBinary, nullable=False),
    sa.Column("serving", sa.Boolean, nullable=False),
    sa.Column("blob", sa.String),
)

# The commitment is null once the subject is erased.
leaves = sa.Table(
    "leaves",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("commitment", sa.LargeBinary),
)

# The answer to every order carried out, so that a repeat gets the same one.
applied = sa.Table(
    "applied",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("change_id", sa.String, primary_key=True),
    sa.Column("version", sa.LargeBinary, nullable=False),
)

notices = sa.Table(
    "notices",
    metadata,
    sa.Column("notice_id", sa.String, primary_key=True),
    sa.Column("pseudonym", sa.String, nullable=False),
    sa.Column("event", sa.String, nullable=False),
)
