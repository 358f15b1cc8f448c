"""A factor that is kept across erasures, against a fresh factorisation of the same sums."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from expunge.arrays import GRID
from expunge.features.layout import Block, Layout, Shape
from expunge.models.calibration import contradicts, numbers_of
from expunge.models.kind import Rows
from expunge.models.predictor import Erasure, Release
from expunge.models.releases import KeptFactor
from expunge.models.summation import downdates, triangles
from expunge.models.summation.exact import Exact
from expunge.models.summation.least_squares import LeastSquaresSvm, Ridge
from expunge.models.training import train
from expunge.noise import Noise, Seeded, drawing_from

LAYOUT = Layout((Block(Shape.CHOICE, 20), Block(Shape.SCALE, 10), Block(Shape.DENSE, 9)))
RESOLUTION = 1e-10


@pytest.fixture(autouse=True)
def narrow_models_keep_factors(monkeypatch):
    monkeypatch.setattr(downdates, "LEAST_WIDTH", 8)
    monkeypatch.setattr(downdates, "COLUMNS_A_RECORD", 8)


def people(count=1_000, layout=LAYOUT):
    rng = np.random.default_rng(0)
    return Rows(layout.design(layout.synthesise(count, rng)), rng.choice(["1", "2", "900"], count))


class Served:
    """A model that is erased from as a holder does it. Each release is compared with a fresh one."""

    def __init__(self, kind, rows, resolution=RESOLUTION):
        self.kind, self.rows, self.resolution, self.kept = kind, rows, resolution, KeptFactor()
        classes = kind.classes_of(rows.labels.tolist())
        self.state = train(kind, rows.features.shape[1], classes, {}, partial(kind.summarise, rows, classes))

    def erase(self, *places, noise=0.35, told=None):
        """Says whether the factor was `downdated`, is `new`, or is `plain` and not kept."""
        gone, earlier, lower = self.rows.take(np.array(places)), self.kept, self.kept.lower
        self.state = self.kind.forget(self.state, gone)
        draws = noise * np.random.default_rng(places).standard_normal(self.kind.draw_count(self.state))
        release = Release.of(
            self.kind, LAYOUT, self.state, draws, Erasure(told or gone, earlier, self.resolution)
        )
        got, fresh = release.served, Release.of(self.kind, LAYOUT, self.state, draws).served
        self.kept = release.factor
        if self.kept.lower is None:
            np.testing.assert_array_equal(got.weights, fresh.weights)
            return "plain"
        assert earlier.lower is None
        assert np.linalg.norm(got.weights - fresh.weights) < self.resolution / 2 * np.linalg.norm(
            fresh.weights
        )
        assert not contradicts(numbers_of(got.calibration), numbers_of(fresh.calibration))
        return "downdated" if self.kept.lower is lower else "new"


def test_a_downdate_gives_the_factor_of_the_remaining_records():
    features = people().features
    before, after = (rest.T @ rest + np.eye(40) for rest in (features, features[5:]))
    lower = np.asfortranarray(np.linalg.cholesky(before))
    growth = downdates.downdate(lower, features[:5])
    np.testing.assert_allclose(lower, np.linalg.cholesky(after), atol=1e-11)
    assert np.linalg.eigvals(np.linalg.solve(after, before)).real.max() <= growth < 2


@pytest.mark.parametrize(
    "kind", [Exact(), LeastSquaresSvm(), Ridge(spread=400.0, centre=300.0, free_intercept=True)], ids=repr
)
def test_a_long_run_serves_what_fresh_factors_do(kind):
    served = Served(kind, people())
    ways = [served.erase(place) for place in range(140)]
    assert [place for place, way in enumerate(ways) if way != "downdated"] == [0, 65, 130]


@pytest.mark.parametrize("resolution", [1e-10, 1e-8])
def test_no_conditioning_makes_two_parties_disagree(resolution):
    """Two features differ in twenty records only, which are then erased, so H becomes nearly singular."""
    rows, ways = people(), {}
    rows.features[20:, -2] = rows.features[20:, -3]
    for l2 in 10.0 ** np.arange(-7, 2):
        served = Served(Exact(l2=l2), rows, resolution)
        ways[l2] = [served.erase(place) for place in range(30)]
    assert set(ways[1e-7]) == {"plain"}
    assert ways[10].count("downdated") > 25


def test_noise_that_lies_on_two_equal_features_does_not_make_two_parties_disagree():
    """The weights have no part in that direction, so only the noise shows the factor's error in it."""
    layout, rng = Layout((Block(Shape.CHOICE, 500), Block(Shape.DENSE, 2))), np.random.default_rng(0)
    rows, queries, errors = people(2_000, layout), layout.synthesise(100, rng), []
    rows.features[:, -2] = rows.features[:, -3]
    state = Served(Exact(), rows).state
    for kind in (Exact(l2=l2) for l2 in np.geomspace(3e-3, 0.1, 20)):
        draws = 0.35 * rng.standard_normal(kind.draw_count(state))
        fresh = Release.of(kind, layout, state, draws).served.scores(queries)
        for _ in range(3):
            erasure = Erasure(rows.take(np.array([0])), KeptFactor(), RESOLUTION)
            if (release := Release.of(kind, layout, state, draws, erasure)).factor.lower is not None:
                errors.append(np.linalg.norm(release.served.scores(queries) - fresh) / np.linalg.norm(fresh))
    assert 0 < max(errors) < RESOLUTION / 4


def test_a_record_that_the_hessian_rests_on_is_not_downdated():
    rows = people()
    rows.features[:, -2] = np.arange(1_000) == 2
    served = Served(Exact(), rows)
    assert [served.erase(place) for place in range(4)] == ["new", "downdated", "new", "downdated"]


def test_a_factor_that_did_not_last_is_not_made_again_at_once():
    rows = people()
    rows.features[:, -2] = np.arange(1_000) == 1
    served = Served(Exact(), rows)
    assert [served.erase(place) for place in range(11)] == ["new", *["plain"] * (1 + downdates.PAUSE), "new"]


def test_a_large_batch_is_factorised_afresh():
    served = Served(Exact(), people())
    batches = [0], range(1, 6), range(6, 12), [12]
    assert [served.erase(*batch) for batch in batches] == ["new", "downdated", "plain", "new"]


def test_a_factor_that_does_not_fit_the_sums_is_not_used():
    served = Served(Exact(), rows := people())
    ways = served.erase(0), served.erase(1), served.erase(2, told=rows.take(np.array([3])))
    assert ways == ("new", "downdated", "new")


def test_a_class_can_leave():
    rows = people()
    served = Served(Exact(), replace(rows, labels=np.array(["1", "0", *rows.labels[2:]])))
    assert [served.erase(0), served.erase(1), served.state.classes] == ["new", "downdated", ("1", "2", "900")]


def test_without_noise_no_bit_depends_on_who_was_erased():
    served = Served(Exact(), people())
    assert [served.erase(0), served.erase(1, noise=0.0)] == ["new", "plain"]


class Zeros(Noise):
    """Leaves the rounding as it is in the plain method."""

    def random_bytes(self, count):
        return bytes(count)


def rounding(gram, record, source):
    """LLᵀ − H, as a share of √(HᵢᵢHⱼⱼ), after the record is erased from sums that leave `gram`."""
    before, width = triangles.pack(gram + np.outer(record, record)) / GRID**2, len(gram)
    hessian = downdates.Hessian(before, np.full(width, GRID**-2), Exact().factorise, None, None)
    with drawing_from(source):
        lower = downdates.disturbed_factor(hessian)
        assert downdates.downdate(lower, record[None]) < np.inf
    # The high bits multiply exactly.
    high = np.rint(lower * 2**16) / 2**16
    rest = (lower + high) / 2 @ (lower - high).T
    roots = np.sqrt(gram.diagonal() + 1)
    return (high @ high.T - gram - np.eye(width) + (rest + rest.T)) / np.outer(roots, roots)


def test_the_rounding_does_not_confirm_a_guess_at_the_erased_record():
    layout = Layout((*[Block(Shape.CHOICE, 50)] * 4, Block(Shape.SCALE, 40), Block(Shape.DENSE, 15)))
    features, trials = people(4_000, layout).features, 100
    pairs, others = features[: 2 * trials].reshape(trials, 2, -1), features[2 * trials :]
    gram, right = others.T @ others, np.zeros((2, 2))

    def likeness(one, other):
        return np.corrcoef(one.ravel(), other.ravel())[0, 1]

    for trial, pair in enumerate(pairs):
        repeated = [rounding(gram, guess, Zeros()) for guess in pair]
        sizes = [np.outer(guess, guess) for guess in pair**2 / (gram.diagonal() + 1)]
        for place, seen in enumerate((repeated[0], rounding(gram, pair[0], Seeded(trial)))):
            right[0, place] += likeness(seen, repeated[0]) > likeness(seen, repeated[1])
            right[1, place] += likeness(seen**2, sizes[0]) > likeness(seen**2, sizes[1])
    print(
        f"Right in {trials} trials, with plain and random rounding. Repeated: {right[0]}, sizes: {right[1]}"
    )
    assert right[0, 0] == trials
    assert (right[:, 1] < 0.7 * trials).all()
