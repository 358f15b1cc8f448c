"""Quantile knots, ramps and crosses: what a draft has, and what they do for a model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.drafting import crosses, draft_schema
from expunge.features.drafting.crosses import has_too_many_crosses
from expunge.features.drafting.scales import roundest
from expunge.features.expansion import Expansion
from expunge.features.layout import Layout
from expunge.features.schema import Schema
from expunge.models.capabilities import layout_for
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from site_tables import highest_leverage

AGE = NumberColumn(name="age", low=0, high=80, bins=4)
JOB = CategoryColumn(name="job", values=("cook", "nurse"))


def drafted(subjects=None, **columns):
    records = [dict(zip(columns, map(str, row), strict=True)) for row in zip(*columns.values(), strict=True)]
    owners = range(len(records)) if subjects is None else subjects
    schema = draft_schema(records, list(map(str, owners)), list(columns)).schema
    return schema, schema.encode(records)


def test_a_number_becomes_ramps_and_a_category_shrinks():
    schema = Schema(version=4, columns=(AGE, JOB), expansion=Expansion())
    records = [{"age": "30", "job": "nurse"}, {"age": "", "job": "pilot"}, {"age": "99", "job": "cook"}]
    assert (8 * schema.layout.design(schema.encode(records))).tolist() == [
        [1, 0, -1, -1, 0, 0, 2, 0, 8],
        [0, 0, 0, 0, 2, 0, 0, 2, 8],
        [1, 1, 1, 1, 0, 2, 0, 0, 8],
    ]


def test_fewer_crosses_are_the_first_of_more_and_another_seed_gives_others():
    blocks = (AGE.block, JOB.block, AGE.block)
    encoded = Layout(blocks).synthesise(50, np.random.default_rng(0))
    few, many, other = (Layout(blocks, Expansion(*each)).expand(encoded) for each in ((9,), (40,), (40, 1)))
    assert np.array_equal(few, many[:, :-31])
    assert (many[:, -40:] != other[:, -40:]).any(axis=0).all()


def test_a_schema_without_an_expansion_means_what_it_meant_and_one_with_has_another_digest():
    plain = Schema(columns=(AGE, JOB))
    encoded = plain.encode([{"age": "30", "job": "nurse"}])
    assert plain.layout.design(encoded).tolist() == [[0, 0.5, 0.5, 0, 0, 0, 0, 1, 0, 1]]
    expansions = None, Expansion(), Expansion(5), Expansion(5, 1)
    digests = [Schema(version=4, columns=plain.columns, expansion=each).digest for each in expansions]
    assert len(set(digests)) == 4 and digests[0] == plain.digest


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"version": 3, "expansion": {}}, "needs version = 4"),
        ({"expansion": {"crosses": -1}}, "greater than or equal to 0"),
        ({"expansion": {"crosses": 4_096}}, "the limit is 4,096"),
        ({"expansion": {"cross": 5}}, "cross"),
        ({"expansion": {"crosses": 5}, "columns": [AGE]}, "two columns"),
    ],
)
def test_a_bad_expansion_is_refused_with_its_cause(values, cause):
    with pytest.raises((ValidationError, ValueError), match=cause):
        Schema.model_validate({"version": 4, "columns": [AGE, JOB]} | values)


def test_only_the_kinds_that_it_suits_get_the_expansion():
    layout = Layout((AGE.block, JOB.block), Expansion(5))
    takers = "exact", "ridge", "ls-svm"
    others = "naive-bayes", "categorical-bayes", "logistic", "k-means", "local-tree", "private-backbone"
    for name in (*takers, *others):
        assert layout_for(kind_named(name, {}), layout) == (
            layout if name in takers else Layout(layout.blocks)
        )


@given(st.floats(-1e12, 1e12), st.floats(-1e12, 1e12))
def test_the_roundest_number_lies_between_its_ends(one, other):
    assert min(one, other) <= roundest(*sorted((one, other))) <= max(one, other)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-3, 5, 0), (93.7, 128.2, 100), (0.1231, 0.1278, 0.125), (-122.47, -122.38, -122.4), (7298, 7298, 7298)],
)
def test_the_roundest_number(low, high, expected):
    assert roundest(low, high) == expected


def test_knots_share_the_subjects_evenly_and_none_is_anyones_value():
    values = np.random.default_rng(0).lognormal(0, 2, 3_000)
    (column,) = drafted(x=values)[0].columns
    counts = np.histogram(values, [0, *column.knots, np.inf])[0]
    assert column.bins == 14 and 140 < counts.min() <= counts.max() < 290
    assert not np.isin(column.knots, values).any()


def test_a_column_with_a_spike_spends_its_knots_on_the_rest():
    values = np.r_[np.zeros(2_400), np.random.default_rng(0).uniform(1, 1_000, 600)]
    (column,) = drafted(x=values)[0].columns
    assert column.bins >= 8 and min(column.knots) > 1


def test_one_subject_with_many_records_moves_no_knot():
    values = np.r_[np.linspace(0, 100, 900), np.linspace(1, 2, 5_000)]
    (column,) = drafted([*range(900), *["busy"] * 5_000], x=values)[0].columns
    assert column.knots == pytest.approx([33, 67], abs=10)


def test_crosses_learn_what_no_column_tells_alone():
    x, y, z = np.random.default_rng(0).normal(size=(3, 2_000))
    labels, (schema, encoded) = (x * y > 0).astype(str), drafted(x=x, y=y, z=z)

    def accuracy(layout):
        features = layout.design(encoded)
        state = fit(Exact(), Rows(features[:1_500], labels[:1_500]))
        return Exact().quality(state.classes, features[1_500:] @ Exact().weights(state), labels[1_500:])

    assert accuracy(Layout(schema.layout.blocks)) < 0.6 < 0.9 < accuracy(schema.layout)


def test_a_draft_has_no_crosses_that_isolate_someone_with_a_rare_pair_of_values():
    flags = np.random.default_rng(0).random((6, 2_000)) < 0.03
    schema, encoded = drafted(**{f"flag {n}": np.where(each, "yes", "no") for n, each in enumerate(flags)})
    assert schema.expansion == Expansion(0)
    assert highest_leverage(schema.layout.design(encoded)) < 0.1
    unchecked = Layout(schema.layout.blocks, Expansion(100))
    assert highest_leverage(unchecked.design(encoded)) == pytest.approx(1)
    assert has_too_many_crosses(unchecked, encoded, range(len(encoded)))


def test_the_crosses_of_a_draft_are_not_too_many_until_columns_are_taken_out():
    numbers, sides = (rng := np.random.default_rng(0)).normal(size=(3, 1_500)), rng.random((2, 1_500)) < 0.5
    schema, encoded = drafted(**dict(zip("abcde", [*numbers, *np.where(sides, "l", "r")], strict=True)))
    assert schema.expansion.crosses >= 60
    assert not has_too_many_crosses(schema.layout, encoded, range(1_500))
    fewer = Layout(schema.layout.blocks[2:], schema.expansion)
    assert has_too_many_crosses(fewer, encoded[:, -fewer.width :], range(1_500))


@pytest.mark.parametrize(
    ("failing", "kept"),
    [([], 400), ([385], 380), ([300, 310, 320, 330, 340, 350], 140), ([30, *range(300, 400)], 0)],
)
def test_a_lone_failing_cross_costs_only_those_after_it(monkeypatch, failing, kept):
    monkeypatch.setattr(crosses, "new_for", lambda *_: np.where(np.isin(np.arange(400), failing), 9, 30))
    assert crosses.supported_crosses(Layout((AGE.block,) * 2, Expansion(400)), np.zeros((4_000, 12))) == kept


def test_a_draft_for_private_models_keeps_a_few_of_its_knots():
    records = [{"x": str(value)} for value in np.random.default_rng(0).normal(size=4_000)]
    draft = draft_schema(records, list(map(str, range(4_000))), ["x"])
    (fine,), (coarse,) = draft.schema.columns, draft.for_private_models().schema.columns
    assert fine.bins > 20 and coarse.bins == 8 and set(coarse.knots) < set(fine.knots)
