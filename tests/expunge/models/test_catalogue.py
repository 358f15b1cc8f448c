import subprocess
import sys

import pytest

from expunge.errors import InputError
from expunge.models.catalogue import KINDS, kind_class, kind_named


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_has_the_name_it_is_listed_under(name):
    assert kind_class(name).name == name


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("forest", {}, "choose from exact"),
        ("exact", {"grid": 0.5}, "no setting 'grid'"),
        ("exact", {"l2": float("nan")}, "λ"),
        ("naive-bayes", {"l2": 2.0}, "it has alpha, scale"),
        ("naive-bayes", {"alpha": 0.0}, "alpha"),
        ("k-means", {"clusters": 2.5}, "whole number"),
        ("svm", {"smoothing": -1.0}, "smoothing"),
        ("logistic", {"drift_budget": 0.0}, "drift_budget"),
    ],
)
def test_bad_settings_are_named(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        kind_named(name, settings)


def test_a_service_loads_these_kinds_without_heavy_libraries():
    program = (
        "import sys; from expunge.models.catalogue import KINDS, kind_class;"
        "[kind_class(name) for name in KINDS if '.models.' in KINDS[name]];"
        "print({'sklearn', 'torch', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
