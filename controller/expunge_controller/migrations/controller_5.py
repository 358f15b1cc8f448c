"""Models can be retrained. What an earlier model was given for its training is not known."""

import sqlalchemy as sa
from alembic import op

revision = "controller_5"
down_revision = "controller_4"


def upgrade() -> None:
    op.add_column("models", sa.Column("retraining", sa.String))
    op.add_column("models", sa.Column("descriptive", sa.LargeBinary))
