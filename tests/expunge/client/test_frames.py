"""Every client answers a data frame as it would the frame's CSV file."""

import numpy as np
import pandas as pd
import pytest

from expunge.client import CustomerClient, read_terms
from expunge.client.terms import Terms
from expunge.data.options import ReadOptions
from expunge.data.tables import read_table
from expunge.errors import InputError
from frames import people
from simulations import scenario, trained

READ = {"missing": ["-999", "unknown"]}
NEW = people(40, seed=1).drop(columns=["customer", "outcome"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    people(200).to_csv(folder / "people.csv", index=False)
    data = {"path": folder / "people.csv", "label": "outcome", "subject": "customer", "limit": None}
    with trained(folder / "run", scenario(data=data | {"read": READ})) as client:
        yield client


def test_each_client_gives_the_answer_of_the_csv_file(run, tmp_path):
    frame = NEW.fillna({"visits": -999}).iloc[:, ::-1].rename(columns=str.title)
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    rows = read_table(path, label=None, options=ReadOptions(**READ)).encode(run.folder.schema)
    expected, terms = run.answers("model", rows), read_terms(run.folder.path / "scenario.toml")
    with CustomerClient.from_keys(run.folder.path) as customer:
        for classes, scores in (
            run.predict("model", frame),
            customer.predict("a", "model", frame, terms=terms),
        ):
            assert classes == ("leaves", "stays") and np.array_equal(scores, expected.scores)
        with pytest.raises(InputError, match="pass terms"):
            customer.predict("a", "model", frame)
    assert np.array_equal(run.answers("model", NEW).probabilities, expected.probabilities)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype(object),
        lambda f: f.astype("category"),
        lambda f: f.astype({"age": float, "income": np.float32, "member": int, "branch": float}),
        lambda f: f.assign(income=f["income"].map("${:,}".format), job=" " + f["job"].fillna("?")),
        lambda f: f.assign(joined=f["joined"].dt.strftime("%d/%m/%Y")),
        lambda f: f.assign(joined=f["joined"].dt.tz_localize("Asia/Tokyo") + pd.Timedelta("90min")),
        lambda f: pd.concat([f, f["age"] + 9], axis=1),
    ],
)
def test_a_frame_of_any_dtypes_is_encoded_as_its_csv_file(run, tmp_path, change):
    (frame := change(NEW)).to_csv(path := tmp_path / "new.csv", index=False)
    schema = run.folder.schema
    assert np.array_equal(Terms(schema, None).encode(frame), read_table(path, label=None).encode(schema))


def test_a_number_keeps_its_point_where_text_has_decimal_commas(run):
    plain, commas = (Terms(run.folder.schema, None, ReadOptions(decimal=mark)) for mark in ".,")
    frame = NEW.assign(age=40.125)
    assert np.array_equal(commas.encode(frame), plain.encode(frame))
    assert np.array_equal(commas.encode(frame.assign(age="40,125")), plain.encode(frame))


def test_an_empty_row_has_its_answer_and_a_bad_cell_is_named(run):
    frame = NEW[:3].astype(object)
    frame.iloc[1] = None
    assert np.allclose(run.predict("model", frame)[1][::2], run.predict("model", NEW[:3])[1][::2])
    frame.iloc[2, 0] = "old"
    with pytest.raises(InputError, match="the data frame, row 3, column 'age'"):
        run.predict("model", frame)
    with pytest.raises(InputError, match="no column 'income'"):
        run.predict("model", NEW.drop(columns="income"))


def test_a_folders_client_warns_of_a_column_that_the_schema_lacks(run, capsys):
    run.predict("model", people(5).assign(height=1))
    assert "the data frame has the column 'height', which the schema lacks" in capsys.readouterr().err
