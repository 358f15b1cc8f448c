"""The controller's second format."""

import sqlalchemy as sa
from alembic import op

revision = "controller_2"
down_revision = "controller_1"


def upgrade() -> None:
    op.add_column("members", sa.Column("fits", sa.Integer(), nullable=False, server_default="1"))
