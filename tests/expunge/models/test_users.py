"""An approximate model keeps nothing of an erased record where no remaining record covers it."""

import numpy as np
import pytest

from expunge.attacks import read_stored, recovery
from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.capabilities import given_for, shown_under
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows, State
from expunge.models.training import fit
from expunge.models.users import project

LAYOUT = Layout(
    (Block(Shape.CHOICE, 5), Block(Shape.CHOICE, 3), Block(Shape.SCALE, 5), Block(Shape.DENSE, 2))
)
SIDE = LAYOUT.width + 1
CONVEX = pytest.mark.parametrize(("name", "classes"), [("logistic", 2), ("logistic", 3), ("svm", 2)])


def table(classes):
    """Nobody has feature 0. Record 0 alone has feature 1, and record 1 alone has both 2 and 5."""
    rng = np.random.default_rng(0)
    encoded = LAYOUT.synthesise(300, rng)
    encoded[:, :8] = 0
    first, second = rng.integers(2, 5, 300), rng.integers(5, 8, 300)
    second[(first == 2) & (second == 5)] = 6
    first[0], first[1], second[1] = 1, 2, 5
    encoded[np.arange(300), first] = encoded[np.arange(300), second] = 1024
    return encoded, Rows(design(encoded), rng.integers(classes, size=300).astype(np.str_))


def erased(kind, state, rows, *leaving):
    for row in leaving:
        state = kind.forget(state, rows.take(np.array([row])))
    assert not kind.must_retire(state)
    return state


def uncounted(state):
    """As the first release stored it."""
    return State(state.classes, {n: a for n, a in state.arrays.items() if n not in ("users", "blocks")})


def trained(name, rows, **settings):
    kind = kind_named(name, {"drift_budget": 10, **settings})
    return kind, fit(kind, rows, given_for(kind, LAYOUT))


@CONVEX
def test_a_sole_users_record_is_not_left_in_the_hessian(name, classes):
    encoded, rows = table(classes)
    kind, state = trained(name, rows)
    old, new = (erased(kind, each, rows, 9, 0, 1) for each in (uncounted(state), state))
    assert [recovery(read_stored(kind, s, LAYOUT), encoded[:1]).whole for s in (old, new)] == [1, 0]
    # The feature that has lost its user cannot be told from the one that never had any.
    for each, features in ((state, [0]), (new, [0, 1])):
        assert not each.arrays["theta"][features].any() and not each.arrays["displacement"][features].any()
    assert np.array_equal(new.arrays["hessian"][:2], np.eye(len(new.arrays["hessian"]))[:2])
    assert old.arrays["hessian"][2, 5] and not new.arrays["hessian"][2::SIDE, 5::SIDE].any()


@CONVEX
def test_clearing_leaves_the_model_as_near_to_retraining(name, classes):
    rows = table(classes)[1]
    kind, state = trained(name, rows)
    wanted = kind.weights(fit(kind, rows.take(np.arange(4, 300))))
    old, new = (kind.weights(erased(kind, each, rows, 3, 2, 1, 0)) for each in (uncounted(state), state))
    assert np.linalg.norm(new - wanted) <= 1.05 * np.linalg.norm(old - wanted)


@CONVEX
def test_the_change_follows_from_scores_alone(name, classes):
    rows = table(classes)[1]
    kind, state = trained(name, rows)
    state, leaving = erased(kind, state, rows, 9, 1), rows.take(np.array([0]))
    probes = design(LAYOUT.synthesise(200, np.random.default_rng(1)))
    seen = np.linalg.lstsq(probes, probes @ kind.weights(state), rcond=1e-9)[0]
    # Other weights with the same scores.
    seen[:5] += 0.7
    seen[-1] -= 0.7
    change = kind.expect(shown_under("q2", kind, state), [leaving], leaving.features @ seen)
    np.testing.assert_allclose(
        seen + change.moves(seen), kind.weights(kind.forget(state, leaving)), atol=1e-10
    )


def test_the_projection_is_onto_the_span_of_the_records_that_could_remain():
    features, weights = table(2)[1].features[1:], np.random.default_rng(0).standard_normal((SIDE, 2))
    blocks = given_for(kind_named("logistic", {}), LAYOUT)["offset.blocks"]
    wanted = np.linalg.pinv(features, rcond=1e-9) @ features @ weights
    np.testing.assert_allclose(project(weights, ~features.any(axis=0), blocks), wanted, atol=1e-10)


def test_a_record_whose_pair_has_no_user_left_is_refused():
    rows = table(2)[1]
    kind, state = trained("logistic", rows)
    with pytest.raises(InputError, match="not all in the model"):
        erased(kind, state, rows, 1, 1)


@pytest.mark.parametrize("full_hessian_up_to", [1024, 0])
def test_a_network_clears_its_first_layer(full_hessian_up_to):
    encoded, rows = table(2)
    # Off the grid, as in the library, a subtraction from the first factor leaves rounding.
    rows.features[:, :-1] *= 1 if full_hessian_up_to else 0.7
    settings = {"hidden": 3, "rounds": 40, "l2": 0.3, "move_budget": 100}
    kind, state = trained("network", rows, full_hessian_up_to=full_hessian_up_to, **settings)
    old, new = (erased(kind, each, rows, 9, 0, 1) for each in (uncounted(state), state))
    for name in ("theta", "displacement"):
        assert old.arrays[name][1] and not new.arrays[name][: 3 * SIDE].reshape(3, SIDE)[:, :2].any()
    if full_hessian_up_to:
        assert [recovery(read_stored(kind, s, LAYOUT), encoded[:1]).whole for s in (old, new)] == [1, 0]
        assert not new.arrays["hessian"][1 : 3 * SIDE : SIDE].any() and not new.arrays["hessian"][2, 5]
    else:
        assert not new.arrays["inputs_0"][:2].any()
    assert kind.starts_with_noise(state) and "users" not in old.arrays
