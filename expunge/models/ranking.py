"""Working out, from the records that one party may read, how much each of its subjects harms a model.

The influence of a subject is gᵀH⁻¹g_S, where g is the gradient of the trusted examples' loss and g_S that of
the subject's. The model's own H would give records away, so a party with n of the model's N rows takes N/n
times the Hessian of those rows in its place. The common factor 1/N is left out.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from expunge import noise
from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.models.capabilities import Rankable, given_for
from expunge.models.cohort import Cohort, SubjectRecords
from expunge.models.kind import Rows
from expunge.models.training import train

# The standard deviation of the logarithm of the factor by which a site's harms are off.
BLUR = 0.1


class OwnRecords:
    """Some of a model's subjects, with the same kind fitted to them alone."""

    def __init__(
        self, kind: Rankable, layout: Layout, classes: Sequence[str], parts: Sequence[SubjectRecords]
    ) -> None:
        self._kind, self._layout, self._parts, cohort = kind, layout, parts, Cohort(layout)
        self._classes = classes
        cohort.parts += parts
        collect = partial(cohort.summarise, kind, classes)
        self._state = train(kind, layout.design_width, classes, given_for(kind, layout), collect)
        self.weights = kind.weights(self._state)
        """Of that fit. They are the model's exact weights if these are all its subjects."""

    def harm(self, weights: Floats, gradient: Floats) -> Floats:
        """For each subject in order, how much their erasure lowers the examples' loss, times N."""
        if not weights.shape == gradient.shape == (self._layout.design_width, len(self._classes)):
            raise InputError("the weights and the gradient do not have the model's shape")
        change, found = self._kind.loss_change(self._state, self._classes, weights, gradient), []
        for part in self._parts:
            features, ends = self._layout.design(part.encoded), np.cumsum(part.owned)
            spans = map(slice, ends - part.owned, ends)
            found += [change(Rows(features[own], part.labels[own])) for own in spans]
        rows = sum(len(part.labels) for part in self._parts)
        return np.array([-rows * each for each in found], np.float64)


def blurred(harms: Floats) -> Floats:
    """Each times a random factor near 1. A chosen gradient could pack a record into an exact one's digits."""
    return np.asarray(harms * np.exp(noise.source().gaussian(np.zeros(len(harms)), BLUR)), np.float64)
