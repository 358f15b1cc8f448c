"""The offsets that a site adds to the sums of a model with crosses."""

from hashlib import shake_256

import numpy as np
from scipy.special import ndtri


def gram_offsets(seed, settings, features, crosses):
    """For `gram`, where φ has so many features before the constant."""
    reach = settings.get("cross_noise", min(3, max(1.5, 2400 / (features + 1))))
    size = reach / (bound := 2 * (features + 1) ** 0.5 + 6)
    rows, columns = np.tril_indices(features + 1)
    crossed = np.isin(np.arange(features + 1), range(features - crosses, features))
    noisy = crossed[rows] | crossed[columns]
    words = np.frombuffer(shake_256(seed + (1).to_bytes(8, "big")).digest(8 * int(noisy.sum())), "<u8")
    offsets = np.where(rows == columns, max(0, size * bound - settings.get("l2", 1.0) / 2), 0.0)
    offsets[noisy] += size * ndtri(((words >> 12) + 0.5) / 2**52)
    return np.rint(offsets * 1024**2)
