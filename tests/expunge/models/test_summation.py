"""What summation kinds promise beyond the contract: any order, classes that come and go, and refusals."""

from functools import partial

import numpy as np
import pytest

from expunge.arrays import UNIT
from expunge.errors import InputError, Reason
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.capabilities import shown_under
from expunge.models.catalogue import KINDS, kind_class, kind_named
from expunge.models.kind import Rows
from expunge.models.summation import AddsUp
from expunge.models.training import fit

LAYOUT = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.DENSE, 5)))
RNG = np.random.default_rng(0)
FEATURES = design(LAYOUT.synthesise(100, RNG))
# The first two records are the whole of class "2", which sorts between the others.
LABELS = np.array(["2", "2", *RNG.choice(["-1.25", "3e5", "7"], 98)])
START = RNG.normal(size=(LAYOUT.width + 1, 4))
CHANGES = {"one": [[5]], "batch": [[5, 6, 7], [8], [9, 10]], "whole class": [[0, 20], [1]]}


@pytest.fixture(params=[n for n in KINDS if ".models." in KINDS[n] and issubclass(kind_class(n), AddsUp)])
def kind(request):
    return kind_named(request.param, {"l2": 0.3} if request.param in ("exact", "ridge") else {})


def take(indices):
    return Rows(FEATURES[indices], LABELS[indices])


def trained(kind, without=(), given=None):
    rows = take(np.delete(np.arange(100), list(without)))
    start = START[:, np.isin(np.unique(LABELS), rows.labels)]
    return fit(kind, rows, given or kind.given_for(LAYOUT) | {"start": start})


def bits(state):
    return state.classes, {name: (a.shape, a.dtype, a.tobytes()) for name, a in state.arrays.items()}


def test_erasures_in_any_order_give_the_rebuild(kind):
    full = trained(kind)
    untouched, rebuilt = bits(full), bits(trained(kind, range(40)))
    for seed in range(2):
        state = full
        for part in np.array_split(np.random.default_rng(seed).permutation(40), 25):
            state = kind.forget(state, take(part))
        assert bits(state) == rebuilt != untouched
    assert bits(full) == untouched


@pytest.mark.parametrize("joining", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_the_expected_change_is_the_real_one(kind, change, joining):
    subjects, everyone = [take(s) for s in CHANGES[change]], np.concatenate(CHANGES[change])
    before = trained(kind, everyone if joining else ())
    after = (kind.join if joining else kind.forget)(before, take(everyone))
    scores = kind.scores(kind.frozen(before), kind.weights(before), FEATURES[everyone])
    for view in (partial(shown_under, audit, kind) for audit in kind.audits):
        expected = kind.expect(view(before), subjects, scores, joining=joining)
        assert bits(expected.state) == bits(view(after))
        assert len(expected.updates) == len(subjects)
        step = kind.weights(after) - kind.weights(before) @ expected.carry
        assert np.linalg.norm(expected.updates.sum(axis=0) - step) < 1e-9 * np.linalg.norm(step)


def test_erasing_everyone_leaves_nothing(kind):
    full = trained(kind)
    expected = kind.expect(
        full, [take(range(100))], kind.scores(kind.frozen(full), kind.weights(full), FEATURES)
    )
    assert kind.must_retire(expected.state) and not kind.must_retire(full)
    assert not any(a.any() for name, a in expected.state.arrays.items() if name not in kind.public)


def test_the_wrong_last_record_is_refused(kind):
    with pytest.raises(InputError) as refusal:
        kind.forget(fit(kind, take([0])), take([1]))
    assert refusal.value.reason is Reason.RECORDS_MISMATCH


def test_sums_that_would_round_are_refused(kind):
    features = FEATURES.copy()
    features[0, 0] = 2.0**53 / UNIT
    with pytest.raises(InputError, match=r"too large to be exact|between 0 and 1"):
        fit(kind, Rows(features, LABELS))


def test_every_kind_shows_its_output(kind):
    state = trained(kind)
    scores = kind.scores(kind.frozen(state), kind.weights(state), FEATURES)
    assert kind.loss(scores, kind.targets(take(range(100)), state.classes)).shape == (100,)
    answers = np.array(kind.predictions(state.classes, scores))
    assert kind.quality(state.classes, scores, answers) == pytest.approx(1)
    assert kind.quality(state.classes, scores, LABELS) < 0.9


def test_a_class_that_is_left_with_sums_but_no_member_is_refused():
    kind = kind_named("exact", {})
    with pytest.raises(InputError, match="not all in the model"):
        kind.forget(trained(kind), take([0, 0]))
