"""The services, the oracle and the outside processor expand a record alike, and as the protocol page says."""

import hashlib

import numpy as np
import pytest

from checkout import ROOT
from expunge.errors import InputError
from expunge.features.expansion import Expansion, is_crossed
from expunge.features.layout import Block, Layout, Shape
from expunge.models.predictor import transfer_set
from expunge.models.summation.exact import Exact
from expunge.noise import Keyed
from expunge_sim.conformance.cases.expansion import EXPANDED
from expunge_sim.expansion_oracle import expanded
from outside_processor.expansion import expand
from outside_processor.offsets import gram_offsets


def outside(layout, encoded):
    crosses, seed = layout.expansion.crosses, layout.expansion.seed
    return np.array([expand(row, layout.blocks, crosses, seed) for row in encoded.tolist()], np.int16)


def random_layout(rng):
    sizes = {Shape.CHOICE: (1, 2, 3, 40), Shape.SCALE: (3, 4, 9, 34), Shape.DENSE: (1, 5)}
    shapes = [list(sizes)[place] for place in rng.integers(3, size=rng.integers(1, 14))]
    blocks = tuple(Block(shape, int(rng.choice(sizes[shape]))) for shape in shapes)
    crosses = int(rng.integers(40)) if sum(map(is_crossed, blocks)) > 1 else 0
    return Layout(blocks, Expansion(crosses, int(rng.choice([0, 2**32 - 1, rng.integers(2**32)]))))


def mixtures(layout, count, rng):
    """Records whose blocks add up, though they are of no one value, as a locally private report is."""
    parts = []
    for block in layout.blocks:
        step = 4 if block.shape is Shape.CHOICE else 1
        parts.append(step * rng.multinomial(1024 // step, rng.dirichlet(np.full(block.size, 0.3), count)))
    return np.hstack(parts).astype(np.int16)


@pytest.mark.parametrize("seed", range(6))
def test_all_three_agree_bit_for_bit_in_a_batch_and_alone(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        layout = random_layout(rng)
        encoded = rng.permutation(np.vstack([layout.synthesise(200, rng), mixtures(layout, 100, rng)]))
        layout.check(encoded)
        wanted = expanded(layout, encoded)
        assert wanted.shape == (300, layout.design_width - 1)
        assert layout.expand(encoded).tobytes() == wanted.tobytes()
        assert outside(layout, encoded[:6]).tobytes() == wanted[:6].tobytes()
        assert all(np.array_equal(layout.expand(encoded[[row]]), wanted[[row]]) for row in (0, 128, 299))


@pytest.mark.parametrize("bins", [1, 3, 4, 32])
def test_they_agree_at_every_position_of_a_number_in_a_layout_of_two_columns(bins):
    layout = Layout((Block(Shape.SCALE, bins + 2), Block(Shape.CHOICE, 2)), Expansion(20))
    positions = np.r_[: 1024 * bins + 1, 1024 * (bins + 1)][:, None]
    knots = (1024 - np.abs(positions - 1024 * np.arange(bins + 2))).clip(0)
    encoded = np.hstack([knots, 1024 * (positions % 2 == [0, 1])]).astype(np.int16)
    assert np.array_equal(layout.expand(encoded), expanded(layout, encoded))


@pytest.mark.parametrize("way", [Layout.expand, expanded, outside])
def test_the_features_never_change(way):
    """Stored sums are of these features, so an erasure with any others would leave its subject in them."""
    data = way(EXPANDED, transfer_set(EXPANDED)).astype("<i2").tobytes()
    assert (
        hashlib.sha256(data).hexdigest() == "85cfe7959e10157868e8fdd0feccd1b865a97d4fd3e9b98c611ee620ee9289f1"
    )


def test_the_example_on_the_protocol_page_is_right():
    layout = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.SCALE, 3)), Expansion(4, 7))
    records = np.array(
        [[0, 1024, 0, 0, 724, 300, 0, 600, 424, 0], [1024, 0, 0, 0, 0, 0, 1024, 0, 1024, 0]], np.int16
    )
    page = (ROOT / "docs/reference/protocol.md").read_text()
    for pair in zip(records.tolist(), layout.expand(records).tolist(), strict=True):
        assert "| {} | {} |".format(*(", ".join(map(str, row)).replace("-", "−") for row in pair)) in page


def test_a_choice_that_would_not_add_up_once_shrunk_is_refused():
    blocks, encoded = (Block(Shape.CHOICE, 2),), np.array([[511, 513]], np.int16)
    Layout(blocks).check(encoded)
    with pytest.raises(InputError, match="multiples of 4"):
        Layout(blocks, Expansion()).check(encoded)


@pytest.mark.parametrize(
    ("crosses", "settings"), [(12, {}), (1_000, {}), (12, {"cross_noise": 0.4, "l2": 2})]
)
def test_the_outside_processor_draws_the_same_offsets(crosses, settings):
    layout = Layout(EXPANDED.blocks, Expansion(crosses))
    theirs = gram_offsets(b"seed", settings, layout.design_width - 1, crosses)
    assert np.array_equal(theirs, Exact(**settings).cross_offsets(layout, Keyed(b"seed")))
