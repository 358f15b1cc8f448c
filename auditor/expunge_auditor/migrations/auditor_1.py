"""The auditor's first tables."""

import sqlalchemy as sa
from alembic import op

from expunge.runtime.storage.migrations.first import create_shared_tables

revision = "auditor_1"
down_revision = None


def upgrade() -> None:
    create_shared_tables()
    op.create_table(
        "models",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("standing", sa.LargeBinary(), nullable=False),
        sa.Column("seal", sa.LargeBinary()),
        sa.Column("resolution", sa.Float(), nullable=False),
        sa.Column("snapshot", sa.String()),
        sa.Column("change_id", sa.String()),
        sa.Column("expected", sa.String()),
        sa.Column("lapse", sa.Text(), nullable=False),
    )
    op.create_table(
        "members",
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("commitment", sa.LargeBinary()),
        sa.Column("verdict", sa.String()),
        sa.Column("relative_error", sa.Float()),
        sa.Column("version", sa.Integer()),
    )
    op.create_table(
        "outcomes",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("change_id", sa.String(), primary_key=True),
        sa.Column("outcome", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("entry", sa.String(), nullable=False),
    )
    op.create_table(
        "certificates",
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("request_id", sa.String(), nullable=False),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("envelope", sa.Text(), nullable=False),
        sa.Column("revoked", sa.Integer()),
    )
    op.create_index("ix_certificates_revoked", "certificates", ["revoked"])
    op.create_index("ix_certificates_tag", "certificates", ["tag"])
    op.create_table(
        "reliances",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
    )
