"""A customer's calls to a served model."""

from expunge.arrays import Encoded, Floats
from expunge.client.connection import Connection
from expunge.vocabulary import Role


class CustomerClient(Connection):
    """Asks the processor that holds a model for its scores."""

    role = Role.CUSTOMER

    def predict(self, holder: str, model: str, encoded: Encoded) -> tuple[tuple[str, ...], Floats]:
        """The model's classes, and a score for each row and class. The rows come from `Schema.encode`."""
        return self.retry(lambda: self.peers.predict(holder, model, encoded))
