"""An exact least-squares head on the features of a frozen backbone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from expunge import limits
from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.kind import Expectation, Guarantee, Kind, Rows, State
from expunge.models.summation.exact import Exact
from expunge.models.training import add_up
from expunge.privacy.central.backbone_sizes import FILTERS, HIDDEN, pooled_shapes
from expunge.privacy.kind import check_whole

if TYPE_CHECKING:
    from expunge.privacy.central.backbone_networks import Network

_BATCH = 4096


def check_image(height: float, channels: float) -> None:
    check_whole("height", height, 0, limits.FEATURES)
    check_whole("channels", channels, 1, limits.FEATURES)


@dataclass(frozen=True, kw_only=True)
class BackboneHead(Kind):
    """State: `backbone` (frozen), and the exact kind's sums over the lifted features."""

    name = "head"
    guarantee = Guarantee.EXACT
    parameters = Exact.parameters

    height: float = 0
    channels: float = 1

    def network(self, width: int, classes: int = 1) -> "Network":
        from expunge.privacy.central.backbone_networks import Network

        if self.height and (width - 1) % (self.height * self.channels):
            shape = f"height {self.height:g} with {self.channels:g} channels"
            raise InputError(f"{width - 1} features are not an image of {shape}")
        return Network(width, int(self.height), int(self.channels), classes)

    def curvature_size(self, width: int, classes: int) -> int:
        if self.height:
            shapes = pooled_shapes(int(self.height), int((width - 1) // (self.height * self.channels)))
            return 1 + sum(2 * n * math.prod(shape) for n, shape in zip(FILTERS, shapes, strict=True))
        return width + 2 * HIDDEN

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if given["backbone"].shape != (self.network(width).backbone_size,):
            raise InputError("the given backbone does not fit these records")
        return {"backbone": given["backbone"]}

    def frozen(self, state: State) -> Arrays:
        return {"backbone": state.arrays["backbone"]}

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return self.network(features.shape[1]).lift(frozen["backbone"], features)

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        batches = (slice(start, start + _BATCH) for start in range(0, max(1, len(rows.labels)), _BATCH))
        lifted = (self._lifted(broadcast, Rows(rows.features[b], rows.labels[b])) for b in batches)
        return add_up(self._exact.summarise(part, classes, {}) for part in lifted)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        return _with(self._exact.advance(classes, {}, total), broadcast)

    def weights(self, state: State) -> Floats:
        return self._exact.weights(state)

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return self._exact.loss(scores, targets)

    def forget(self, state: State, rows: Rows) -> State:
        return _with(self._exact.forget(_sums(state), self._lifted(state.arrays, rows)), state.arrays)

    def join(self, state: State, rows: Rows) -> State:
        return _with(self._exact.join(_sums(state), self._lifted(state.arrays, rows)), state.arrays)

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        lifted = [self._lifted(state.arrays, rows) for rows in subjects]
        change = self._exact.expect(_sums(state), lifted, scores, joining=joining)
        return Expectation(_with(change.state, state.arrays), change.carry, change.updates)

    @property
    def _exact(self) -> Exact:
        return Exact(l2=self.l2, declared=self.declared)

    def _lifted(self, frozen: Arrays, rows: Rows) -> Rows:
        return Rows(self.lift(frozen, rows.features), rows.labels)


def _sums(state: State) -> State:
    return State(state.classes, {name: array for name, array in state.arrays.items() if name != "backbone"})


def _with(sums: State, frozen: Arrays) -> State:
    return State(sums.classes, sums.arrays | {"backbone": frozen["backbone"]})
