"""A model's blob may hold the draws of its release. The tables are as they were."""

revision = "processor_2"
down_revision = "processor_1"


def upgrade() -> None:
    """A blob without draws is read as a version that is served exactly."""
