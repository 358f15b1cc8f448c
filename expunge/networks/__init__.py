"""Neural networks that forget by an influence step.

The entry points load on first use, so that a service can import the kind without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expunge.networks.adopted import AdoptedNetwork
    from expunge.networks.conversion import as_module
    from expunge.networks.layers import as_given

__all__ = ["AdoptedNetwork", "as_given", "as_module"]
_HOMES = dict(zip(__all__, ("adopted", "layers", "conversion"), strict=True))


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
