"""A site may be a custodian: tables for its batches of parts, and for what it has signed for destroying."""

import sqlalchemy as sa
from alembic import op

revision = "processor_3"
down_revision = "processor_2"


def upgrade() -> None:
    op.create_table("kept_batches", sa.Column("blob", sa.String, primary_key=True))
    op.create_table(
        "destroyed",
        sa.Column("tag", sa.String, primary_key=True),
        sa.Column("commitment", sa.LargeBinary, nullable=False),
        sa.Column("signed", sa.LargeBinary, nullable=False),
    )
