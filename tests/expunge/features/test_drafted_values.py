"""No one subject decides a drafted value, and no record can be read from the sums of drafted features."""

from collections import Counter

import numpy as np
import pytest

import real_data
from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.features.columns import CategoryColumn
from expunge.features.drafting import draft_schema
from expunge.features.drafting.noisy import Noisy
from expunge.features.layout import design
from expunge.features.schema import Schema
from simulations import bundled

pytestmark = pytest.mark.usefixtures("seeded")


def records_of(columns):
    return [dict(zip(columns, map(str, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def draft(records, trained=None):
    return draft_schema(records, list(map(str, range(len(records)))), list(records[0]), trained=trained)


def highest_leverage(encoded):
    """It is 1 just when a combination of the features is zero for everyone else."""
    basis, sizes, _ = np.linalg.svd(design(encoded), full_matrices=False)
    return np.square(basis[:, sizes > 1e-6]).sum(axis=1).max()


def fewest_users(encoded):
    users = (encoded > 0).sum(axis=0)
    return users[users > 0].min()


@pytest.mark.parametrize(("subjects", "most"), [(20, 1 / 4), (84, 1 / 10.5), (5_000, 1 / 20)])
def test_the_chance_of_meeting_a_threshold_rises_evenly_from_the_floor(subjects, most):
    thresholds = Counter(Noisy(subjects).threshold() for _ in range(10_000))
    assert min(thresholds) == 10
    assert max(thresholds.values()) / 10_000 == pytest.approx(most, abs=0.015)


@pytest.mark.parametrize(
    ("others", "own", "value"),
    [
        (["a", "b"] * 80 + ["rare"] * 9, "rare", "values"),
        (["a", "b"] * 80 + [""] * 9, "", "other"),
        (["a", "b"] * 80, "a", "other"),
        ([0, 1, 2, 3] * 40 + [500] * 2, 500, "high"),
        ([0, 1, 2, 3] * 40 + [""] * 9, "", "missing"),
        ([0, 1] * 80, 0.5, "bins"),
        ([*range(100)] * 7 + [*range(49)], 50, "bins"),
        ([*range(100)] * 6, 0, "knots"),
        ([*range(0, 600, 3)], 299.5, "knots"),
        (["12345", "54321"] * 80, "01234", "type"),
        (["01234", "54321"] * 80, "123", "type"),
        ([*range(160)], 7, "type"),
        ([*range(160)], 7.5, "type"),
        ([*range(160)], 9_999, "type"),
        ([f"name {i}" for i in range(160)], "word " * 5_000, "type"),
        (
            [f"a text of the words of subject {i}" for i in range(256)],
            "one more text of several words",
            "buckets",
        ),
    ],
)
def test_one_subject_at_an_edge_hardly_changes_the_chance_of_a_value(others, own, value):
    def chances(cells):
        def drafted():
            try:
                return getattr(draft(records).schema.columns[0], value, None)
            except InputError:
                return "left out"

        records = records_of({"x": cells})
        return Counter(drafted() for _ in range(100))

    without, including = chances(others), chances([*others, own])
    assert max(abs(without[each] - including[each]) for each in without | including) <= 25


def test_rare_values_blanks_and_gaps_get_no_feature_of_their_own():
    rng = np.random.default_rng(0)
    columns = {
        "kind": ["a", "b"] * 1_000 + ["rare"] * 4 + [""] * 3,
        "blanks": [""] * 3 + [*rng.normal(size=2_004)],
        "gap": [*rng.choice([0, 100], 2_004), 24, 50, 51],
        "lone": [*rng.choice([0, 62, 100], 2_006), 31],
        "tail": rng.pareto(1, 2_007),
    }
    records = records_of(columns)
    for _ in range(5):
        schema = draft(records).schema
        assert len(schema.columns) == len(columns)
        assert fewest_users(encoded := schema.encode(records)) >= 10
        assert highest_leverage(encoded) < 0.5


@pytest.mark.parametrize("differing", [0, 1, 9])
def test_a_column_that_nearly_repeats_another_is_left_out(differing):
    jobs = np.random.default_rng(0).choice(["cook", "nurse", "pilot"], 400)
    copied = ["cook" if job == "nurse" else "nurse" for job in jobs[:differing]] + [*jobs[differing:]]
    records = records_of({"job": jobs, "copy": copied, "code": [ord(job[0]) for job in copied]})
    if differing == 1:
        naive = [CategoryColumn(name=name, values=("cook", "nurse", "pilot")) for name in ("job", "copy")]
        assert fewest_users(encoded := Schema(columns=naive).encode(records)) > 100
        assert highest_leverage(encoded) == pytest.approx(1)
    for _ in range(10):
        assert draft(records).left_out.keys() == {"copy", "code"}


def test_users_are_counted_among_those_who_are_trained_on():
    records = records_of({"c": ["a", "b"] * 100 + ["rare"] * 100})
    assert draft(records).schema.columns[0].values == ("a", "b", "rare")
    assert draft(records, trained=list(map(str, range(209)))).schema.columns[0].values == ("a", "b")


@pytest.mark.parametrize("name", ["adult.csv", "tables/german.csv", "breast-cancer"])
def test_no_combination_of_a_real_tables_features_isolates_a_subject(name):
    table = read_table(real_data.require(f"data/{name}"), label="outcome") if "." in name else bundled(name)
    table = table.taken(range(min(1_600, len(table.records))))
    trained = table.subjects[: len(table.subjects) * 4 // 5]
    for _ in range(3):
        encoded = table.encode(table.draft(trained=trained).schema)[: len(trained)]
        assert fewest_users(encoded) >= 10
        assert highest_leverage(encoded) < 0.9
