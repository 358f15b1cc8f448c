"""The processor's first tables."""

import sqlalchemy as sa
from alembic import op

from expunge.runtime.storage.migrations.first import create_shared_tables

revision = "processor_1"
down_revision = None


def upgrade() -> None:
    create_shared_tables()
    op.create_table(
        "chains",
        sa.Column("grant_id", sa.String(), primary_key=True),
        sa.Column("holder", sa.String(), nullable=False),
        sa.Column("chain", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "holdings",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.LargeBinary(), nullable=False),
        sa.Column("serving", sa.Boolean(), nullable=False),
        sa.Column("blob", sa.String()),
    )
    op.create_table(
        "leaves",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("commitment", sa.LargeBinary()),
    )
    op.create_table(
        "applied",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("change_id", sa.String(), primary_key=True),
        sa.Column("version", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "notices",
        sa.Column("notice_id", sa.String(), primary_key=True),
        sa.Column("pseudonym", sa.String(), nullable=False),
        sa.Column("event", sa.String(), nullable=False),
    )
