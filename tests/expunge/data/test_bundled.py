"""The tables that are read from scikit-learn's files are those that its own loaders give."""

import pytest
from sklearn import datasets

from expunge.data.bundled import bundled_table


@pytest.mark.parametrize("name", ["breast-cancer", "digits", "iris", "wine"])
def test_a_table_is_what_scikit_learn_loads(name):
    table, bunch = bundled_table(name), getattr(datasets, f"load_{name.replace('-', '_')}")()
    assert list(table.columns) == list(bunch.feature_names)
    assert [
        [float(record[column]) for column in table.columns] for record in table.records
    ] == bunch.data.tolist()
    assert list(table.labels) == [str(bunch.target_names[index]) for index in bunch.target]
