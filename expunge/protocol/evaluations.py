"""Between a site's `Evaluation` message and a `Measurement`."""

import math

from expunge import v1 as pb
from expunge.errors import InputError
from expunge.models.measurement import Measurement


def pack_evaluation(found: Measurement) -> pb.Evaluation:
    """Every figure as it is, so a site makes them coarse first."""
    return pb.Evaluation(**vars(found))


def unpack_evaluation(message: pb.Evaluation) -> Measurement:
    """Raises `InputError` for figures that no records could have."""
    sizes = (message.log_loss, *message.counts.values())
    if not (
        0 < message.subjects <= message.rows
        and -math.inf < message.quality <= 1
        and all(0 <= share <= 1 for share in (message.auc, *message.recalls.values()))
        and all(0 <= size < math.inf for size in sizes)
    ):
        raise InputError("a site's evaluation has a figure that is out of range")
    return Measurement(
        subjects=message.subjects,
        rows=message.rows,
        classes=tuple(message.classes),
        quality=message.quality,
        auc=message.auc if message.HasField("auc") else None,
        log_loss=message.log_loss if message.HasField("log_loss") else None,
        counts=dict(message.counts),
        recalls=dict(message.recalls),
    )
