"""The controller keeps signed consents, counts fits, and keeps what the parties need after a restore."""

import sqlalchemy as sa
from alembic import op

revision = "controller_2"
down_revision = "controller_1"


def upgrade() -> None:
    op.add_column("members", sa.Column("fits", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("subjects", sa.Column("enrolment", sa.LargeBinary()))
    op.add_column("models", sa.Column("restoring", sa.String()))
    op.create_table(
        "former_enrolments",
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("sequence", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("receipt", sa.LargeBinary(), nullable=False),
        sa.Column("enrolment", sa.LargeBinary()),
    )
    op.create_table(
        "audits",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("change_id", sa.String(), nullable=False, index=True),
        sa.Column("signed", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "log",
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("entry", sa.String(), nullable=False),
    )
    op.create_table(
        "troubles",
        sa.Column("party", sa.String(), primary_key=True),
        sa.Column("text", sa.String(), primary_key=True),
        sa.Column("blocking", sa.Boolean(), nullable=False),
        sa.Column("noticed", sa.BigInteger(), nullable=False),
    )
