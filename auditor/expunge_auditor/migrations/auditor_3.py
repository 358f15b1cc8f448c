"""A model's blob may hold the draws of its release. The tables are as they were."""

revision = "auditor_3"
down_revision = "auditor_2"


def upgrade() -> None:
    """A blob without draws is read as a version that is served exactly."""
