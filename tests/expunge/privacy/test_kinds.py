"""What the services rely on, for every centrally private kind."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from expunge.arrays import UNIT
from expunge.errors import InputError
from expunge.features.layout import design
from expunge.models.capabilities import shown_under
from expunge.models.kind import LEAD_ONLY, Guarantee, Rows
from expunge.models.training import add_up, fit, train
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.objective import PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.sgd import PrivateSGD
from expunge.privacy.central.starts import PrivateKMeans, PrivateNewton
from expunge.privacy.moments import PrivateMoments
from expunge.privacy.noise import Seeded, drawing_from

BRIEF = {"epsilon": 30, "rate": 1, "steps": 10}
KINDS = [
    PrivateSGD(**BRIEF),
    PrivateNewton(**BRIEF),
    PrivateBackbone(**BRIEF),
    PrivateLogistic(epsilon=30),
    PrivateMoments(epsilon=30),
    Pate(epsilon=100, teachers=10, queries=30),
    PrivateKMeans(epsilon=30, clusters=3),
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def records(count, seed=0):
    """Three classes, and two records a subject."""
    rng, kinds = np.random.default_rng(seed), np.arange(count) // 2 % 3
    encoded = np.eye(3, 6, dtype=np.int16)[kinds] * 700 + rng.integers(0, UNIT - 700, (count, 6))
    return Rows(design(encoded), np.array(list("abc"))[kinds], np.arange(count) // 2)


ROWS, PUBLIC = records(300), {"public": records(30, 1).features}


@cache
def federated(kind):
    """Sites of 6, 0 and 294 rows, which are sent nothing that is the lead's alone."""
    sites = [ROWS.take(np.arange(*span)) for span in ((0, 6), (6, 6), (6, 300))]
    classes = kind.classes_of("abc")

    def collect(broadcast):
        assert all(isinstance(a, np.ndarray) and a.dtype == np.float64 for a in broadcast.values())
        sent = {name: array for name, array in broadcast.items() if not name.startswith(LEAD_ONLY)}
        return add_up(kind.summarise(site, classes, sent) for site in sites)

    with drawing_from(Seeded(0)):
        return train(kind, 7, classes, PUBLIC, collect)


def scores(kind, state, rows):
    return kind.scores(kind.frozen(state), kind.weights(state), rows.features)


def contents(state):
    return state.classes, {name: (array.shape, array.tobytes()) for name, array in state.arrays.items()}


@every_kind
def test_it_learns_across_sites(kind):
    state, fresh = federated(kind), records(120, 2)
    assert kind.quality(state.classes, scores(kind, state, fresh), fresh.labels) > 0.95
    assert kind.guarantee is Guarantee.PRIVATE
    assert kind.privacy[0] == kind.epsilon


@every_kind
def test_the_seal_rebuilds_it_without_noise(kind, noised):
    state = federated(kind)
    assert contents(fit(kind, ROWS, kind.frozen(shown_under(kind.audits[-1], kind, state)))) == contents(
        state
    )
    assert not noised


@every_kind
def test_one_record_and_the_least_epsilon_still_give_a_model(kind, seeded):
    kind = replace(kind, epsilon=1e-3)
    assert np.isfinite(scores(kind, fit(kind, ROWS.take(np.arange(1)), PUBLIC), ROWS)).all()


@pytest.mark.parametrize("kind", KINDS[:-1], ids=lambda kind: kind.name)
def test_a_declared_class_outlasts_its_last_member_and_any_other_takes_the_model_with_it(kind):
    state, gone = federated(kind), ROWS.labels == "b"
    leaving = ROWS.take(gone)
    assert kind.must_retire(kind.forget(state, leaving))
    assert not kind.expect(state, [leaving], scores(kind, state, leaving)).state.classes

    declared = replace(kind, declared=("a", "b", "c"))
    after = declared.forget(state, leaving)
    never = fit(declared, ROWS.take(~gone), kind.frozen(state))
    assert after.classes == ("a", "b", "c") and contents(after) == contents(never)
    assert scores(declared, after, ROWS).shape == (300, 3)
    with pytest.raises(InputError):
        declared.forget(after, leaving)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PrivateLogistic, {"epsilon": 0}),
        (PrivateLogistic, {"epsilon": np.inf}),
        (PrivateMoments, {"delta": 0}),
        (PrivateMoments, {"delta": 0.5}),
        (PrivateSGD, {"rate": 1.5}),
        (PrivateSGD, {"steps": 2.5}),
        (PrivateSGD, {"clip": np.nan}),
        (PrivateBackbone, {"height": -1}),
        (Pate, {"teachers": 0}),
        (PrivateKMeans, {"iterations": 100}),
    ],
)
def test_a_bad_setting_is_named(kind, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        kind(**settings)


@pytest.mark.parametrize(
    ("kind", "cause"), [(Pate(), "public records"), (PrivateBackbone(height=4), "image")]
)
def test_unfit_input_is_refused(kind, cause):
    with pytest.raises(InputError, match=cause):
        fit(kind, ROWS)
