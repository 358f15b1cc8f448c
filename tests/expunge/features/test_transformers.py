import warnings

import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from expunge.errors import InputError
from expunge.features import frame_drafts
from expunge.features.schema import Schema
from expunge.features.transformers import ImageEncoder, TableEncoder, TextEncoder
from frames import people


def test_a_table_encoder_works_in_a_pipeline():
    pipeline = make_pipeline(TableEncoder(random_state=0), RidgeClassifier())
    assert cross_val_score(pipeline, *load_wine(return_X_y=True, as_frame=True), cv=3).mean() > 0.93
    with pytest.raises(NotFittedError):
        TableEncoder().transform([{"a": 1}])


def test_only_a_random_state_makes_a_draft_repeatable():
    table = load_wine(as_frame=True).data
    assert len({TableEncoder(random_state=1).fit(table).schema_ for _ in range(3)}) == 1
    assert len({TableEncoder().fit(table).schema_ for _ in range(3)}) > 1


def test_a_frames_missing_values_and_subjects_are_understood():
    frame = pd.DataFrame(
        {"n": pd.array([1, 2, None] * 20, dtype="Int64"), "c": np.repeat(["a", None, "b"], 20)}
    )
    encoder = TableEncoder().fit(frame)
    rows, expected = frame.iloc[[0, 22, 41]], [[1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1], [0, 0, 1, 0, 1, 0]]
    assert encoder.transform(rows).tolist() == expected
    assert clone(TableEncoder(encoder.schema_)).fit_transform(rows).tolist() == expected
    with pytest.raises(InputError, match="no column is usable"):
        TableEncoder().fit(frame, subjects=[0, 1] * 30)


def test_text_and_image_encoders_work_in_pipelines():
    texts = make_pipeline(TextEncoder(), RidgeClassifier()).fit(["win cash", "see you soon"], ["spam", "ham"])
    assert texts.predict(["CASH", "soon"]).tolist() == ["spam", "ham"]
    digits = load_digits()
    pipeline = make_pipeline(ImageEncoder(filters=20), RidgeClassifier())
    assert cross_val_score(pipeline, (digits.images * 15).astype(np.uint8), digits.target, cv=2).mean() > 0.9
    with pytest.raises(InputError, match="uint8"):
        ImageEncoder().transform(digits.images)
    with pytest.raises(InputError, match="single column"):
        TextEncoder().transform(pd.DataFrame({"text": ["a"]}))


def test_a_schema_that_is_drafted_in_fit_says_so():
    table = [{"age": age} for age in range(20, 60, 2)] * 2
    assert TableEncoder().fit(table).schema_.drafted_from_subjects
    declared = Schema.model_validate({"columns": [{"type": "number", "name": "age", "low": 0, "high": 100}]})
    assert not TableEncoder(declared).fit(table).schema_.drafted_from_subjects


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = estimator_checks.check_estimator(TableEncoder(random_state=0), on_fail=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    # A few checks have too few rows for any draft.
    assert all("no column is usable" in str(error.__cause__ or error) for error in errors)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_scikit_learns_checks_of_names_and_output(check):
    check("TableEncoder", TableEncoder(random_state=0))


@pytest.fixture(scope="module")
def fitted():
    frame = people(1_500).drop(columns="outcome")
    return frame, TableEncoder(random_state=0).fit(frame, subjects="customer")


def test_features_are_from_0_to_1_unless_they_are_expanded(fitted):
    frame, encoder = fitted
    plain, schema = encoder.transform(frame), encoder.schema_
    assert (plain.min(), plain.max(), plain.shape[1]) == (0, 1, schema.layout.width)
    expanded = TableEncoder(schema, expand=True).fit_transform(frame)
    assert schema.expansion.crosses and expanded.min() < 0
    assert np.array_equal(expanded, schema.layout.design((plain * 1024).astype(np.int16))[:, :-1])


@pytest.mark.parametrize("expand", [False, True])
def test_features_have_names_that_say_what_they_hold(fitted, expand):
    frame, encoder = fitted
    out = TableEncoder(encoder.schema_, expand=expand).set_output(transform="pandas").fit_transform(frame)
    assert out.index.equals(frame.index) and out.columns.is_unique
    assert ((out["job=clerk"] > 0) == (frame["job"] == "clerk")).all()
    assert ((out["visits=missing"] > 0) == frame["visits"].isna()).all()
    oldest = [name for name in out if name.startswith("age=")][-2]
    lower = encoder.schema_.columns[0].knots[-1]
    assert ((out[oldest] > out[oldest].min()) == (frame["age"] > lower)).all()
    assert oldest.endswith(f"{encoder.schema_.columns[0].high:g}") and ("cross 0" in out) == expand


def test_it_works_in_a_column_transformer(fitted):
    frame, _ = fitted
    both = make_column_transformer((TableEncoder(), ["job", "age"]), (TableEncoder(), "member"))
    out = both.set_output(transform="pandas").fit_transform(frame)
    assert {"tableencoder-1__job=clerk", "tableencoder-2__member=true"} <= set(out.columns)


def test_the_same_rows_give_the_same_features_however_they_come(fitted):
    frame, encoder = fitted
    forms = {
        "reordered": frame.iloc[:, ::-1],
        "nullable": frame.convert_dtypes(),
        "arrow": frame.convert_dtypes(dtype_backend="pyarrow"),
        "an arrow table": pyarrow.Table.from_pandas(frame),
        "objects": frame.astype(object),
        "None": frame.astype(object).where(frame.notna(), None),
        "floats": frame.astype({"age": float, "visits": float, "member": float, "branch": float}),
        "categories": frame.astype("category"),
        "text": frame.astype(str).where(frame.notna(), "?"),
        "dates": frame.assign(joined=frame["joined"].dt.date),
        "zoned": frame.assign(joined=frame["joined"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        "dollars": frame.assign(income=frame["income"].map("${:,}".format)),
        "capitals": frame.rename(columns=str.upper),
        "dicts": frame.to_dict("records"),
        "an array": frame.to_numpy(),
    }
    expected = encoder.transform(frame)
    with warnings.catch_warnings(action="error"):
        assert [name for name, rows in forms.items() if (encoder.transform(rows) != expected).any()] == []
    assert all((encoder.transform(frame.iloc[[row]]) == expected[row]).all() for row in range(20))


def test_a_draft_uses_dates_and_dtypes_and_takes_skip_and_types(fitted):
    frame, encoder = fitted
    types = {column.name: column.type for column in encoder.schema_.columns}
    assert (types["joined"], types["branch"], types["visits"]) == ("date", "category", "number")
    assert encoder.left_out_ == {"customer": frame_drafts.SUBJECTS}
    chosen = TableEncoder(skip=["AGE", "customer"], types={"visits": "category", "branch": "number"}).fit(
        frame
    )
    types = {column.name: column.type for column in chosen.schema_.columns}
    assert (types["visits"], types["branch"], "age" in types) == ("category", "number", False)
    assert chosen.transform(frame.drop(columns=["age", "customer"])).shape[0] == len(frame)


def test_names_need_be_neither_distinct_nor_text(fitted):
    frame = fitted[0][["age", "income", "job", "visits"]].set_axis(["x", "x", 7, ("a", "b")], axis=1)
    encoder = TableEncoder(types={7: "category"}).fit(frame)
    assert [column.name for column in encoder.schema_.columns] == ["x", "x.1", "7", "a b"]
    assert encoder.n_features_in_ == 4 and not hasattr(encoder, "feature_names_in_")
    assert np.array_equal(encoder.transform(frame.iloc[:, [3, 0, 2, 1]]), encoder.transform(frame))


def test_a_sparse_matrix_is_read_as_the_array_that_it_stands_for():
    table = np.random.default_rng(0).poisson(0.7, (300, 4)).astype(float)
    dense, thin = (TableEncoder(random_state=0).fit(rows) for rows in (table, sparse.csr_matrix(table)))
    assert thin.schema_ == dense.schema_ and [c.type for c in thin.schema_.columns] == ["number"] * 4
    assert np.array_equal(thin.transform(sparse.coo_array(table)), dense.transform(table))
    with pytest.raises(InputError, match="5,000 columns"):
        TableEncoder().fit(sparse.eye(5_000))


def test_a_declared_category_may_look_like_a_number_or_a_missing_value():
    schema = Schema.model_validate({"columns": [{"type": "category", "name": "c", "values": ["5%", "NA"]}]})
    assert TableEncoder(schema).fit(None).transform({"c": ["5%", "NA", None]}).tolist() == np.eye(3).tolist()


def test_it_warns_of_a_new_column_and_of_categories_that_are_all_new(fitted):
    frame, encoder = fitted
    with pytest.warns(UserWarning, match="no such column: height"):
        assert np.array_equal(encoder.transform(frame.assign(height=1)), encoder.transform(frame))
    with pytest.warns(UserWarning, match="nothing in column 'job' is recognised"):
        encoder.transform(frame.assign(job=frame["job"].str[0]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.rename(columns={"income": "incomes"}), "no column 'income'; did you mean 'incomes'"),
        (lambda f: f.assign(age=["ten" if row == "r5" else 1 for row in f.index]), "row 'r5', column 'age'"),
        (lambda f: f.assign(age=np.inf), "'inf' is not a number"),
        (lambda f: f.to_numpy()[:, 1:], "expecting 8 features"),
        (lambda f: f.to_numpy()[0], "Reshape"),
        (lambda f: f[:0], "0 row"),
        (lambda f: "people.csv", "Reshape"),
        (lambda f: None, "give a data frame"),
    ],
)
def test_a_table_that_cannot_be_encoded_is_refused(fitted, change, cause):
    frame, encoder = fitted
    with pytest.raises(InputError, match=cause):
        encoder.transform(change(frame))


def test_a_large_table_is_drafted_from_whole_subjects_from_all_over_it():
    owners = np.arange(1_000_000) // 2
    rows = frame_drafts.drafted_rows(owners)
    assert len(rows) == 100_000 and set(np.bincount(owners[rows])) == {0, 2} and rows[-1] > 990_000
    assert len(frame_drafts.drafted_rows(np.arange(1_000_000) % 60)) == 1_000_000
