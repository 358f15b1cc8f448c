"""The five columns that said where a model stands become one, which holds a `ModelStatus` as JSON."""

import json

import sqlalchemy as sa
from alembic import op

revision = "controller_3"
down_revision = "controller_2"

_RETIRING = {"pending": "retiring-pending", "sealing": "retiring-sealing", "serving": "retiring"}


def upgrade() -> None:
    connection = op.get_bind()
    rows = connection.execute(
        sa.text("SELECT name, state, retirement, failure, lapse, restoring FROM models")
    )
    for name, state, retirement, failure, lapse, restoring in rows.all():
        stage = _RETIRING.get(state, state) if retirement else state
        status = {"retirement": retirement, "failure": failure, "lapse": lapse, "restore_id": restoring or ""}
        values = {"name": name, "status": json.dumps({"stage": stage} | status)}
        connection.execute(sa.text("UPDATE models SET state = :status WHERE name = :name"), values)
    with op.batch_alter_table("models") as models:
        models.alter_column("state", new_column_name="status")
        for column in ("retirement", "failure", "lapse", "restoring"):
            models.drop_column(column)
