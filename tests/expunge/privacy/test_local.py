from collections import Counter

import numpy as np
import pytest

from expunge.arrays import GRID, UNIT
from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape, design
from expunge.models.kind import Rows
from expunge.models.training import fit
from expunge.privacy.estimators import LocalTreeClassifier
from expunge.privacy.frequencies import LABEL, Survey
from expunge.privacy.local.kind import LocalTree
from expunge.privacy.reports import randomise

pytestmark = pytest.mark.usefixtures("seeded")

LAYOUT = Layout(
    (Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.DENSE, 1), Block(Shape.CHOICE, 1))
)
CLASSES = ("no", "yes")


def people(count, seed=0):
    """60% are in category 0, which decides the label and the dense feature. All are between two knots."""
    category = np.random.default_rng(seed).choice(3, count, p=[0.6, 0.3, 0.1])
    encoded = np.tile(np.array([0, 0, 0, 256, 768, 0, 0, 0, UNIT], dtype=np.int16), (count, 1))
    encoded[np.arange(count), category] = UNIT
    encoded[:, 7] = (category == 0) * UNIT
    return encoded, np.array(CLASSES)[(category == 0).astype(int)]


def reported(encoded, labels, epsilon, columns=1):
    return randomise(
        LAYOUT, encoded, labels, CLASSES, epsilon, columns=columns, subjects=np.arange(len(encoded))
    )


def test_a_subject_sends_one_well_formed_report_however_many_records_they_have():
    report, label = randomise(LAYOUT, *people(9), CLASSES, 1)
    LAYOUT.check(report)
    assert (report.shape, report.dtype, label.shape) == ((1, 9), np.int16, (1,))


def test_each_subject_reports_their_own_records_in_order():
    encoded, labels = people(4)[0], np.array(["yes", "no", "yes", "no"])
    assert randomise(LAYOUT, encoded, labels, CLASSES, 1e7, subjects=list("zaza"))[1].tolist() == [
        "yes",
        "no",
    ]


@pytest.mark.parametrize("columns", [1, 2])
def test_no_report_is_more_than_e_to_the_epsilon_times_as_likely(columns):
    counts = []
    for record, label in (([1, 0, 0, 1, 0, 0, 0, 0, 1], "no"), ([0, 0, 1, 0, 0, 0, 1, 1, 1], "yes")):
        encoded = np.tile(np.array(record, dtype=np.int16) * UNIT, (60_000, 1))
        reports, labels = reported(encoded, np.full(60_000, label), 1, columns)
        counts.append(Counter(zip(map(bytes, reports), labels, strict=True)))
    assert counts[0].keys() == counts[1].keys()
    assert max(abs(np.log(counts[0][key] / counts[1][key])) for key in counts[0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("columns", "items", "truth"),
    [(1, {0: 1}, 0.3), (1, {1: 1, LABEL: 1}, 0.45), (2, {0: 0, 2: 1}, 0.6), (2, {0: 2}, 0.1)],
)
def test_estimates_are_unbiased_with_the_variance_of_the_theory(columns, items, truth):
    surveys = (Survey(LAYOUT, *reported(*people(500, s), 2, columns), CLASSES, 2) for s in range(400))
    estimates = [survey.frequency(items) for survey in surveys]
    found, variance = np.array([e.frequency for e in estimates]), np.mean([e.variance for e in estimates])
    assert abs(found.mean() - truth) < 3 * np.sqrt(variance / 400)
    assert found.var() == pytest.approx(variance, rel=0.2)


def test_the_frequent_itemsets_are_those_of_the_raw_data():
    found = Survey(LAYOUT, *reported(*people(30_000), 3, 2), CLASSES, 3).frequent_itemsets(0.52)
    a, b, c = (0, 0), (2, 1), (LABEL, 1)
    assert set(found) == set(map(frozenset, [[(1, 1)], [a], [b], [c], [a, b], [a, c], [b, c], [a, b, c]]))


def test_what_the_reports_cannot_tell_is_refused():
    survey = Survey(LAYOUT, *reported(*people(100), 3), CLASSES, 3)
    with pytest.raises(InputError, match="more `columns`"):
        survey.frequency({0: 0, 2: 1})
    with pytest.raises(InputError, match="no value 3"):
        survey.frequency({0: 3})
    with pytest.raises(InputError, match="label"):
        randomise(LAYOUT, *people(5), ("maybe", "never"), 1)


@pytest.mark.parametrize("whole", [False, True])
def test_raw_records_are_never_taken_for_reports(whole):
    encoded, labels = people(20)
    if whole:
        encoded[:, 3:5] = UNIT, 0
    with pytest.raises(InputError, match="randomise"):
        fit(LocalTree(), Rows(design(encoded), labels), LocalTree().given_for(LAYOUT))


def test_the_tree_recovers_a_rule_from_noisy_reports():
    reports, labels = reported(*people(10_000), 2)
    model = LocalTreeClassifier(layout=LAYOUT, classes=CLASSES, epsilon=2).fit(reports * GRID, labels)
    encoded, truth = people(200, 1)
    assert model.score(encoded * GRID, truth) == 1
    # The reports alone put the chance of the true label near 0.7. Reconstruction undoes that.
    assert model.predict_proba(encoded * GRID).max(axis=1).min() > 0.85
    np.testing.assert_allclose(model.predict_proba(encoded * GRID).sum(axis=1), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("epsilon", [2, 8, 50])
def test_what_nobody_reported_does_not_keep_the_tree_from_a_column(epsilon):
    """Of a scale's three values nobody reported the first, and nobody of the last class reported any."""
    kind = LocalTree(epsilon=epsilon)
    layout = Layout((Block(Shape.SCALE, 3), Block(Shape.CHOICE, 2)))
    tallies = np.array([[0, 0, 0], [500, 0, 0], [0, 500, 0], [250, 250, 1], [250, 250, 0]], dtype=float)
    records = design(np.array([[0, UNIT, 0, UNIT, 0], [0, 0, UNIT, UNIT, 0]], dtype=np.int16))
    scores = kind.scores(kind.given_for(layout) | {"labels": np.array(3.0)}, tallies, records)
    assert scores.diagonal().min() > 0.9


@pytest.mark.parametrize("whole_class", [False, True])
def test_erasure_equals_a_rebuild_and_joining_undoes_it(whole_class):
    kind, (reports, labels) = LocalTree(), reported(*people(200), 4)
    rows, gone = Rows(design(reports), labels), labels == "no" if whole_class else np.arange(200) < 5
    state, leaving = fit(kind, rows, kind.given_for(LAYOUT)), rows.take(gone)
    after, rebuilt = kind.forget(state, leaving), fit(kind, rows.take(~gone), kind.frozen(state))
    assert after.classes == rebuilt.classes == CLASSES[whole_class:]
    assert {k: a.tobytes() for k, a in after.arrays.items()} == {
        k: a.tobytes() for k, a in rebuilt.arrays.items()
    }
    for start, end, joining in ((state, after, False), (after, state, True)):
        scores = kind.scores(kind.frozen(start), kind.weights(start), leaving.features)
        change = kind.expect(start, [leaving], scores, joining=joining)
        assert (kind.weights(start) @ change.carry + change.updates[0] == kind.weights(end)).all()
        assert (kind.weights(change.state) == kind.weights(end)).all()
    assert kind.must_retire(kind.forget(state, rows))
    with pytest.raises(InputError):
        kind.forget(after, rows)
