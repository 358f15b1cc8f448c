"""That the speed benchmark runs and judges rightly. No time is asserted."""

import gzip

import numpy as np
import pytest

from expunge_sim.bench.gateway import gateway_figures
from expunge_sim.bench.masking import masking_figures
from expunge_sim.bench.speed import Adult, Measurement


@pytest.mark.parametrize(
    ("figure", "met"),
    [
        (Measurement("a", 0.3, "s", "refit", 3.1, 10), True),
        (Measurement("a", 0.3, "s", "refit", 2.9, 10), False),
        (Measurement("a", 0.3, "s", "refit", 2.9), None),
        (Measurement("a", 2_001, "MB", most=2_000), False),
        (Measurement("a", 199, "a second", least=200), False),
    ],
)
def test_a_figure_is_held_to_its_target(figure, met):
    assert figure.met is met


def test_scale_compares_two_sizes(tmp_path):
    rows = (f"{20 + n},{'abc'[n % 3]},{'yes' if n % 2 else 'no'}" for n in range(45))
    (tmp_path / "adult.csv").write_text("\n".join(["age,work,outcome", *rows]))
    erasure, enrolment, training, memory = Adult(tmp_path).scale((20, 60))
    assert (erasure.peer, enrolment.peer, training.peer) == ("20 subjects", *["20 subjects × 3"] * 2)
    assert 20 < memory.ours < memory.most


def test_the_gateway_is_timed_while_it_erases(tmp_path):
    rows = (f"{20 + n},{'abc'[n % 3]},{'yes' if n % 2 else 'no'}" for n in range(45))
    (tmp_path / "adult.csv").write_text("\n".join(["age,work,outcome", *rows]))
    figures = list(gateway_figures(Adult(tmp_path).table, seconds=1))
    assert [each.least for each in figures] == [200, *[None] * 8] and all(each.ours > 0 for each in figures)


def test_masking_is_timed_beside_plain_training(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
    for name, array in (("images-idx3", pictures), ("labels-idx1", np.arange(30, dtype=np.uint8) % 3)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    added, many, memory = masking_figures(tmp_path, many=2, repeats=1)
    assert added.peer == "unmasked" and min(added.ours, added.theirs, many.ours) > 0
    assert 20 < memory.ours < memory.most
