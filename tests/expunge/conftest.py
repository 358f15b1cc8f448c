import pytest

from expunge.noise import Seeded, drawing_from


@pytest.fixture
def seeded():
    with drawing_from(Seeded(0)):
        yield
