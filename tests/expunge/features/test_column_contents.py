"""A draft takes each column for what its owner would, whether it is pooled or merged from sites."""

import numpy as np
import pytest

import real_data
from expunge.data.bundled import bundled_table
from expunge.data.tables import Table, read_table
from expunge.errors import InputError
from expunge.features.choices import chosen_types
from expunge.features.columns import CategoryColumn
from expunge.features.drafting.quantities import is_quantity
from expunge.features.schema import Schema
from expunge.site_drafts.drafting import draft_site
from expunge.site_drafts.merging import merge_drafts

ROWS = 240
RNG = np.random.default_rng(0)
LONG = RNG.integers(700_000_000, 900_000_000, ROWS)


def table(rows=ROWS, **columns):
    """Each column's cells repeat to fill the rows."""
    columns = {"age": RNG.integers(20, 80, rows)} | columns
    records = [{name: str(cells[row % len(cells)]) for name, cells in columns.items()} for row in range(rows)]
    return Table("t.csv", list(columns), records, ["y"] * rows, [*map(str, range(rows))], [*range(rows)])


def merged(*tables, types=None):
    chosen = chosen_types(types, tables[0].columns)
    return merge_drafts([draft_site(f"site-{n}", each, types=chosen) for n, each in enumerate(tables)])


@pytest.fixture(params=["pooled", "merged"])
def draft(request):
    def draft(name, cells, types=None):
        one, other = (table(**{name: cells}) for _ in range(2))
        return one.draft(types=types) if request.param == "pooled" else merged(one, other, types=types)

    return draft


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, ["Quill", "Varga", "Okoro"]) for name in ("last_name", "Surname", "FIRSTNAME", "Prénom")),
        *((name, ["Ann Quill", "Bo Varga"]) for name in ("Name", "patientName", "name of doctor")),
        ("seen_by", ["Mary", "John", "Priya", "Quill", "Dr Garcia"]),
        ("x", ["ann@example.org", "Bo Varga <bo@example.org>"]),
        ("x", ["+44 20 7946 0001", "(555) 010-4477", "555.010.4478"]),
        ("x", ["078-05-1120", "219-09-9999"]),
        ("x", ["192.0.2.17", "198.51.100.4"]),
        ("x", ["GB33 BUKB 2020 1555 5555 55", "DE75512108001245126199"]),
        ("x", [f"{row} Old Mill Road, Little Town, AB1 2CD" for row in range(ROWS)]),
        ("HomeAddress", [f"Am Alten Markt {row}, 10115 Klein Dorf" for row in range(ROWS)]),
        *((name, LONG[:80]) for name in ("phone", "Mobile No", "ssn", "passport_number")),
        *((name, [11, 12, 13]) for name in ("customer_id", "PatientID")),
        *((name, LONG) for name in ("CLIENTNUM", "ref", "Account #", "id")),
        ("policy_number", [*range(0, 7 * 234, 7)]),
    ],
)
def test_what_says_who_someone_is_is_left_out(draft, name, cells):
    drafted = draft(name, cells)
    assert [column.name for column in drafted.schema.columns] == ["age"]
    assert "identify someone" in drafted.left_out[name] or "an id" in drafted.left_out[name]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        *((name, [101, 205, 317], "category") for name in ("item_id", "StoreNo", "zip", "Region Code")),
        ("diag", [250.83, 414, "V57", 780, "E878", *range(401, 424), *[428, 599] * 9], "category"),
        ("telephone", ["A191", "A192"], "category"),
        ("has_last_name", ["yes", "no"], "category"),
        ("address", ["U", "R"], "category"),
        ("contact", ["cellular", "telephone"], "category"),
        ("product_name", ["Kettle", "Toaster"], "category"),
        ("colour", ["brown", "white", "green", "gray"], "category"),
        ("income", ["10000-20000", "20000-30000"], "category"),
        ("email", [f"please send the report number {row} by noon" for row in range(ROWS)], "text"),
        *((name, range(1, 17), "number") for name in ("education-num", "num_calls", "paid", "mobile")),
        ("number of views", [row * 7919 for row in range(ROWS)], "number"),
        *((name, range(5, 500, 7), "number") for name in ("NO2", "PT08.S4(NO2)", "mean_no3")),
        *((name, np.arange(80) / 4 + 0.1, "number") for name in ("NO", "pipe ID")),
        ("icd", [250.83, 250.01, 414.01], "category"),
        ("price index", [row * 37 for row in range(ROWS)], "number"),
        ("mass", np.geomspace(1e17, 1e22, ROWS), "number"),
        ("votes for candidate", range(20_000, 20_100), "number"),
        ("start_date", range(44_000, 44_900, 9), "date"),
        ("created", LONG + 900_000_000, "number"),
        ("born", [f"{1950 + row % 50}-03-{1 + row % 28:02}" for row in range(ROWS)], "date"),
    ],
)
def test_a_predictor_is_kept_with_its_type(draft, name, cells, expected):
    assert {column.name: column.type for column in draft(name, cells).schema.columns}[name] == expected


@pytest.mark.parametrize(
    "slips",
    [
        ["V57"],
        ["12kg", "14kg", "15kg", "9kg"],
        ["<5", ">90", "4O", "n.d."],
        [f"{row}.5-" for row in range(120)],
    ],
)
def test_a_slip_or_a_unit_among_numbers_is_no_code(draft, slips):
    with pytest.raises(InputError, match=r'is not a number.*the type "category"'):
        draft("weight", [*slips, *(row % 60 for row in range(ROWS))])


def test_codes_that_are_each_too_rare_go_by_their_first_character(draft):
    codes = [*range(401, 421), *range(701, 721), *(f"V{n}" for n in range(50, 70))]
    column = Schema.model_validate_json(draft("diag", codes).schema.model_dump_json()).columns[1]
    assert (column.values, column.leading) == (("4", "7", "v"), 1)
    assert column.encode(["428.1", "V01", "799"]).argmax(axis=1).tolist() == [0, 2, 1]
    assert "x" in draft("x", [f"{'AB'[row % 2]}{row + 100}" for row in range(ROWS)]).left_out


def test_first_characters_give_way_to_a_site_that_can_list_whole_codes():
    rare = table(diag=[*range(401, 441), *(f"V{n}" for n in range(50, 70))])
    column = merged(rare, table(diag=["V57", "E12", "A01"])).schema.columns[1]
    assert (column.values, column.leading) == (("a01", "e12", "v57"), None)


def test_a_table_too_small_to_list_its_only_categories_hashes_them():
    small = table(18, town=["Málaga", "Bern"], note=["call me", *[""] * 17])
    (column,) = small.draft(["age"]).schema.columns
    assert (column.name, column.type) == ("town", "text")


def test_codes_with_letters_at_only_one_site_are_categories():
    drafted = merged(table(diag=["V57", 414, 428, 599, 780, 414]), table(diag=[414, 428, *range(100, 140)]))
    assert {"v57", "414"} <= set(drafted.schema.columns[1].values)


@pytest.mark.parametrize(
    ("name", "cells", "given"),
    [
        ("grade", [1, 2, 3], "category"),
        ("last_name", ["Quill", "Varga"], "category"),
        ("item_id", range(40), "number"),
        ("n", range(ROWS), "number"),
        ("answer", ["very good", "bad"], "text"),
        ("joined", range(1990, 2020), "date"),
    ],
)
def test_a_given_type_decides(draft, name, cells, given):
    assert draft(name, cells, {name.upper(): given}).schema.columns[1].type == given


def test_a_given_type_that_does_not_fit_is_an_error(draft):
    for types, cause in [
        ({"x": "number"}, "column 'x': 'low' is not a number"),
        ({"x": "date"}, "column 'x': 'low' is not a date"),
        ({"x": "float"}, "no type 'float'; choose from category, number, text, date"),
        ({"agee": "number"}, "did you mean 'age'"),
    ]:
        with pytest.raises(InputError, match=cause):
            draft("x", ["low", "high"], types)


FLAGS = [("False", "True"), ("no", "YES"), ("N", "Y"), ("f", "t"), ("0", "1"), ("0.0", "1.0")]


@pytest.mark.parametrize("trained", [*FLAGS, ("no", "yes", "0", "1", "N", "true"), (*"01" * 30, "yes")])
def test_false_and_true_encode_alike_however_they_are_written(draft, trained):
    schema = Schema.model_validate_json(draft("smoker", trained).schema.model_dump_json())
    false, true = expected = schema.columns[1].encode(FLAGS[0])
    assert (false != true).any()
    for pair in FLAGS:
        assert (schema.columns[1].encode(pair) == expected).all()


@pytest.mark.parametrize("values", ["fm", "fnt", "nwy", "fn"])
def test_letters_that_are_codes_are_not_taken_for_false_and_true(draft, values):
    column = draft("x", values).schema.columns[1]
    assert (column.values, column.aliases) == (tuple(values), None)


def test_sites_may_write_dates_in_different_orders():
    days = [(1 + row % 28, 1 + row % 12, 1990 + row % 31) for row in range(ROWS)]
    north = table(signed=[f"{d}/{m}/{y}" for d, m, y in days])
    south = table(signed=[f"{m}/{d}/{y}" for d, m, y in days])
    north.orders["signed"], south.orders["signed"] = "dmy", "mdy"
    assert merged(north, north).schema.columns[1].order == "dmy"
    schema = Schema(version=4, columns=merged(north, south).schema.columns[1:])
    assert schema.columns[0].order is None
    assert (north.encode(schema) == south.encode(schema)).all()


def test_new_data_in_which_nothing_is_recognised_is_refused():
    for other in ("male", None):
        schema = Schema(columns=(CategoryColumn(name="Sex", values=("female", "male"), other=other),))
        with pytest.raises(InputError, match=r"t\.csv: nothing in column 'sex' is recognised: it has 'F'"):
            table(12, sex="FM").check_against(schema)
        for fine in (table(1, sex="F"), table(12, sex=["F", "male"]), table(12, sex=[""])):
            fine.check_against(schema)
    table(12, sex="abcdefghijkl").check_against(schema)


@pytest.mark.parametrize(
    ("labels", "name", "expected"),
    [
        (RNG.normal(0, 1, 40), "", True),
        (RNG.integers(50, 500, 60) * 1000, "", True),
        (RNG.integers(20, 60, 900), "", True),
        (RNG.integers(20, 60, 900), "NO2", True),
        (RNG.normal(10, 4, 3000).round().clip(0), "", True),
        (RNG.geometric(0.15, 3000) - 1, "", True),
        (RNG.integers(1, 3, 900), "", False),
        (RNG.integers(0, 10, 900), "", False),
        (RNG.integers(1, 11, 900) / 2, "", False),
        (RNG.integers(0, 26, 3000), "", False),
        (RNG.integers(100, 140, 900), "product_code", False),
        ([f"c{row % 40}" for row in range(900)], "", False),
    ],
)
def test_a_label_is_a_quantity_unless_it_is_a_few_grades_or_numbered_classes(labels, name, expected):
    assert is_quantity([*map(str, labels)], [*map(str, range(len(labels)))], name) is expected


def test_one_subject_with_many_rows_does_not_make_a_label_a_quantity():
    assert not is_quantity([*"12" * 100, *map(str, range(500))], [*map(str, range(200)), *["x"] * 500])


@pytest.mark.parametrize(
    "name", ["adult", *(f"tables/{n}" for n in ("california", "german", "pima", "telco")), "breast-cancer"]
)
def test_real_tables_keep_their_columns_and_types(name):
    real = name != "breast-cancer"
    whole = (
        read_table(real_data.require(f"data/{name}.csv"), label="outcome") if real else bundled_table(name)
    )
    part = whole.taken(range(min(800, len(whole.records))))
    drafted = part.draft()
    assert all("but a few" in reason for reason in drafted.left_out.values())
    for column in drafted.schema.columns:
        numeric = all(record[column.name].lstrip("-")[:1] in "0123456789" for record in part.records)
        assert column.type == ("number" if numeric else "category")
    assert is_quantity(part.labels, part.subjects, "outcome") == ("california" in name)
