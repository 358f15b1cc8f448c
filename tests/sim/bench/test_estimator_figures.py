"""The benchmark of imported estimators."""

from expunge.data.bundled import bundled_table
from expunge_sim.bench.accuracy.estimators import SEEDINGS, TREE, accuracy, exposure


def test_a_fresh_sample_hides_whom_two_fits_of_a_tree_would_name():
    table = bundled_table("breast-cancer").taken(range(0, 560, 2))
    figures = exposure(TREE, table, 6, SEEDINGS)
    found = {figure.name.split(", ", 1)[1]: figure.value for figure in figures}
    bare, default = (
        found[f"{way}, unusual subjects: picked out"] for way in ("fresh seed", "fresh seed and sample")
    )
    assert bare > default


def test_an_estimator_is_about_as_accurate_as_in_plain_scikit_learn():
    served, _, plain = accuracy(TREE, bundled_table("breast-cancer"))
    assert abs(served.value - plain.value) < 0.05 and plain.value > 0.85
