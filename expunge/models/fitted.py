"""A model held in memory, ready to predict."""

from expunge.arrays import Floats
from expunge.models.capabilities import changed
from expunge.models.kind import Kind, Rows, State


class Fitted:
    """A state with its weights. A change returns the model to use next, or raises and does nothing."""

    def __init__(self, kind: Kind, state: State) -> None:
        self.kind = kind
        self.classes = state.classes
        self.weights = kind.weights(state)
        self.frozen = kind.frozen(state)
        self._state = state

    @property
    def state(self) -> State:
        return self._state

    def scores(self, features: Floats) -> Floats:
        return self.kind.scores(self.frozen, self.weights, features)

    def forget(self, rows: Rows) -> "Fitted | None":
        """The model without these records, or None if it must be retired."""
        after = changed(self.kind, self.state, rows)
        return None if self.kind.spent(after) else type(self)(self.kind, after)

    def join(self, rows: Rows) -> "Fitted":
        return type(self)(self.kind, changed(self.kind, self.state, rows, joining=True))
