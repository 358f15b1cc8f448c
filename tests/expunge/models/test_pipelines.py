"""Adopted scikit-learn pipelines, against scikit-learn's own retraining of the whole pipeline."""

import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_approximation as kernels
from sklearn import preprocessing, random_projection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import FeatureHasher, text
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

from expunge.errors import ExpungeError, InputError
from expunge.models import adopt
from expunge.models.estimators.pipelines import LEARNS_NOTHING

RNG = np.random.default_rng(0)
X = RNG.random((200, 3))
Y = (X[:, 0] + RNG.normal(0, 0.3, 200) > 0.5).astype(int)
WORDS = ["red", "green", "blue", "grey"]
TEXTS = [" ".join(RNG.choice(WORDS, 5)) for _ in Y]
COLOURS = RNG.choice(WORDS, (200, 1))
GAPS = np.where(X < 0.1, np.nan, X)
FRAME = pd.DataFrame({"size": X[:, 0], "age": X[:, 1], "colour": COLOURS[:, 0], "note": TEXTS})
COLUMNS = make_column_transformer(
    (OneHotEncoder(categories=[WORDS]), ["colour"]),
    (text.HashingVectorizer(n_features=8), "note"),
    remainder="passthrough",
)
ACCEPTED = [
    (preprocessing.Binarizer(threshold=0.5), X),
    (FunctionTransformer(np.log1p), X),
    (Normalizer(), X),
    (preprocessing.PolynomialFeatures(), X),
    (FeatureHasher(8, input_type="string"), [note.split() for note in TEXTS]),
    (text.HashingVectorizer(n_features=8), TEXTS),
    (kernels.AdditiveChi2Sampler(), X),
    (kernels.PolynomialCountSketch(n_components=8, random_state=0), X),
    (kernels.SkewedChi2Sampler(n_components=8, random_state=0), X),
    (kernels.RBFSampler(n_components=8, random_state=0), X),
    (OneHotEncoder(categories=[sorted(WORDS)]), COLOURS),
    (preprocessing.OrdinalEncoder(categories=[WORDS]), COLOURS),
    (preprocessing.SplineTransformer(knots=np.tile([[0], [0.5], [1]], 3)), X),
    (SimpleImputer(strategy="constant", keep_empty_features=True), GAPS),
    (text.CountVectorizer(vocabulary=WORDS), TEXTS),
    (text.TfidfVectorizer(vocabulary=WORDS, use_idf=False), TEXTS),
    (text.TfidfTransformer(use_idf=False), X),
    (random_projection.GaussianRandomProjection(2, random_state=0), X),
    (random_projection.SparseRandomProjection(2, random_state=0), X),
    (make_union(Normalizer(), make_pipeline("passthrough", preprocessing.PolynomialFeatures())), X),
    (COLUMNS, FRAME),
    ("passthrough", X),
]


def test_every_accepted_type_is_tried():
    assert set(LEARNS_NOTHING) <= {type(step) for step, _ in ACCEPTED}


@pytest.mark.parametrize(("step", "records"), ACCEPTED, ids=[type(step).__name__ for step, _ in ACCEPTED])
def test_forgetting_equals_fitting_the_pipeline_again(step, records):
    pipeline = clone(make_pipeline(step, Ridge(solver="lsqr", tol=1e-14))).fit(records, Y)
    before = pipeline.predict(records)
    adopted = adopt(pipeline, records, Y).forget(records[:50], Y[:50])
    retrained = clone(pipeline).fit(records[50:], Y[50:])
    np.testing.assert_allclose(adopted.predict(records), retrained.predict(records), atol=1e-7)
    np.testing.assert_array_equal(pipeline.predict(records), before)


def test_a_nested_classifier_forgets_and_retires_and_the_original_is_untouched():
    pipeline = make_pipeline(clone(COLUMNS), make_pipeline(Normalizer(), LogisticRegression(tol=1e-9)))
    digest, before = joblib.hash(pipeline.fit(FRAME, Y)), pipeline.predict_proba(FRAME)
    adopted = adopt(pipeline, FRAME, Y).forget(FRAME[:1], Y[:1])
    retrained = clone(pipeline).fit(FRAME[1:], Y[1:]).predict_proba(FRAME)
    assert np.linalg.norm(adopted.predict_proba(FRAME) - retrained) < 0.02 * np.linalg.norm(
        before - retrained
    )
    assert adopted.guarantee_ == "approximate" and adopted.drift_ < 0.1 and adopted[0] is not pipeline[0]
    with pytest.raises(InputError, match="cannot transform"):
        adopted.forget(FRAME[1:2].assign(colour="pink"), Y[1:2])
    assert not adopted.retired_ and adopted.forget(FRAME[1:190], Y[1:190]).retired_
    with pytest.raises(ExpungeError, match="retired"):
        adopted.predict(FRAME)
    assert joblib.hash(pipeline) == digest


def test_a_step_that_works_in_place_leaves_the_records_alone():
    records = X.copy()
    adopt(make_pipeline(Normalizer(copy=False), Ridge()).fit(X.copy(), Y), records, Y).forget(
        records[:9], Y[:9]
    )
    np.testing.assert_array_equal(records, X)


class Subclass(Normalizer):
    """Nobody knows what a subclass learns."""


@pytest.mark.parametrize(
    ("step", "records", "cause"),
    [
        (StandardScaler(), X, "'standardscaler'"),
        (Subclass(), X, "Subclass"),
        (OneHotEncoder(), COLOURS, "OneHotEncoder"),
        (OneHotEncoder(categories=[WORDS], max_categories=2), COLOURS, "OneHotEncoder"),
        (preprocessing.SplineTransformer(), X, "SplineTransformer"),
        (SimpleImputer(), GAPS, "SimpleImputer"),
        (SimpleImputer(strategy="constant", add_indicator=True, keep_empty_features=True), GAPS, "Imputer"),
        (text.CountVectorizer(), TEXTS, "CountVectorizer"),
        (text.TfidfVectorizer(vocabulary=WORDS), TEXTS, "TfidfVectorizer"),
        (kernels.RBFSampler(gamma="scale", n_components=4), X, "RBFSampler"),
        (make_union(Normalizer(), make_pipeline(StandardScaler())), X, "StandardScaler"),
        (make_column_transformer(("drop", [0]), remainder=StandardScaler()), X, "'remainder'"),
        (make_column_transformer(("passthrough", lambda X: X.std(axis=0) > 0.1)), X, "chosen by a function"),
        (FunctionTransformer(lambda X: X - X.mean(axis=0)), X, "other records"),
        (FunctionTransformer(lambda X: np.minimum(X, np.quantile(X, 0.99))), X, "other records"),
    ],
)
def test_a_step_that_learns_is_refused_and_pointed_to_retraining(step, records, cause):
    with pytest.raises(InputError, match=f"{cause}.*train it again"):
        adopt(make_pipeline(step, Ridge()).fit(records, Y), records, Y)


def test_the_last_step_is_held_to_the_same_checks():
    with pytest.raises(InputError, match="fitted model"):
        adopt(make_pipeline(clone(COLUMNS), Ridge()), FRAME, Y)
    with pytest.raises(InputError, match="sample weights"):
        adopt(make_pipeline(Normalizer(), Ridge()).fit(X, Y, ridge__sample_weight=1 + Y), X, Y)


def test_the_guides_examples_run():
    page = (Path(__file__).parents[3] / "docs/guides/existing-models.md").read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page.partition("## torch")[0], flags=re.DOTALL):
        exec(code, names)
    assert not names["model"].retired_ and names["pipeline"].score(names["X"], names["y"]) > 0.9
