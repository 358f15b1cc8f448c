"""Erase a person from trained models after the raw data is gone.

`TableModel` is the place to start. It loads on first use, so that a service starts without scikit-learn.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expunge.table_model import TableModel

__all__ = ["TableModel"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from expunge.table_model import TableModel

    return TableModel


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
