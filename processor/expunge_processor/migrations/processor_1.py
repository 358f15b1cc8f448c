"""The processor's first format. It has no upgrade, since a new database is made from tables.py."""

revision = "processor_1"
down_revision = None
