"""The two small backbones, and the wide features that a head reads from their inner layers.

Every activation is piecewise linear, and weights and activations lie on grids. So each sum in a layer
is exact in float64, and a record has the same features alone or in a batch, in any order of addition.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from expunge.arrays import UNIT, Floats
from expunge.privacy import noise
from expunge.privacy.central.backbone_sizes import FILTERS, HIDDEN, pooled_shapes

_WEIGHT_UNIT = 1 << 16
_BATCH = 128


class Backbone(nn.Module):
    """From φ to scores: two convolutions for images (rows, columns, channels), or one dense layer."""

    def __init__(self, width: int, height: int, channels: int, classes: int = 1) -> None:
        super().__init__()
        self.image = (height, (width - 1) // (height * channels), channels) if height else None
        self.layers = nn.ModuleList(
            [nn.Conv2d(channels, FILTERS[0], 5, stride=2, padding=2), nn.Conv2d(*FILTERS, 3, padding=1)]
            if height
            else [nn.Linear(width - 1, HIDDEN)]
        )
        # The last layer serves only the training. It is thrown away, and its class names with it.
        self.output = nn.Linear(self._last(torch.zeros(1, width)).shape[1], classes)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.output(self._last(features))
        return scores

    def initial(self) -> Floats:
        """torch's usual starting parameters, drawn from this package's source of randomness."""
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        spreads = [np.full(p.numel(), m.weight[0].numel() ** -0.5) for m in layers for p in m.parameters()]
        spread = np.concatenate(spreads)
        return np.asarray(spread * (2 * noise.source().uniform(len(spread)) - 1))

    @property
    def backbone_size(self) -> int:
        return sum(p.numel() for p in self.layers.parameters())

    def backbone(self, theta: Floats) -> Floats:
        """The parameters before the last layer, on their grid."""
        return np.rint(theta[: self.backbone_size] * _WEIGHT_UNIT) / _WEIGHT_UNIT

    @torch.no_grad()
    def lift(self, backbone: Floats, features: Floats) -> Floats:
        """Each layer's positive and negative parts, pooled, then a constant 1. Overwrites the weights."""
        nn.utils.vector_to_parameters(torch.tensor(backbone), self.layers.double().parameters())
        return np.vstack(
            [self._lift(_on_grid(part)).numpy() for part in torch.split(torch.tensor(features), _BATCH)]
        )

    def _lift(self, features: Tensor) -> Tensor:
        shapes = pooled_shapes(*self.image[:2]) if self.image else [(1, 1)]
        parts = [
            nn.functional.adaptive_avg_pool2d(part.relu(), shape) if self.image else part.relu()
            for activation, shape in zip(self._activations(features, exact=True), shapes, strict=True)
            for part in (activation, -activation)
        ]
        rest = features[:, -1:] if self.image else features
        return _on_grid(torch.cat([*(part.flatten(1) for part in parts), rest], dim=1))

    def _activations(self, features: Tensor, *, exact: bool) -> Iterator[Tensor]:
        signal = features[:, :-1]
        if self.image:
            signal = torch.unflatten(2 * signal - 0.5, 1, self.image).permute(0, 3, 1, 2)
            # Opacus takes a convolution's input to be in this order, and gives wrong gradients for any other.
            signal = signal.clone(memory_format=torch.contiguous_format)
        for depth, layer in enumerate(self.layers):
            signal = nn.functional.hardtanh(layer(self._shrink(signal) if depth else signal))
            signal = _on_grid(signal) if exact else signal
            yield signal

    def _last(self, features: Tensor) -> Tensor:
        *_, signal = self._activations(features, exact=False)
        return self._shrink(signal).flatten(1)

    def _shrink(self, signal: Tensor) -> Tensor:
        return nn.functional.max_pool2d(signal, 2, ceil_mode=True) if self.image else signal


def _on_grid(values: Tensor) -> Tensor:
    return (values * UNIT).round() / UNIT
