import csv
import io

from expunge.data.csv_text import csv_text


def read(rows):
    return list(csv.reader(io.StringIO(csv_text(rows), newline="")))


def test_no_text_becomes_a_formula():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"]
    assert read([formulas]) == [[f"'{text}" for text in formulas]]


def test_everything_else_comes_back_as_it_was():
    texts = ['a,"b"', "one\ntwo", "-1", "+2.5e-3", "a=b", "'quoted", "é"]
    assert read([texts, [-1.5, None, 3]]) == [texts, ["-1.5", "", "3"]]
