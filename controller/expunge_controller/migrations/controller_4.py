"""Sites may be custodians: a table of the parts that they have. Everyone enrolled so far has none."""

import sqlalchemy as sa
from alembic import op

revision = "controller_4"
down_revision = "controller_3"


def upgrade() -> None:
    op.create_table(
        "parts",
        sa.Column("pseudonym", sa.String, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("commitment", sa.LargeBinary, nullable=False),
        sa.Column("records", sa.Integer, nullable=False),
    )
