"""The controller's first tables."""

import sqlalchemy as sa
from alembic import op

from expunge.runtime.storage.migrations.first import create_shared_tables

revision = "controller_1"
down_revision = None


def upgrade() -> None:
    create_shared_tables()
    op.create_table(
        "subjects",
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("commitment", sa.LargeBinary()),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("receipt", sa.LargeBinary(), nullable=False),
        sa.Column("petition_sequence", sa.BigInteger(), nullable=False),
        sa.Column("restricted", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "bases",
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("purpose", sa.String(), primary_key=True),
        sa.Column("basis", sa.String(), primary_key=True),
        sa.Column("notice_version", sa.String(), nullable=False),
        sa.Column("given", sa.BigInteger(), nullable=False),
        sa.Column("expires", sa.BigInteger()),
        sa.Column("ended", sa.BigInteger()),
        sa.Column("erased", sa.Boolean(), nullable=False),
    )
    op.create_index("bases_by_expiry", "bases", ["ended", "expires"])
    op.create_table(
        "shelves",
        sa.Column("shelf", sa.String(), primary_key=True),
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("blob", sa.String(), nullable=False),
    )
    op.create_table(
        "grants",
        sa.Column("grant_id", sa.String(), primary_key=True),
        sa.Column("chain", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("noticed", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("drift", sa.Float()),
        sa.Column("given", sa.String()),
        sa.Column("statements", sa.LargeBinary(), nullable=False),
        sa.Column("change", sa.LargeBinary()),
        sa.Column("obstacle", sa.Text(), nullable=False),
        sa.Column("failure", sa.Text(), nullable=False),
        sa.Column("relative_error", sa.Float()),
        sa.Column("lapse", sa.Text(), nullable=False),
        sa.Column("retirement", sa.Text(), nullable=False),
        sa.Column("join_wanted", sa.Boolean(), nullable=False),
        sa.Column("refusal", sa.Text(), nullable=False),
    )
    op.create_table(
        "members",
        sa.Column("pseudonym", sa.String(), primary_key=True),
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("present", sa.Boolean(), nullable=False),
        sa.Column("first_version", sa.Integer()),
        sa.Column("erased_version", sa.Integer()),
        sa.Column("verdict", sa.String()),
    )
    op.create_table(
        "former_members",
        sa.Column("pseudonym", sa.String(), nullable=False, index=True),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("present", sa.Boolean(), nullable=False),
        sa.Column("first_version", sa.Integer()),
        sa.Column("erased_version", sa.Integer()),
    )
    op.create_table(
        "requests",
        sa.Column("request_id", sa.String(), primary_key=True),
        sa.Column("position", sa.Integer(), nullable=False, unique=True),
        sa.Column("pseudonym", sa.String(), nullable=False),
        sa.Column("signed", sa.LargeBinary(), nullable=False),
        sa.Column("phase", sa.String(), nullable=False),
        sa.Column("envelope", sa.String()),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("extended", sa.String(), nullable=False),
        sa.Column("destruction", sa.LargeBinary()),
        sa.Column("report", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_requests_phase", "requests", ["phase"])
    op.create_index("ix_requests_pseudonym", "requests", ["pseudonym"])
    op.create_table(
        "holds",
        sa.Column("hold_id", sa.String(), primary_key=True),
        sa.Column("pseudonym", sa.String(), nullable=False),
        sa.Column("hold", sa.LargeBinary(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.Column("ends", sa.BigInteger()),
    )
    op.create_table(
        "notices",
        sa.Column("notice_id", sa.String(), primary_key=True),
        sa.Column("pseudonym", sa.String(), nullable=False),
        sa.Column("recipient", sa.String(), nullable=False),
        sa.Column("event", sa.String(), nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
    )
    op.create_index("ix_notices_delivered", "notices", ["delivered"])
    op.create_index("ix_notices_pseudonym", "notices", ["pseudonym"])
