import numpy as np
import pytest

from expunge.privacy.noise import Seeded, drawing_from


class Recording(Seeded):
    """Notes the clean values and the scale of every noise that is added."""

    def __init__(self):
        super().__init__(0)
        self.calls = []

    def gaussian(self, values, sigma):
        self.calls.append((np.array(values), sigma))
        return super().gaussian(values, sigma)


@pytest.fixture
def noised():
    with drawing_from(source := Recording()):
        yield source.calls
