"""The controller's first format. It has no upgrade, since a new database is made from tables.py."""

revision = "controller_1"
down_revision = None
