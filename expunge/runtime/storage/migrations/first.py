"""The part of each role's first revision that all roles share."""

import sqlalchemy as sa
from alembic import op


def create_shared_tables() -> None:
    op.create_table("blobs", sa.Column("id", sa.String, primary_key=True))
    op.create_table(
        "facts", sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.Text, nullable=False)
    )
