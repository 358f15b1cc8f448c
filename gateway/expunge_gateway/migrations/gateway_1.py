"""The gateway's first format. It has no upgrade, since a new database is made from tables.py."""

revision = "gateway_1"
down_revision = None
