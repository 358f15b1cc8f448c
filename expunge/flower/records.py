"""A site's records, as the user's app gets them."""

from collections.abc import Sequence

from torch import Tensor
from torch.utils.data import TensorDataset

from expunge.flower.jobs import Refusal


class Records(TensorDataset):
    """A torch data set of (features, label) pairs, in an order that depends only on the records."""

    def __init__(self, features: Tensor, labels: Tensor, classes: Sequence[str]) -> None:
        super().__init__(features, labels)
        self.features = features
        """float32, from 0 to 1. Images have the shape (records, 1, height, width), and others are flat."""
        self.labels = labels
        """Each one's place among the `classes`. In a regression, a column of standardised float32 values."""
        self.classes = tuple(classes)
        """The model's classes, which are the same at every site."""


class Supply:
    """The records that this process trains on, and whether the app has asked for them."""

    records: Records | None = None
    taken = False


def load_records() -> Records:
    """This site's records of the people who are in the model that is being trained.

    Call it from a `ClientApp`'s train function, in place of reading a file. Each call gives a new copy.
    """
    if (held := Supply.records) is None:
        raise Refusal("load_records() works only inside a ClientApp's train function, while Expunge runs it")
    Supply.taken = True
    return Records(held.features.clone(), held.labels.clone(), held.classes)
