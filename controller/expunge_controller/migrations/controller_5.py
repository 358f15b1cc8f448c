"""Models can be retrained, and records corrected.

What an earlier model was given for its training is not known.
"""

import sqlalchemy as sa
from alembic import op

revision = "controller_5"
down_revision = "controller_4"


def upgrade() -> None:
    op.add_column("models", sa.Column("retraining", sa.String))
    op.add_column("models", sa.Column("descriptive", sa.LargeBinary))
    op.add_column("models", sa.Column("old_encoding", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("requests", sa.Column("correction", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("requests", sa.Column("submission", sa.String))
    op.create_table(
        "outdated",
        sa.Column("pseudonym", sa.String, primary_key=True),
        sa.Column("model", sa.String, primary_key=True),
        sa.Column("commitment", sa.LargeBinary, nullable=False),
        sa.Column("envelope", sa.String),
        sa.Column("refusal", sa.Text, nullable=False),
    )
