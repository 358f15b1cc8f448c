"""A small network (the backbone), trained by DP-SGD and frozen, under a last layer (the head) that erases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from expunge import limits
from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.features.images import ImageColumn
from expunge.features.schema import Schema
from expunge.models.capabilities import Penalised, ReadsSchema
from expunge.models.kind import Kind, Rows, State
from expunge.models.settings import Positive, Setting, Whole
from expunge.models.summation.exact import Exact
from expunge.models.text_noise import TEXT_NOISE, KeepsPairs
from expunge.models.training import add_up
from expunge.privacy.accounting import Epsilon
from expunge.privacy.central.backbone_sizes import FILTERS, HIDDEN, pooled_shapes
from expunge.privacy.central.sgd import Descent
from expunge.privacy.kind import PartlyPrivate

if TYPE_CHECKING:
    from expunge.privacy.central.backbone_networks import Backbone


_BATCH = 4096
# An image has over a thousand lifted features. With a smaller λ, the noise of a release drowns the scores.
IMAGE_L2 = 30.0


@dataclass(frozen=True, kw_only=True)
class ImageShape(Kind):
    """The settings that say whether the records are images, which get a convolutional backbone."""

    height: Annotated[Whole, Field(ge=0, le=limits.FEATURES)] = 0
    """In pixels. 0 means that the records are not images, and chooses a dense backbone."""
    channels: Annotated[Whole, Field(ge=1, le=limits.FEATURES)] = 1


@dataclass(frozen=True, kw_only=True)
class BackboneHead(Exact, ImageShape):
    """State: `backbone` (frozen), and the exact kind's sums over the lifted features."""

    name = "head"
    public = ("backbone",)

    def network(self, width: int, classes: int = 1) -> "Backbone":
        from expunge.privacy.central.backbone_networks import Backbone

        if self.height and (width - 1) % (self.height * self.channels):
            shape = f"height {self.height} with {self.channels} channels"
            raise InputError(f"{width - 1} features are not an image of {shape}")
        return Backbone(width, self.height, self.channels, classes)

    def curvature_size(self, width: int, classes: int) -> int:
        if self.height:
            shapes = pooled_shapes(self.height, (width - 1) // (self.height * self.channels))
            return 1 + sum(2 * n * math.prod(shape) for n, shape in zip(FILTERS, shapes, strict=True))
        return width + 2 * HIDDEN

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if given["backbone"].shape != (self.network(width).backbone_size,):
            raise InputError("the given backbone does not fit these records")
        return {"backbone": given["backbone"]}

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return self.network(features.shape[1]).lift(frozen["backbone"], features)

    def can_measure_fit(self, state: State) -> bool:
        """The model that it is the head of is never audited by Q2."""
        return TEXT_NOISE not in state.arrays

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        batches = (slice(start, start + _BATCH) for start in range(0, max(1, len(rows.labels)), _BATCH))
        summarise = super().summarise
        return add_up(summarise(Rows(rows.features[b], rows.labels[b]), classes, broadcast) for b in batches)


@dataclass(frozen=True, kw_only=True)
class PrivateBackbone(Descent, PartlyPrivate, ImageShape, ReadsSchema, Penalised, KeepsPairs):
    """The head is stored exactly, so ε bounds what is left of an erased subject, not of one who remains.

    Real records switch on units that no synthetic query does, so Q2 cannot derive their scores.
    """

    name = "private-backbone"
    learnt = ("backbone",)
    parameters = BackboneHead.parameters

    epsilon: Epsilon = 3.0
    learning_rate: Positive = 0.01

    def settings_for(self, schema: Schema) -> dict[str, Setting]:
        match schema.columns:
            case (ImageColumn(filters=None) as image,):
                return {"height": image.shrunk[0], "l2": IMAGE_L2}
        return {}

    @property
    def exact(self) -> BackboneHead:
        return BackboneHead(
            l2=self.l2, height=self.height, channels=self.channels, noise=self.noise, declared=self.declared
        )

    def network(self, width: int, classes: int) -> "Backbone":
        return self.exact.network(width, classes)

    def initial(self, width: int, classes: int) -> Floats:
        return self.network(width, classes).initial()

    def keep(self, theta: Floats, width: int) -> Arrays:
        return {"backbone": self.exact.network(width).backbone(theta)}
