"""The auditor keeps open changes and waiting requests, for a controller that has lost them."""

import sqlalchemy as sa
from alembic import op

revision = "auditor_2"
down_revision = "auditor_1"


def upgrade() -> None:
    op.add_column("models", sa.Column("change", sa.LargeBinary()))
    op.create_table(
        "requests",
        sa.Column("tag", sa.String(), primary_key=True),
        sa.Column("request", sa.LargeBinary(), nullable=False),
    )
