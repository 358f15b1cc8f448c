import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.features.transformers import ImageEncoder, TableEncoder, TextEncoder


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
