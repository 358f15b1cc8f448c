import openpyxl
import pandas as pd
import pytest

from expunge import limits
from expunge.data.tables import ReadOptions, match_labels, read_table
from expunge.errors import InputError, Reason
from expunge.features.columns import NumberColumn
from expunge.features.schema import Schema

CLEAN = "id,pay,city,result\n007,1234.5,Zürich,ill\n7,,None,well\nx,0.25,,ill\n"
ROWS = [
    ["id", "pay", "city", "result"],
    ["007", 1234.5, "Zürich", "ill"],
    [7, None, "None", "well"],
    ["x", 0.25, None, "ill"],
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", label="result", subject=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, label=label, subject=subject, options=ReadOptions(**options))

    return read


def assert_clean(table):
    assert [name.lower() for name in table.columns] == ["pay", "city"]
    assert [list(r.values()) for r in table.records] == [["1234.5", "Zürich"], ["", "None"], ["0.25", ""]]
    assert (table.labels, table.subjects) == (["ill", "well", "ill"], ["007", "7", "x"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ", ").replace("Zürich", '"Zürich"'),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"$1,234.5"').replace("0.25", "25%"),
        CLEAN.replace("1234.5", "１２３４．５"),
        CLEAN.replace("id,pay,city,result", "ID,Pay,CITY,Result").replace(",,ill", ",,ILL."),
        CLEAN.replace(",,None", ",-,None").replace(",,ill", ",NA,ill"),
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace("007,", "---,-,,-\n007,"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "Results, by patient\nExported 2024,,,\n\n" + CLEAN,
        CLEAN.replace("x,", "id,pay,city,result\nx,"),
    ],
)
def test_a_file_as_people_save_it(read, text):
    assert_clean(read(text, subject="id"))


def test_a_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("People")
    for row in [["A title"], [], *ROWS]:
        sheet.append(row)
    sheet["A4"], sheet["A4"].number_format = 7, "000"
    book.save(tmp_path / "t.xlsx")
    assert_clean(table := read(None, "t.xlsx", subject="id"))
    assert table.lines == [4, 5, 6]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="option sheet to one of 'People', 'People Copy'"):
        read(None, "t.xlsx")
    assert_clean(read(None, "t.xlsx", subject="id", sheet="people"))


def test_parquet(read, tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0], index=[5, 9, 2]).astype({"id": str, "pay": "float32"})
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean(read(None, "t.parquet", subject="id", decimal=","))


def test_a_file_to_predict_on(read):
    table = read("Report\n\nWeight kg,city\n5,a\nheavy,b\n", label=None)
    assert (table.labels, table.subjects, table.lines) == (["", ""], ["1", "2"], [4, 5])
    with pytest.raises(InputError, match=r"t.csv, row 5, column 'Weight kg': 'heavy' is not a number"):
        table.encode(Schema(columns=(NumberColumn(name="weight_kg", low=0, high=9),)))
    with pytest.raises(InputError, match="no column 'cty'; did you mean 'city'"):
        table.draft(skip=["cty"])


def test_a_category_reads_the_same_without_its_fellows(read):
    assert read("a\n5%\nlow\nhigh\n", label=None).records[0] == read("a\n5%\n", label=None).records[0]


def test_labels_that_look_missing_can_be_real(read):
    assert read("a,result\n1,None\n2,NA\n3,EU\n").labels == ["None", "NA", "EU"]
    assert read("a,result\n?,NA\nNA,EU\n", missing=["?"]).records == [{"a": ""}, {"a": "NA"}]
    assert read("text,spam\nhello,ham\nwin,spam\n", label="spam").labels == ["ham", "spam"]


def test_labels_are_matched_to_the_training_labels(read):
    table = read("a,result\n1,>50k.\n2,1.0\n3,other\n")
    assert match_labels(table, {">50K", "1"}).labels == [">50K", "1", "other"]


ALPHABET = "a,result\n" + "".join(f"1,{letter}\n" for letter in "abcdefgABCDEFG")


@pytest.mark.parametrize(
    ("content", "cause", "options", "last"),
    [
        (
            'a,result\n"1,200",x\n',
            "row 2, column 'a': '1,200' could be 1200 or 1.200",
            {"decimal": "."},
            "1200",
        ),
        ("a;result\n1.200;x\n", "option decimal", {"decimal": ","}, "1200"),
        ("a;result\n1.5;x\n2,5;x\n", "row 3.*option decimal", {"decimal": ","}, "2.5"),
        ("a,result\né,x\n".encode("cp1252"), "row 2.*option encoding", {"encoding": "cp1252"}, "é"),
        ("a,result\né,x\n".encode("utf-16"), "option encoding", {"encoding": "utf-16"}, "é"),
        ('a,result\nb,x\n"c,x\n', "row 3.*option quotes", {"quotes": False}, '"c'),
        ("1,x\n2,y\n", "option columns", {"columns": ["a", "result"]}, "2"),
        ("1,result\n2,result\n", "looks like data", {"columns": ["a", "result"]}, "2"),
        ("a,result\nNA,x\n2,NA\n", "row 3.*label is missing.*option missing", {"missing": []}, "2"),
        (ALPHABET, "option label_case", {"label_case": True}, "1"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_reads_it(read, content, cause, options, last):
    with pytest.raises(InputError, match=cause):
        read(content)
    assert read(content, **options).records[-1] == {"a": last}


def test_quotes_in_tab_separated_text(read):
    literal = read('result\ta\nx\t"open\ny\tshut"\nx\t"Hi" she said\n', "t.tsv")
    assert [record["a"] for record in literal.records] == ['"open', 'shut"', '"Hi" she said']
    written = read('result\ta\nx\t"two\nlines"\ny\t"a ""b"""\n', "t.tsv")
    assert ([record["a"] for record in written.records], written.lines) == (["two\nlines", 'a "b"'], [2, 4])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", None, "no such file"),
        ("t.csv", "", "no rows"),
        ("t.csv", "id,a,result\n", "a header and no rows"),
        ("t.csv", "id,a,Results\n1,2,x\n", "did you mean 'Results'"),
        ("t.csv", "id,a,Result,result\n1,2,y,x\n", "2 columns are called 'result', and they differ"),
        ("t.csv", "id,a,result\n1,2,x\n\n2,3,\n", "row 4, column 'result': the label is missing"),
        ("t.csv", "id,a,result\n1,2,0\n2,3,NA\n", "row 3, column 'result': the label is missing"),
        ("t.csv", "id,a,result\n?,2,x\n", "row 2, column 'id': the subject is missing"),
        ("t.csv", "id,a,result\n1,2,x\n2,3,5,y\n", "row 3 has 4 cells"),
        ("t.csv", "id,a,result\n1,2,x\n2,y\n", "row 3 has 2 cells"),
        ("t.csv", "id,a,result\n1,2,3,4,5,6,7,x\n", "row 2 has 8 cells"),
        ("t.csv", f"id,a,result\n1,2,{'x' * 300}\n", "limit of 256 bytes"),
        ("t.csv", "id,result\n1,x\n", "no column besides"),
        ("t.csv", "id,a,result\n1,2,5\n2,3,6\nTotal,5,11\n", "row 4 looks like a row of totals"),
        ("t.xlsx", CLEAN, "not a readable xlsx"),
        ("t.parquet", CLEAN, "not a readable Parquet"),
        ("t.xls", CLEAN, "save the table as"),
        ("t.arff", "@relation t\n@data\n1,x\n", "ARFF is not read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(InputError, match=f"^{name}.*{cause}"):
        read(content, name, subject="id")


@pytest.mark.parametrize(
    ("limit", "unit"), [("FILE_BYTES", "bytes"), ("ROWS", "rows"), ("COLUMNS", "columns")]
)
def test_limits(read, monkeypatch, limit, unit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=f"more than 2 {unit}") as caught:
        read(CLEAN)
    assert caught.value.reason is Reason.TOO_LARGE


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("p7@example.org", "P7@Example.org"),
        ("Ann Lee", "Ann  Lee"),
        ("AB 123", "AB\u00a0123"),
        ("AB 123", "AB123"),
        ("Zo\u00eb", "Zoe\u0308"),
        ("x12", "x\uff11\uff12"),
        ("ann", "ann\u200b"),
        ("Stra\u00dfe", "STRASSE"),
    ],
)
def test_one_persons_id_written_in_two_ways_is_refused(read, first, second):
    with pytest.raises(InputError, match="rows 2 and 4") as refusal:
        read(f"id,a,result\n{first},1,x\nother,2,y\n{second},3,x\n", subject="id")
    assert all(
        repr(name) in str(refusal.value) or ascii(name) in str(refusal.value) for name in (first, second)
    )


def test_ids_that_differ_in_more_are_different_people(read):
    ids = ["007", "7", "Zoe", "Zo\u00eb", "a-b", "ab", "7"]
    assert read("id,a,result\n" + "".join(f"{name},1,x\n" for name in ids), subject="id").subjects == ids


def test_columns_of_one_name_are_numbered_and_a_copy_of_the_label_is_no_feature(read):
    table = read("score,result,Score,score.1,score,RESULT\n1,x,2,3,4,x\n")
    assert table.records == [{"score": "1", "Score.2": "2", "score.1": "3", "score.3": "4"}]


@pytest.mark.parametrize("rows", ["65,no,no,y\n50,no,no,n\n", "old,no,no,y\nyoung,no,yes,n\n"])
def test_a_label_that_is_only_a_value_is_no_column(read, rows):
    with pytest.raises(InputError, match="there is no column 'y'; the columns are 'age'"):
        read("age,loan,house,deposit\n" + rows, label="y")


def test_cells_parted_by_spaces_name_the_option(read):
    for text, options in [("A10 26 1\n", {"columns": ["a", "b", "result"]}), ("a b result\nA10  26 1\n", {})]:
        with pytest.raises(InputError, match="option separator"):
            read(text, **options)
        assert read(text, separator=" ", **options).records == [{"a": "A10", "b": "26"}]
