"""The offsets of crosses leave a model that can be solved and erased, whoever is in it."""

import numpy as np
import pytest

from expunge.errors import InputError
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models.capabilities import settings_for
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.offsets import all_offsets
from expunge.models.summation import triangles
from expunge.models.training import fit
from expunge.noise import Seeded

BLOCKS = (Block(Shape.CHOICE, 4), Block(Shape.SCALE, 6), Block(Shape.SCALE, 5))
LAYOUT = Layout(BLOCKS, Expansion(60))


def offsets(kind, layout=LAYOUT, seed=0):
    return all_offsets(kind, layout, np.zeros(layout.design_width, bool), ("1", "2"), Seeded(seed))


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    return Rows(LAYOUT.design(LAYOUT.synthesise(count, rng)), np.resize(["1", "2"], count))


def test_a_model_with_crosses_gets_offsets_unless_its_settings_decline_them():
    chosen = ({}, {"noise": 0}, {"cross_noise": 0}, {"noise": 0, "cross_noise": 2})
    assert [bool(offsets(kind_named("exact", each))) for each in chosen] == [True, False, False, True]
    assert offsets(kind_named("exact", {}), Layout(BLOCKS, Expansion())) == {}
    assert offsets(kind_named("logistic", {})) == {}


@pytest.mark.parametrize("l2", [0.001, 1, 100])
def test_the_hessian_of_nobody_keeps_half_its_penalty(l2):
    for seed in range(10):
        added = triangles.unpack(offsets(kind_named("exact", {"l2": l2}), seed=seed)["offset.gram"])
        assert np.array_equal(added, np.rint(added))
        assert np.linalg.eigvalsh(added / 1024**2)[0] + l2 > l2 / 2


@pytest.mark.parametrize("name", ["exact", "ls-svm", "ridge"])
def test_an_erasure_leaves_a_rebuild_with_the_same_offsets_down_to_the_last_subject(name):
    kind, everyone = kind_named(name, {}), rows(30)
    state = kind.forget(fit(kind, everyone, given := offsets(kind)), everyone.take(np.arange(10)))
    rebuilt = fit(kind, left := everyone.take(np.arange(10, 30)), given)
    assert {n: a.tobytes() for n, a in state.arrays.items()} == {
        n: a.tobytes() for n, a in rebuilt.arrays.items()
    }
    assert np.array_equal(kind.forget(state, left).arrays["gram"], given["offset.gram"])
    with pytest.raises(InputError, match="not all in the model"):
        kind.forget(state, rows(20, seed=1))


def quantities(mean, count=400):
    features = rows(count).features
    signal = features[:, 4:9].sum(axis=1) + 0.1 * np.random.default_rng(1).normal(size=count)
    return Rows(features, (mean + signal / signal.std()).astype(str))


def test_a_free_intercept_takes_the_labels_whole_mean_in_spite_of_offsets():
    kind = kind_named("ridge", settings_for(kind_named("ridge", {}), LAYOUT))
    near, far = (kind.weights(fit(kind, quantities(mean), offsets(kind))) for mean in (0, 2_000))
    np.testing.assert_allclose(far - near, 2_000 * np.eye(len(far))[:, -1:], atol=1e-3)


@pytest.mark.parametrize("free", [False, True])
def test_offsets_do_not_take_the_noise_from_a_regression_without_a_spread(free):
    kind = kind_named("ridge", {"free_intercept": free})
    state = fit(kind, quantities(50), offsets(kind))
    assert 0.5 <= kind.draw_size(state, kind.weights(state)) / kind.noise <= 4


def test_a_free_intercept_can_be_solved_for_with_nobody_left():
    kind = kind_named("ridge", {"free_intercept": True})
    assert np.isfinite(kind.factorise(offsets(kind)["offset.gram"])).all()
