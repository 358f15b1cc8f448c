"""The λ that the controller gives a noisy model of pictures or embeddings, where the order names none.

A query's noise is σ√(φᵀH⁻¹φ). With few subjects for so many features, a new query lies largely in directions
that no record has, where H is λ alone, and with λ = 1 the noise would drown the answer.
"""

import math

from expunge.features.layout import Shape
from expunge.models.capabilities import Penalised, guarantee_of
from expunge.models.kind import Guarantee
from expunge.models.releases import AddsNoise
from expunge.protocol import wire
from expunge.v1 import ModelSpec
from expunge_controller.config import ControllerConfig

SETTING = "l2"
# Fewer dense features than this are some columns of a table, and no picture.
_LEAST_FEATURES = 64
_PER_FEATURE, _MOST = 40, 128


def is_chosen(spec: ModelSpec) -> bool:
    """Whether this order leaves its λ to the controller."""
    kind = wire.unpack_kind(spec)
    additive = isinstance(kind, Penalised) and isinstance(kind, AddsNoise) and kind.noise > 0
    exact = guarantee_of(kind, adopted=spec.adopted) == Guarantee.EXACT
    return additive and exact and SETTING not in spec.settings


def chosen(config: ControllerConfig, spec: ModelSpec, subjects: int) -> dict[str, float]:
    """The power of two nearest 40 × features / subjects, up to 128, or nothing if that is 1 or less."""
    dense = sum(block.size for block in config.blocks if block.shape is Shape.DENSE)
    dense -= int(config.text_features(config.layout).sum())
    if dense < _LEAST_FEATURES or not subjects or not is_chosen(spec):
        return {}
    power = round(math.log2(_PER_FEATURE * dense / subjects))
    return {SETTING: min(2.0**power, _MOST)} if power > 0 else {}
