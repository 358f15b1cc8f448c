"""Drafted schemas on real data, judged by the accuracy of the exact model."""

import numpy as np
import pytest
from sklearn.naive_bayes import MultinomialNB

import real_data
from expunge.arrays import GRID
from expunge.data.bundled import BUNDLED, bundled_table
from expunge.data.tables import ReadOptions, match_labels, read_table
from expunge.errors import InputError
from expunge.features.layout import design
from expunge.models.kind import Rows
from expunge.models.summation.exact import Exact

pytestmark = pytest.mark.usefixtures("seeded")


def accuracy(encoded, labels, test_encoded, test_labels):
    kind, classes = Exact(), sorted(set(labels))
    state = kind.advance(classes, {}, kind.summarise(Rows(design(encoded), np.array(labels)), classes, {}))
    return (
        np.array(classes)[(design(test_encoded) @ kind.weights(state)).argmax(axis=1)] == test_labels
    ).mean()


def split(table, fold=0):
    encoded, labels = table.encode(table.draft().schema), np.array(table.labels)
    held = np.arange(len(labels)) % 5 == fold
    return encoded[~held], labels[~held], encoded[held], labels[held]


def test_adult():
    train = read_table(real_data.require("data/adult.csv"), label="outcome")
    test = match_labels(read_table(real_data.require("data/adult-test.csv"), label="outcome"), train.labels)
    schema = train.draft().schema
    assert (len(train.records), len(test.records)) == (32_561, 16_281)
    assert "holand" not in schema.model_dump_json().lower()
    assert accuracy(train.encode(schema), train.labels, test.encode(schema), test.labels) >= 0.853


@pytest.mark.parametrize(("name", "least"), [("breast-cancer", 0.955), ("iris", 0.95), ("wine", 0.955)])
def test_bundled_accuracy(name, least):
    table = bundled_table(name)
    assert np.mean([accuracy(*split(table, fold)) for fold in range(5)]) >= least


def test_bundled_tables():
    assert [len(bundled_table(name).records) for name in BUNDLED] == [569, 442, 1797, 1797, 150, 178]
    assert bundled_table("diabetes").labels[:2] == ["151", "75"]
    with pytest.raises(InputError, match="choose breast-cancer"):
        bundled_table("cancer")


def test_sms():
    path = real_data.require("data/sms-spam.tsv")
    for label in ("label", "ham"):
        with pytest.raises(InputError, match="option columns"):
            read_table(path, label=label)
    table = read_table(path, label="label", options=ReadOptions(columns=("label", "text")))
    assert len(table.records) == 5574
    encoded, labels, test_encoded, test_labels = split(table)
    assert MultinomialNB().fit(encoded * GRID, labels).score(test_encoded * GRID, test_labels) >= 0.97
    assert accuracy(encoded, labels, test_encoded, test_labels) >= 0.97


def test_faces():
    table = read_table(real_data.require("data/faces"), label="person")
    assert table.subjects == table.labels == [f"s{1 + i // 10}" for i in range(400)]
    assert table.draft().schema.layout.width == 56 * 46
    assert accuracy(*split(table)) >= 0.9


def test_fashion_mnist_from_a_sixth_of_the_data():
    path = real_data.require(real_data.FASHION_MNIST / "t10k-images-idx3-ubyte.gz")
    table = read_table(path, label="label")
    encoded = table.encode(table.draft(filters=100).schema)
    assert encoded.shape == (10_000, 1600)
    assert accuracy(encoded[:8000], table.labels[:8000], encoded[8000:], table.labels[8000:]) >= 0.87
