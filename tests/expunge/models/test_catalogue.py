"""Finding a kind by name, among the built-in ones and other packages', and checking its settings."""

import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import EntryPoints
from typing import Literal

import numpy as np
import pytest

from expunge.errors import ExpungeError, InputError
from expunge.models import ExactClassifier, OneStepKMeans, catalogue
from expunge.models.catalogue import KINDS, kind_class, kind_named
from expunge.models.summation.exact import Exact
from expunge.protocol import wire
from expunge.v1.statements_pb2 import ModelSpec
from expunge_operator.plan import ModelPlan
from simulations import trained, verdicts


@dataclass(frozen=True, kw_only=True)
class Typed(Exact):
    name = "typed"

    count: int = 1
    flag: bool = False
    word: str = ""
    choice: Literal["left", "right"] = "left"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the metadata of a package with these entry points."""

    def install(package, *entries):
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[expunge.kinds]", *entries]))
        monkeypatch.syspath_prepend(tmp_path)
        catalogue._added.cache_clear()

    monkeypatch.setitem(sys.modules, "plugin", sys.modules[__name__])
    yield install
    catalogue._added.cache_clear()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("forest", {}, "choose from exact, .*, typed, or install"),
        ("exact", {"grid": 0.5}, "no setting 'grid'"),
        ("exact", {"declared": "ab"}, "no setting 'declared'"),
        ("exact", {"l2": float("nan")}, r"λ \(l2\) must be a finite number, not nan"),
        ("exact", {"l2": "much"}, r"λ \(l2\) must be a valid number, not 'much'"),
        ("naive-bayes", {"l2": 2.0}, "it has decision_threshold, balanced, noise, alpha, scale"),
        ("naive-bayes", {"alpha": 0.0}, "alpha must be greater than 0, not 0.0"),
        ("k-means", {"clusters": 2.5}, "clusters must be a whole number, not 2.5"),
        ("svm", {"smoothing": -1.0}, "smoothing"),
        ("logistic", {"drift_budget": float("nan")}, "drift_budget"),
        ("typed", {"flag": "perhaps"}, "flag must be a valid boolean, not 'perhaps'"),
        ("typed", {"word": 3}, "word must be a valid string, not 3"),
        ("typed", {"choice": "up"}, "choice must be 'left' or 'right', not 'up'"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause(install, name, settings, cause):
    install("one", "typed = plugin:Typed")
    with pytest.raises(InputError, match=cause):
        kind_named(name, settings)


@pytest.mark.parametrize("steps", [300, 300.0, "300", "300.0", "3e2", np.int64(300), np.float32(300)])
def test_a_whole_number_is_an_int_however_it_is_written(steps):
    assert repr(kind_named("private-sgd", {"steps": steps}).steps) == "300"


def test_estimators_go_through_the_same_check():
    X, y = np.eye(4), [0, 1, 0, 1]
    assert len(OneStepKMeans(np.int64(2)).fit(X).cluster_centers_) == 2
    with pytest.raises(InputError, match=r"grid must be 1, 1/2, .*, not 0\.3"):
        ExactClassifier(grid=0.3).fit(X, y)


def test_settings_keep_their_types_from_text_through_a_plan_and_a_spec(install):
    install("one", "typed = plugin:Typed")
    text = {"l2": "2", "count": "7", "flag": "yes", "word": "12", "choice": "right"}
    plan = ModelPlan(name="m", kind="typed", settings=text)
    spec = ModelSpec(kind="typed", **wire.pack_settings(plan.settings))
    assert spec.settings == {"l2": 2, "count": 7}
    assert spec.text_settings == {"flag": "true", "word": "12", "choice": "right"}
    assert repr(wire.unpack_kind(spec)) == repr(Typed(l2=2, count=7, flag=True, word="12", choice="right"))


@pytest.mark.parametrize("settings", [{"seed": 2**53 + 1}, {"drift_budget": "inf"}])
def test_a_plan_refuses_a_number_that_a_spec_cannot_carry(settings):
    with pytest.raises(InputError, match="a finite number that a double holds"):
        ModelPlan.parse(
            {"name": "m", "kind": "k-means" if "seed" in settings else "svm", "settings": settings}, ""
        )


@pytest.mark.parametrize(("numbers", "texts"), [({}, {"l2": "2"}), ({"flag": 1}, {"flag": "false"})])
def test_a_spec_gives_a_setting_once_and_a_number_as_a_number(install, numbers, texts):
    install("one", "typed = plugin:Typed")
    with pytest.raises(InputError, match="must be given once"):
        wire.requested_kind(ModelSpec(kind="typed", settings=numbers, text_settings=texts))


def test_a_name_that_is_taken_is_an_error(install):
    install("one", "ridge = plugin:Typed", "typed = plugin:Typed")
    install("two", "typed = plugin:Typed")
    with pytest.raises(InputError, match="'ridge' is defined by Expunge itself and by one"):
        kind_class("ridge")
    with pytest.raises(InputError, match="'typed' is defined by one and by two"):
        kind_class("typed")
    assert kind_class("exact") is Exact


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent:Kind", "No module named 'absent'"),
        ("plugin:np", "subclass of Kind"),
        ("expunge.models.summation:Summed", "every abstract method"),
        ("plugin:Typed", "its name is 'typed'"),
    ],
)
def test_a_broken_package_fails_only_when_it_is_used(install, target, cause):
    install("one", f"odd = {target}")
    assert kind_class("exact") is Exact
    with pytest.raises(InputError, match=f"'odd' of one cannot be loaded: .*{cause}"):
        kind_class("odd")


@pytest.mark.parametrize("spec", [ModelSpec(kind="absent"), ModelSpec(kind="typed", settings={"newer": 1})])
def test_a_party_without_the_right_package_waits_for_it(install, spec):
    install("one", "typed = plugin:Typed")
    with pytest.raises(ExpungeError, match="package") as refusal:
        wire.unpack_kind(spec)
    assert refusal.value.transient
    with pytest.raises(InputError):
        wire.requested_kind(spec)


def test_a_service_loads_every_kind_without_heavy_libraries():
    program = (
        f"import sys; from expunge.models.catalogue import kind_named; names = {list(KINDS)};"
        "[kind_named(name, {}).curvature_size(785, 10) for name in names];"
        "print({'sklearn', 'torch', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_kind_with_a_method_that_nothing_calls_any_more_is_refused():
    with pytest.raises(TypeError, match="must_retire"):
        catalogue.check_declarations(type("Old", (Exact,), {"spent": lambda self, state: True}), "exact")


def test_a_package_that_goes_holds_up_no_other_purpose(install, tmp_path, monkeypatch):
    install("one", "typed = plugin:Typed")
    models = [{"name": "own", "purpose": "x"}, {"name": "added", "kind": "typed", "purpose": "y"}]
    with trained(tmp_path / "run", purposes=[{"name": "x"}, {"name": "y"}], models=models) as client:
        assert verdicts(client.erase(client.population.members[0], purposes=["x"])) == {"own": "verified"}
        monkeypatch.setattr(catalogue, "entry_points", lambda group: EntryPoints())
        catalogue._added.cache_clear()
        assert verdicts(client.erase(client.population.members[1], purposes=["x"])) == {"own": "verified"}
        assert [model.guarantee for model in client.register().models] == ["exact", ""]
