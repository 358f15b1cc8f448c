"""Noise in the stored sums of crosses.

A model with d crosses stores d²/2 sums of their products, which is many numbers for each subject. Synthetic
records that are fitted to those sums come out as the true ones. So these sums get offsets, as text's do.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from pydantic import Field

from expunge.arrays import UNIT, Floats
from expunge.features.layout import Layout
from expunge.models.capabilities import Expands, Penalised
from expunge.models.releases import noise_of
from expunge.noise import Noise

# A state whose crosses have offsets has this array too, which is their standard deviation.
CROSS_NOISE = "cross_noise"
# The default reach. More costs accuracy, and most in the widest models, which so get the least.
LEAST_REACH, MOST_REACH, _REACH_TIMES_WIDTH = 1.0, 3.0, 2_400


@dataclass(frozen=True, kw_only=True)
class KeepsCrosses(Expands, Penalised):
    """The state has `gram`, the lower triangle of Σφφᵀ, for a φ that may have crosses."""

    cross_noise: Annotated[float, Field(ge=0, le=1_000)] | None = None
    """How far the eigenvalues of the crosses' offsets reach. By default 1 to 3, or 0 if `noise` is 0."""

    def cross_offset_size(self, layout: Layout) -> float:
        """The offsets' standard deviation in a model of this layout, which is 0 if it has none."""
        if not layout.crosses or (self.cross_noise is None and not noise_of(self)):
            return 0.0
        usual = min(MOST_REACH, max(LEAST_REACH, _REACH_TIMES_WIDTH / layout.design_width))
        return (usual if self.cross_noise is None else self.cross_noise) / _reach(layout.design_width)

    def raised_by(self, size: float, width: int) -> float:
        """What offsets of this standard deviation add to the whole diagonal, in the units of λ."""
        return max(0.0, size * _reach(width) - self.l2 / 2)

    def cross_offsets(self, layout: Layout, source: Noise) -> Floats:
        """For `gram`, in grid units: noise on each pair with a cross, and a raised diagonal.

        The raise keeps the Hessian's eigenvalues above λ/2, whoever is erased.
        """
        size, crosses = self.cross_offset_size(layout), np.zeros(layout.design_width, np.bool_)
        crosses[-1 - layout.crosses : -1] = True
        rows, columns = np.tril_indices(len(crosses))
        offsets = (rows == columns) * self.raised_by(size, layout.design_width)
        chosen = crosses[rows] | crosses[columns]
        offsets[chosen] += size * scipy.special.ndtri(source.uniform(int(chosen.sum())))
        return np.asarray(np.rint(offsets * UNIT**2) + 0.0)


def _reach(width: int) -> float:
    """A safe bound on the eigenvalues of standard normal offsets."""
    return 2 * math.sqrt(width) + 6
