"""Each private mechanism on two neighbouring inputs, as it is and with its noise cut.

The subject who makes the difference has several extreme records, so a bound on one record would not pass.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import UNIT, Arrays, Floats
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import Rows
from expunge.privacy.audit import audit
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.objective import PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.sgd import PrivateSGD
from expunge.privacy.central.starts import PrivateKMeans, PrivateNewton
from expunge.privacy.kind import CentrallyPrivate, Learnt
from expunge.privacy.moments import PrivateMoments, second_moments
from expunge.privacy.noise import Noise, Seeded, drawing_from
from expunge.privacy.reports import randomise
from expunge.privacy.rounds import WIDTH

EPSILON, DELTA = 1.0, 1e-5
CUT = 10
COPIES = 20
CLASSES = ("a", "b")

# From whether the subject is in the data, to everything that the mechanism releases.
Mechanism = Callable[[bool], Floats]


class Weakened(Seeded):
    """A faulty source, whose noise is divided by `cut`."""

    def __init__(self, seed: int, cut: float) -> None:
        super().__init__(seed)
        self.cut = cut

    def gaussian(self, values: Floats, sigma: float) -> Floats:
        return super().gaussian(values, sigma / self.cut)

    def radial(self, values: Floats, scale: float) -> Floats:
        return super().radial(values, scale / self.cut)

    def lies(self, chances: Floats) -> NDArray[np.bool_]:
        return super().lies(chances / self.cut)


class _KnownStart(PrivateBackbone):
    """The attacker knows the starting weights and sees the last layer, as the guarantee allows."""

    def initial(self, width: int, classes: int) -> Floats:
        with drawing_from(Seeded(0)):
            return super().initial(width, classes)

    def keep(self, theta: Floats, width: int) -> Arrays:
        return {"theta": theta}


def lower_bound(mechanism: Mechanism, source: Noise, trials: int) -> float:
    """The ε that an attacker shows, looking along the subject's effect when there is almost no noise."""
    with drawing_from(Weakened(0, 1e3)):
        direction = np.mean([mechanism(True) - mechanism(False) for _ in range(16)], axis=0)

    def look(present: bool) -> float:
        return float(np.vdot(direction, mechanism(present)))

    with drawing_from(source):
        return audit(partial(look, True), partial(look, False), trials=trials, delta=DELTA)


def _trained(
    kind: CentrallyPrivate, others: Floats, theirs: Floats, given: Arrays | None = None
) -> Mechanism:
    """What is learnt from others of class a, with or without one subject of class b."""
    theirs = np.tile(theirs, (COPIES, 1))
    added = np.arange(len(others) + len(theirs)) >= len(others)
    features, labels = np.vstack([others, theirs]), np.where(added, "b", "a")
    subjects, classes = np.minimum(np.arange(len(added)), len(others)), kind.classes_of(CLASSES)

    def run(present: bool) -> Floats:
        kept = ~added | present
        rows = Rows(features[kept], labels[kept], subjects[kept])
        outcome: Arrays | Learnt = kind.start(features.shape[1], classes, given or {})
        while not isinstance(outcome, Learnt):
            sent = outcome | {WIDTH: np.array(features.shape[1])}
            outcome = kind.perturb(classes, sent, kind.measure(rows, classes, sent))
        return np.concatenate([array.ravel() for array in outcome.arrays.values()])

    return run


def _alone(kind: CentrallyPrivate, width: int) -> Mechanism:
    return _trained(kind, np.empty((0, width)), np.ones((1, width)))


def _moments(present: bool) -> Floats:
    values = np.full((COPIES * present, 1), 1e6)
    found = second_moments(values, bounds=(0, 100), epsilon=EPSILON, delta=DELTA, subjects=values[:, 0])
    count, first, second = found.count, found.first[0] / 50, found.second[0, 0] / 50**2
    return np.array([count, first - count, second - 2 * first + count])


def _report(second: bool) -> Floats:
    """A local guarantee is between any two subjects' records, and these differ in everything."""
    encoded = np.tile(np.eye(2, dtype=np.int16)[int(second)] * UNIT, (COPIES, 1))
    layout, labels = Layout((Block(Shape.CHOICE, 2),)), np.full(COPIES, CLASSES[second])
    report, label = randomise(layout, encoded, labels, CLASSES, EPSILON)
    return np.outer(report / UNIT, label == CLASSES).ravel().astype(np.float64)


MECHANISMS: dict[str, Mechanism] = {
    "DP-SGD": _alone(PrivateSGD(epsilon=EPSILON, rate=0.5, steps=1), 16),
    "private start": _trained(
        PrivateNewton(epsilon=EPSILON, rate=1, steps=2), np.zeros((1_000, 16)), np.ones((1, 16))
    ),
    "backbone": _alone(_KnownStart(epsilon=EPSILON, rate=1, steps=1, learning_rate=1), 3),
    "objective perturbation": _alone(PrivateLogistic(epsilon=EPSILON), 1),
    "noisy least squares": _alone(PrivateMoments(epsilon=EPSILON), 1),
    "second moments": _moments,
    "PATE": _trained(
        Pate(epsilon=EPSILON, teachers=1, threshold=0), np.eye(8), np.eye(8), {"public": np.eye(8)}
    ),
    "private centres": _trained(
        PrivateKMeans(epsilon=EPSILON, clusters=1, iterations=1), np.tile([0.5, 1], (200, 1)), np.ones((1, 2))
    ),
    "local reports": _report,
}
