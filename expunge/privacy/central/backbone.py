"""The deep path: a backbone trained by DP-SGD, frozen, under a head that erases exactly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from expunge.arrays import Arrays, Floats
from expunge.privacy.central.backbone_head import BackboneHead, check_image
from expunge.privacy.central.sgd import Descent

if TYPE_CHECKING:
    from expunge.privacy.central.backbone_networks import Network


@dataclass(frozen=True, kw_only=True)
class PrivateBackbone(Descent):
    """The head has no noise, so ε bounds what is left of an erased subject, not of one who remains."""

    name = "private-backbone"
    learnt = ("backbone",)
    parameters = BackboneHead.parameters
    # Real records switch on units that no synthetic query does, so Q2 cannot derive their scores.
    audits = ("q1",)

    epsilon: float = 3.0
    learning_rate: float = 0.01
    height: float = 0
    """Of an image, in pixels. 0 means that the records are not images, and chooses a dense backbone."""
    channels: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_image(self.height, self.channels)

    @property
    def exact(self) -> BackboneHead:
        return BackboneHead(l2=self.l2, height=self.height, channels=self.channels, declared=self.declared)

    def network(self, width: int, classes: int) -> "Network":
        return self.exact.network(width, classes)

    def initial(self, width: int, classes: int) -> Floats:
        return self.network(width, classes).initial()

    def keep(self, theta: Floats, width: int) -> Arrays:
        return {"backbone": self.exact.network(width).backbone(theta)}
