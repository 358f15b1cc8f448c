"""That the speed benchmark runs and judges rightly. No time is asserted."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import pytest

from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge_sim.bench.speed.commits import earlier_commit
from expunge_sim.bench.speed.comparison import Comparison
from expunge_sim.bench.speed.gateway import gateway_figures
from expunge_sim.bench.speed.independence import crowd_figures, independence_figures
from expunge_sim.bench.speed.masking import masking_figures
from expunge_sim.bench.speed.measurement import Measurement, by_turns
from expunge_sim.bench.speed.scale import scale_figures


def adult(folder, count=45):
    rows = (f"{20 + n % 50},{'abc'[n % 3]},{'yes' if n % 2 else 'no'}" for n in range(count))
    (folder / "adult.csv").write_text("\n".join(["age,work,outcome", *rows]))
    return read_table(folder / "adult.csv", label="outcome")


@pytest.mark.parametrize(
    ("figure", "met"),
    [
        (Measurement("a", 0.3, "s", "refit", 3.1, 10), True),
        (Measurement("a", 0.3, "s", "refit", 2.9, 10), False),
        (Measurement("a", 0.3, "s", "refit", 2.9), None),
        (Measurement("a", 2_001, "MB", most=2_000), False),
        (Measurement("a", 199, "a second", least=200), False),
        (Measurement("a", 0, "in all", most=0), True),
        (Measurement("a", 1, "in all", most=0), False),
    ],
)
def test_a_figure_is_held_to_its_target(figure, met):
    assert figure.met is met


def test_sides_alternate_so_that_a_steady_drift_favours_neither():
    clock = iter(range(8))
    assert by_turns([lambda: next(clock), lambda: 100 + next(clock)], 4) == [3.5, 103.5]


def test_scale_compares_two_sizes(tmp_path):
    erasure, *others, memory = scale_figures(adult(tmp_path), 20, 60, turns=2)
    assert {each.peer for each in (erasure, *others)} == {"20 subjects"}
    assert erasure.floor > 0 and 20 < memory.ours < memory.most


def test_the_first_release_runs_the_same_requests_with_its_own_code(tmp_path):
    if subprocess.run(["git", "cat-file", "-e", "de5dc50"], cwd=Path(__file__).parent).returncode:
        pytest.skip("this copy has no history")
    adult(tmp_path)
    with earlier_commit("de5dc50") as earlier:
        # It has no such option, so this is not today's command.
        with pytest.raises(InputError, match="de5dc50 could not run expunge bench"):
            earlier.command("bench", "speed", "--turns", "1", "--help")
        one, many, _ = Comparison(tmp_path / "adult.csv", earlier, 1).concurrency(1, 5)
    assert (one.peer, one.least_ratio, many.least_ratio) == ("de5dc50", 2, 2)
    assert min(one.theirs, many.theirs, one.floor, many.floor) > 0


@pytest.mark.parametrize("source", ["no-such-commit", "--help", "/"])
def test_what_is_no_commit_is_refused(source):
    with pytest.raises(InputError, match="is no checkout's folder, and no commit"), earlier_commit(source):
        pass


def test_a_request_is_timed_beside_a_frozen_processor_and_a_training(tmp_path):
    frozen, busy, training = independence_figures(adult(tmp_path, 2_000), 1, seconds=0.2)
    assert frozen.theirs == busy.theirs > 0 and training.ours > 0


def test_every_waiting_client_gets_a_certificate(tmp_path):
    failed, longest, _ = crowd_figures(adult(tmp_path), models=2, processors=2, clients=4)
    assert failed.met and longest.ours > 0


def test_the_gateway_is_timed_while_it_erases(tmp_path):
    figures = list(gateway_figures(adult(tmp_path), seconds=1))
    assert [each.least for each in figures] == [200, *[None] * 8] and all(each.ours > 0 for each in figures)


def test_masking_is_timed_beside_plain_training(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
    for name, array in (("images-idx3", pictures), ("labels-idx1", np.arange(30, dtype=np.uint8) % 3)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    added, many, memory = masking_figures(tmp_path, many=2, repeats=1)
    assert added.peer == "unmasked" and min(added.ours, added.theirs, many.ours) > 0
    assert 20 < memory.ours < memory.most
