"""A site's draft shows only what many share, and the merge is as good, and as safe, as a pooled draft."""

import json
from collections import Counter

import numpy as np
import pytest

import real_data
from expunge.data.labels import respell
from expunge.data.pictures import Pictures
from expunge.data.tables import picture_table, read_table
from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.noise import Seeded, drawing_from
from expunge.site_drafts.drafting import draft_site
from expunge.site_drafts.format import Holds, SiteDraft
from expunge.site_drafts.merging import merge_drafts, merge_labels
from simulations import bundled
from site_tables import ROWS, assert_nobody_stands_out, column, drafts, merge, table

pytestmark = pytest.mark.usefixtures("seeded")


def test_a_draft_quotes_nothing_that_few_have_and_no_exact_count():
    rng = np.random.default_rng(0)
    people = table(
        ["well"] * 231 + ["leprosy"] * 9,
        job=["cook"] * 137 + ["nurse"] * 94 + ["astronaut"] * 9,
        pay=[*rng.normal(3000, 500, 239).round(3), 987654.321],
        note=[f"a note on the patient zq{row} in several words" for row in range(ROWS)],
        name=[f"zq{row}" for row in range(ROWS)],
        rare=[""] * 239 + ["zq"],
        born=[f"1950-01-{day:02}" for day in range(1, 29)],
    )
    seen = Counter()
    for _ in range(20):
        draft = draft_site("north", people)
        assert not any(word in draft.text() for word in ("leprosy", "astronaut", "zq", "98765", "1950-"))
        _, job, pay, note, _, rare, born = draft.columns
        assert (note.holds, rare.holds, born.holds) == (Holds.TEXT, Holds.LITTLE, Holds.DATES)
        assert [shared.at_least for shared in job.values] in ([80, 80], [80, 40])
        values = np.array([float(record["pay"]) for record in people.records])
        for each in pay.ranges:
            inside = (values >= (each.low or -np.inf)) & (values < (each.high or np.inf))
            assert each.at_least in (10, 20, 40, 80) and inside.sum() >= each.at_least
            assert (each.low or 0) % 10 == 0
        seen.update([pay.count, draft.subjects])
    assert seen.keys() == {230, 240, 250}


@pytest.mark.parametrize(
    ("others", "own"),
    [
        (["a"] * 160, "b"),
        (["a", "b"] * 80 + ["c"] * 9, "c"),
        ([""] * 160, "7"),
        ([7] * 160, 8),
        ([0, 1, 2, 3] * 40 + [""] * 9, ""),
        ([0, 1] * 80, 0.5),
        ([row / 7 for row in range(160)], 5_000),
    ],
)
def test_one_subject_hardly_changes_the_chance_of_anything_in_a_draft(others, own):
    def chances(cells):
        people, found = table(rows=len(cells), age=None, x=cells), Counter()
        for _ in range(100):
            drafted = draft_site("north", people).columns[0].model_dump(mode="json")
            for key, value in drafted.items():
                found.update(
                    {json.dumps([key, each]) for each in (value if isinstance(value, list) else [value])}
                )
        return found

    without, including = chances(others), chances([*others, own])
    assert max(abs(without[each] - including[each]) for each in without | including) <= 25


def test_only_the_named_are_counted_and_apart_nobody_else_matters():
    people = table(x=["a", "b"] * 60 + ["c"] * 120, y=[*range(50)] * 4 + [0.5] * 40)
    first = people.subjects[:120]
    assert column(merge_drafts(drafts([people], subjects=first))).values == ("a", "b")

    def drafted(whole):
        with drawing_from(Seeded(1)):
            return draft_site("north", whole, subjects=first, apart=True)

    assert drafted(people).columns[1].values[0].value == "a"
    assert drafted(people) == drafted(table(x=["a", "b"] * 60 + ["d"] * 120, y=[*range(50)] * 4 + [0.5] * 40))
    assert not merge_drafts([drafted(people)]).schema.drafted_from_subjects
    assert merge_drafts([drafted(people), draft_site("south", people)]).schema.drafted_from_subjects


def test_a_holdout_that_is_yet_to_be_drawn_raises_the_threshold():
    people = table(x=["a", "b"] * 111 + ["c"] * 18)

    def listed(holdout):
        return any(
            len(draft_site("north", people, holdout=holdout).columns[1].values) == 3 for _ in range(30)
        )

    assert listed(0)
    assert not listed(0.2)


def test_columns_may_differ_in_order_case_and_categories():
    north = table(home_town=["Leeds", "York"], sex=["F", "F", "M"])
    south = table(
        ["YES", "NO."],
        **{"SEX": ["m", "f", "f"], "Home Town": ["york", "BATH"], "age": None, "AGE": range(60)},
    )
    merged = merge(north, south)
    assert [each.name for each in merged.schema.columns] == ["age", "home_town", "sex"]
    assert column(merged, "home_town").values == ("bath", "leeds", "york")
    assert (merged.labels, merged.left_out, merged.notes) == (("no", "yes"), {}, ())
    assert set(respell(south.labels, merged.labels)) == {"no", "yes"}
    assert_nobody_stands_out(merged.schema, [north, south])


def test_a_missing_column_names_the_site_and_an_extra_one_is_left_out():
    tables = [table(x="ab", y="abc"), table(), table(x="ab")]
    with pytest.raises(InputError, match="no column 'x' at south, though there is at north and west"):
        merge(*tables)
    assert merge(*tables, skip=["X"]).left_out == {
        "x": "it was skipped",
        "y": "it is only at north, and not at south and west",
    }
    assert merge_drafts(drafts(tables, skip=["x"])).left_out["x"] == "it was skipped at north and west"
    with pytest.raises(InputError, match="there is no column 'z'"):
        merge(*tables, skip=["z"])


@pytest.mark.parametrize(
    ("north", "south", "same", "different"),
    [
        (["True", "False"], [1, 0], [("True", "1"), ("False", "0.0")], ("True", "0")),
        (["yes", "no"], ["TRUE"], [("yes", "true")], ("no", "true")),
        ([0, 1, 2, "3+"], [0, 1, 2], [], ("2", "3+")),
        (["02134", "90210"], [2134, 90210], [("02134", "2134")], ("2134", "90210")),
        (["female"], ["male"], [], ("female", "male")),
        (["a"], ["a", "b"], [], ("a", "b")),
        ([5], [9], [], ("5", "9")),
        ([5], range(40), [], ("5", "30")),
        ([""], range(40), [], ("", "20")),
        ([""], ["a", "b"], [], ("", "b")),
    ],
)
def test_sites_that_disagree_get_a_column_that_suits_both(north, south, same, different):
    tables = table(x=north), table(x=south, seed=1)
    merged = merge(*tables)
    schema = Schema.model_validate_json(merged.schema.model_dump_json())
    assert_nobody_stands_out(schema, tables)
    for pair in [*same, different]:
        one, other = column(merged).encode(pair)
        assert (one == other).all() == (pair in same)


@pytest.mark.parametrize(
    ("north", "south", "reason"),
    [
        (["a"], ["A"], "the same value"),
        ([3], [3.0], "the same value"),
        ([""], [""], "too few subjects"),
        (range(1000, 1000 + ROWS), [f"P{row}" for row in range(ROWS)], "an id or a row number at north"),
        (range(ROWS), range(0, 3 * ROWS, 3), "an id or a row number at north"),
        (range(50), ["2020-01-01", "2021-05-06"], "dates at south"),
    ],
)
def test_a_column_is_left_out_with_the_reason(north, south, reason):
    assert reason in merge(table(x=north), table(x=south)).left_out["x"]


@pytest.mark.parametrize(
    ("north", "south", "holds"),
    [
        ([1, 2], ["male", "female"], "categories"),
        (np.linspace(0, 9, 99), [0, "none known", "low"], "categories"),
        (range(50), [f"a long text about the patient {row}" for row in range(ROWS)], "text"),
    ],
)
def test_cells_that_no_one_column_suits_are_an_error(north, south, holds):
    with pytest.raises(InputError, match=f"column 'x' holds numbers at north, and {holds} at south"):
        merge(table(x=north), table(x=south))


def test_text_at_any_site_is_text_with_buckets_for_all():
    texts = table(rows=200, x=[f"a long text about the patient {row}" for row in range(ROWS)])
    assert column(merge(texts, table(x=["fine", "ill"]))).buckets == 256
    assert column(merge(texts, texts)).buckets == 512


def test_likely_mistakes_get_a_note():
    north = table(["cat", "dog"], x=["m", "f"], y=np.linspace(1.5, 2, 37))
    south = table(["ant", "bee"], x=["male", "female"], y=np.linspace(150, 200, 37))
    labels, categories, numbers = merge(north, south).notes
    assert "'cat', 'dog' at north, and 'ant', 'bee' at south" in labels
    assert categories.startswith("north and south share no value of 'x'")
    assert numbers.endswith("Check that the sites use the same unit.")


@pytest.mark.parametrize(
    ("lists", "agreed"),
    [
        ([["Ill", "Well"], ["ill", "well."], ["ill"]], ("Well", "ill")),
        ([["ill"], ["Well"]], ("Well", "ill")),
        ([["1", "0"], ["True", "False"], ["yes"]], ("False", "True")),
        ([["n"], ["t"]], ("n", "t")),
        ([["a", "A"], ["a", "B"]], ("A", "B", "a")),
        ([["0", "1"], ["2", "3"]], ("0", "1", "2", "3")),
    ],
)
def test_labels_get_one_spelling(lists, agreed):
    assert merge_labels(drafts([table(labels) for labels in lists])) == agreed
    spelt = [respell(labels, agreed) for labels in lists]
    assert {label for labels in spelt for label in labels} == set(agreed)
    assert [len(set(labels)) for labels in spelt] == list(map(len, lists))
    assert respell(["1", "0", "2"], ["No", "Yes"]) == ["Yes", "No", "2"]


@pytest.mark.parametrize("south", [["B", "M"], ["1", "2"]])
def test_labels_in_another_code_are_an_error(south):
    with pytest.raises(InputError, match="at south, and 'benign', 'malignant' at north"):
        merge(table(["benign", "malignant"]), table(south))


def test_images_must_have_one_size():
    def images(side):
        return picture_table("images", Pictures(np.zeros((3, side, side), np.uint8), ["a", "b", "a"]))

    merged = merge(images(12), images(12), filters=2)
    assert (column(merged, "image").filters, merged.schema.drafted_from_subjects) == (2, False)
    with pytest.raises(InputError, match="12 × 12 at north and west, and 8 × 8 at south"):
        merge(images(12), images(8), images(12))
    with pytest.raises(InputError, match="filters are for images"):
        merge(table(), filters=2)


def test_a_tiny_site_does_no_harm_and_only_tiny_ones_are_an_error():
    tables = [table(x="ab"), table(rows=3, x="cd")]
    assert column(merge(*tables)).values == ("a", "b")
    assert merge_drafts([draft_site("north", tables[0]), draft_site("south", tables[0], subjects=[])]).labels
    with pytest.raises(InputError, match="declare a schema"):
        merge(tables[1], tables[1])
    with pytest.raises(InputError, match="two drafts of north"):
        merge_drafts(drafts(tables[:1]) * 2)


def test_no_feature_falls_between_the_sites():
    """Even knots would leave two people alone in the gap, and north's rare job is one that south lists."""
    rng = np.random.default_rng(0)
    north = table(rows=2000, x=[*rng.uniform(0, 10, 1998), 48, 52], job=["a", "b"] * 990 + ["c"] * 19 + ["d"])
    south = table(rows=2000, seed=1, x=rng.uniform(90, 100, 2000), job="abc")
    for _ in range(10):
        assert_nobody_stands_out(merge(north, south).schema, [north, south])


@pytest.mark.parametrize("differing", [0, 1, 4])
def test_a_column_that_nearly_repeats_another_at_every_site_is_left_out(differing):
    def site(shares):
        jobs = np.random.default_rng(0).choice(["cook", "nurse", "pilot"], 400, p=shares)
        copied = ["cook" if job == "nurse" else "nurse" for job in jobs[:differing]] + [*jobs[differing:]]
        return table(rows=400, job=jobs, work=copied, wage=[ord(job[0]) for job in copied])

    tables = site([0.6, 0.2, 0.2]), site([0.2, 0.2, 0.6])
    assert merge(*tables).left_out.keys() == {"work", "wage"}
    assert "work" not in merge(*tables, table(job="ab", work="abc", wage=range(7))).left_out


def test_two_columns_that_one_site_lacks_do_not_single_out_a_subject():
    north = table(x=[""], y=[""])
    south = table(x=range(41), y=[""] + [row % 37 for row in range(ROWS - 1)])
    assert_nobody_stands_out(merge(north, south).schema, [north, south])


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize(
    ("name", "sites"), [("adult.csv", 4), ("tables/german.csv", 3), ("breast-cancer", 3)]
)
def test_a_real_table_in_parts_does_about_as_well_as_pooled(name, sites, by_label):
    whole = read_table(real_data.require(f"data/{name}"), label="outcome") if "." in name else bundled(name)
    rows = np.random.default_rng(0).permutation(len(whole.records))[:3_000].tolist()
    trained, test = rows[: len(rows) * 2 // 3], whole.taken(rows[len(rows) * 2 // 3 :])
    order = sorted(trained, key=whole.labels.__getitem__) if by_label else trained
    tables, pooled = (
        [whole.taken(part.tolist()) for part in np.array_split(order, sites)],
        whole.taken(trained),
    )

    def accuracy(schema):
        features, classes = schema.layout.design(pooled.encode(schema)), np.unique(pooled.labels)
        targets = np.array(pooled.labels)[:, None] == classes
        weights = np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T @ targets)
        return np.mean(
            classes[(schema.layout.design(test.encode(schema)) @ weights).argmax(axis=1)] == test.labels
        )

    merged = merge(*tables).schema
    assert_nobody_stands_out(merged, tables)
    # A few hundred test records tell no finer difference. `bench accuracy site-drafts` does.
    assert accuracy(merged) >= accuracy(pooled.draft().schema) - 0.04


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("draft 1", "draft 2"),
        ('"cook"', '"nurse"'),
        ('"categories"', '"images"'),
        ('"job"', '"Age"'),
        ("{", ""),
    ],
)
def test_a_damaged_draft_is_refused(old, new):
    text = draft_site("north", table(job=["cook", "nurse"])).text()
    assert old in text
    with pytest.raises(InputError, match=r"north\.json is not a site's draft"):
        SiteDraft.parse(text.replace(old, new).encode(), "north.json")


def test_aliases_need_version_3_and_must_name_values():
    values = {"type": "category", "name": "x", "values": ["no", "yes"]}
    with pytest.raises(ValueError, match="aliases needs version = 3"):
        Schema(columns=[values | {"aliases": {"1": "yes"}}])
    with pytest.raises(ValueError, match="each alias must stand for one of the values"):
        Schema(version=3, columns=[values | {"aliases": {"1": "true"}}])
