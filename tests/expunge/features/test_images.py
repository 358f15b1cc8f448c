import numpy as np
import pytest
from scipy.signal import correlate2d

from expunge.arrays import GRID
from expunge.errors import InputError
from expunge.features.images import ImageColumn, cell_of, filter_bank, fitted_image

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 12, 16), dtype=np.uint8)


def test_filter_responses_match_scipy():
    features = ImageColumn(name="i", height=12, width=16, filters=5, pool=2).encode_pixels(IMAGES) * GRID
    for index, kernel in enumerate(filter_bank(5, 0).T):
        response = correlate2d(IMAGES[1] / 255, kernel.reshape(5, 5) / np.linalg.norm(kernel), "valid")
        expected = np.sqrt(response.clip(0).reshape(2, 4, 2, 6).mean(axis=(1, 3)))
        assert np.abs(features[1].reshape(2, 2, 5)[:, :, index] - expected).max() <= GRID / 2 + 1e-12


def test_the_strongest_response_stays_in_range():
    image = np.where(filter_bank(1, 0).reshape(1, 5, 5) > 0, 255, 0).astype(np.uint8)
    column = ImageColumn(name="i", height=5, width=5, filters=1, pool=1)
    assert (column.encode_pixels(image) * GRID).tolist() == [[1]]
    assert not np.array_equal(filter_bank(1, 0), filter_bank(1, 1))


def test_pixel_features_turn_back_into_the_picture():
    column = ImageColumn(name="i", height=12, width=16)
    assert np.array_equal(column.picture(column.encode([cell_of(IMAGES[0])])[0] * GRID), IMAGES[0])


def test_shrinking_averages_squares_and_drops_the_edge():
    features = ImageColumn(name="i", height=12, width=16, shrink=5).encode_pixels(IMAGES) * GRID
    assert features.shape == (3, 6)
    assert features[2, 5] == pytest.approx(IMAGES[2, 5:10, 10:15].mean() / 255, abs=GRID / 2)
    assert fitted_image("i", 112, 92).shrunk == (56, 46)


@pytest.mark.parametrize(("cell", "cause"), [("", "0 pixels"), ("AAAA", "3 pixels"), ("é!", "base64")])
def test_a_bad_cell_is_named(cell, cause):
    with pytest.raises(InputError, match=f"record 2, column 'i'.*{cause}"):
        ImageColumn(name="i", height=12, width=16).encode([cell_of(IMAGES[0]), cell])
