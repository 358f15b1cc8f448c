"""A merged schema has knots at the pooled quantiles, and only the crosses that the sites can support."""

import numpy as np
import pytest

from expunge.features.drafting.crosses import crosses_for
from expunge.features.expansion import Expansion
from expunge.features.layout import Layout
from expunge.site_drafts.drafting import draft_site
from expunge.site_drafts.merging import merge_drafts
from site_tables import assert_nobody_stands_out, column, drafts, highest_leverage, merge, table

pytestmark = pytest.mark.usefixtures("seeded")


def numbers(rows, seed, **columns):
    """A site with three columns of numbers besides `age`."""
    rng = np.random.default_rng(seed + 100)
    return table(rows=rows, seed=seed, **{name: rng.normal(size=rows).round(4) for name in "xyz"} | columns)


def flags(rows, seed, share=0.04):
    rng = np.random.default_rng(seed)
    return {f"flag {name}": rng.choice(["yes", "no"], rows, p=[share, 1 - share]) for name in "abcdefgh"}


def leverage_with(crosses, schema, tables):
    encoded = np.vstack([each.encode(schema) for each in tables])
    return highest_leverage(Layout(schema.layout.blocks, Expansion(crosses)).design(encoded))


def test_knots_share_out_the_subjects_of_unlike_sites_and_leave_a_common_value_one():
    rng = np.random.default_rng(0)
    cells = rng.lognormal(0, 1, 3_000), rng.lognormal(4, 0.3, 900), np.zeros(2_100)
    merged = column(merge(*(table(rows=len(each), age=None, x=each) for each in cells)))
    counts = np.histogram(np.concatenate(cells[:2]), [merged.low, *merged.knots, np.inf])[0]
    assert len(counts) >= 15
    assert counts.max() <= 3 * 3_900 / 20


def test_many_columns_of_numbers_get_fewer_bins_each():
    rng = np.random.default_rng(0)
    own = draft_site("north", table(rows=1_000, age=None, x=rng.normal(size=1_000)))
    counted = own.columns[0].model_copy(update={"count": 30_000})

    def bins(count):
        columns = tuple(counted.model_copy(update={"name": f"x{n}"}) for n in range(count))
        return merge_drafts([own.model_copy(update={"columns": columns})]).schema.columns[0].bins

    assert bins(96) == 4 < 10 < bins(1)


def test_knots_do_not_mark_a_common_number_that_a_category_nearly_gives():
    def site(seed):
        visits = np.random.default_rng(seed).geometric(0.4, 2_000) - 1.0
        visits[:200] = np.linspace(5, 9, 200).round(3)
        # North alone has one patient who is noted as seen, and has no visit.
        seen = (visits > 0) | ((np.arange(2_000) == visits.argmin()) & (seed == 0))
        return table(rows=2_000, age=None, visits=visits, seen=np.where(seen, "yes", "no"))

    tables = [site(0), site(1)]
    merged = merge(*tables)
    assert column(merged, "visits").bins > 2
    assert_nobody_stands_out(merged.schema, tables)


def test_three_sites_get_the_crosses_of_their_total_and_learn_an_interaction():
    tables = [numbers(500, seed) for seed in range(3)]
    made = drafts(tables)
    schema = merge_drafts(made).schema
    assert 0 < schema.expansion.crosses == crosses_for(schema.layout, sum(draft.subjects for draft in made))
    assert merge_drafts(made).schema == schema
    assert_nobody_stands_out(schema, tables)

    def features_and_products(some):
        products = [float(record["x"]) * float(record["y"]) for each in some for record in each.records]
        return schema.layout.design(np.vstack([each.encode(schema) for each in some])), np.sign(products)

    (features, signs), (tested, wanted) = map(features_and_products, (tables, [numbers(500, 9)]))
    weights = np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T @ signs)
    assert np.mean(np.sign(tested @ weights) == wanted) > 0.85


def test_rare_flags_get_no_crosses_that_would_isolate_anyone():
    tables = [table(rows=1_000, age=None, **flags(1_000, seed)) for seed in range(3)]
    schema = merge(*tables).schema
    assert len(schema.columns) == 8
    assert_nobody_stands_out(schema, tables)
    assert leverage_with(crosses_for(schema.layout, 3_000), schema, tables) > 0.999


def test_a_flag_that_only_a_small_site_has_is_crossed_as_that_site_allows():
    tables = [numbers(4_000, 0, z=[0], rare=["no"]), numbers(300, 1, z=[0], rare=["yes"] + ["no"] * 8)]
    made = drafts(tables)
    schema = merge_drafts(made).schema
    assert schema.expansion.crosses == made[1].trials[0].crosses < made[0].trials[0].crosses
    assert leverage_with(schema.expansion.crosses, schema, tables) < 0.9
    assert leverage_with(made[0].trials[0].crosses, schema, tables) > 0.95


def test_a_column_that_only_names_the_sites_is_crossed_as_the_smallest_allows():
    made = drafts(
        [numbers(2_000, 0, site=["north"]), numbers(200, 1, site=["south"]), numbers(3, 2, site=["west"])]
    )
    assert 0 < merge_drafts(made).schema.expansion.crosses == made[1].trials[0].crosses
    assert merge_drafts(made, skip=["site"]).schema.expansion.crosses > made[1].trials[0].crosses


def test_a_trial_counts_only_if_the_schema_crosses_all_its_columns():
    tables = [numbers(1_000, seed, **flags(1_000, seed, 0.4)) for seed in range(2)]
    made, skip = drafts(tables), ["age", "x", "y", "z"]
    assert merge_drafts(made).schema.expansion.crosses >= 100
    merged = merge_drafts(made, skip=skip)
    assert merged.schema.expansion == Expansion()
    assert merged.notes[0].startswith(
        "The schema has only 0 crosses, as the sites tried theirs with 'age', 'x'"
    )
    assert merge_drafts(drafts(tables, skip=["x"])).schema.expansion.crosses >= 100


def test_a_site_leaves_its_holdout_out_of_the_trial():
    people = numbers(600, 0)
    whole, half = (draft_site("north", people, holdout=share).trials[0].crosses for share in (0, 0.5))
    assert 100 <= half <= 150 < whole <= 300


def test_text_alone_has_no_expansion_and_one_column_has_no_crosses():
    texts = table(age=None, x=[f"a long text about the patient {row}" for row in range(240)])
    assert merge(texts, texts).schema.expansion is None
    assert merge(table(rows=900), table(rows=900)).schema.expansion == Expansion()
