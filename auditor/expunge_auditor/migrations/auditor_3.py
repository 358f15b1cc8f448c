"""A model's blob may hold the draws of its release, and a certificate's row says whose it is."""

import sqlalchemy as sa
from alembic import op

revision = "auditor_3"
down_revision = "auditor_2"


def upgrade() -> None:
    """A blob without draws is read as a version that is served exactly."""
    op.add_column("certificates", sa.Column("pseudonym", sa.String()))
    op.add_column("certificates", sa.Column("enrolment", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_index("ix_certificates_pseudonym", "certificates", ["pseudonym"])
