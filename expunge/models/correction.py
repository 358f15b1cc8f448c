"""Putting some records in place of others in a trained state."""

from expunge.models.capabilities import Forgets, Joinable, changed
from expunge.models.kind import Guarantee, Kind, Rows, State


def corrects_exactly(kind: Kind) -> bool:
    """Whether `corrected` gives what training on the new records would. Any other kind is retrained."""
    return isinstance(kind, Forgets) and isinstance(kind, Joinable) and kind.guarantee is Guarantee.EXACT


def corrected(kind: Kind, state: State, old: Rows, new: Rows) -> State:
    """The new records join first, so that a class, or the whole model, is never empty in between."""
    return changed(kind, changed(kind, state, new, joining=True), old)
