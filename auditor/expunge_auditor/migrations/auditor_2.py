"""The auditor keeps the order of each open change, for a controller that has lost it."""

import sqlalchemy as sa
from alembic import op

revision = "auditor_2"
down_revision = "auditor_1"


def upgrade() -> None:
    op.add_column("models", sa.Column("change", sa.LargeBinary()))
