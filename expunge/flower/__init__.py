"""A user's own `nn.Module` or Flower `ClientApp` as a model. An app gets its records from `load_records`.

A party uses `kind` and `processes`. The other modules run in the processes that it starts for that code.
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expunge.flower.records import Records, load_records

# Flower reads these when it is imported. Nothing here may call out.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

__all__ = ["Records", "load_records"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from expunge.flower import records

    return getattr(records, name)
