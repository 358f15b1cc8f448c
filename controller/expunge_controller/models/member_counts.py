"""Counting a model's subjects. That may read a row for each, so it is not done in a transaction."""

import sqlalchemy as sa

from expunge.protocol import wire
from expunge.runtime.storage.reader import Reading
from expunge.v1 import ModelSpec
from expunge_controller.models import masking
from expunge_controller.tables import MemberRow, PartRow

_MEMBERS = sa.select(MemberRow.model, sa.func.count()).where(MemberRow.present).group_by(MemberRow.model)


def present(reading: Reading, model: str) -> int:
    """Those who are in a trained model."""
    return reading.kept("members", [MemberRow], lambda: dict(reading.tx.execute(_MEMBERS))).get(model, 0)


def at_sites(reading: Reading, spec: ModelSpec) -> dict[str, int]:
    """By site, those that it has had of a model's subjects, up to the model's width."""
    most = wire.unpack_layout(spec.layout).design_width
    return reading.kept(
        ("at sites", spec.name),
        [MemberRow, PartRow],
        lambda: masking.subjects_at_sites(reading.tx, spec, most),
        since=(list(spec.sites), most),
    )
