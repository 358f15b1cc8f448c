"""The kinds of model by name: those built in, those that packages add by entry points, and import paths.

A kind's module is imported only when the kind is used, so a broken package harms no other kind.
"""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any

from expunge.errors import InputError
from expunge.models import capabilities, imports, releases
from expunge.models.imported import Imported, parse_option
from expunge.models.imports import KindUnavailable
from expunge.models.kind import Guarantee, Kind
from expunge.models.settings import PYTHON_ONLY

ENTRY_POINTS = "expunge.kinds"
KINDS = {
    "exact": "expunge.models.summation.exact:Exact",
    "logistic": "expunge.models.convex.logistic:Logistic",
    "newton-logistic": "expunge.models.summation.newton:NewtonStep",
    "naive-bayes": "expunge.models.summation.bayes:Multinomial",
    "categorical-bayes": "expunge.models.summation.bayes:Categorical",
    "gaussian-bayes": "expunge.models.summation.bayes:GaussianBayes",
    "ridge": "expunge.models.summation.least_squares:Ridge",
    "ls-svm": "expunge.models.summation.least_squares:LeastSquaresSvm",
    "svm": "expunge.models.convex.hinge:Hinge",
    "k-means": "expunge.models.summation.clusters:KMeans",
    "network": "expunge.networks.kind:Network",
    "private-logistic": "expunge.privacy.central.objective:PrivateLogistic",
    "private-moments": "expunge.privacy.moments:PrivateMoments",
    "private-sgd": "expunge.privacy.central.sgd:PrivateSGD",
    "private-backbone": "expunge.privacy.central.backbone:PrivateBackbone",
    "private-newton-logistic": "expunge.privacy.central.starts:PrivateNewton",
    "private-k-means": "expunge.privacy.central.starts:PrivateKMeans",
    "pate": "expunge.privacy.central.pate:Pate",
    "local-tree": "expunge.privacy.local.kind:LocalTree",
}
# Each takes what an import path names, and returns the subclass of `Imported` that trains it, or None.
ADAPTERS = (
    "expunge.flower.kind:kind_for",
    "expunge.models.estimators.imported:kind_for",
)


def kind_class(name: str) -> type[Kind]:
    """The class of the kind with this name. Raises `KindUnavailable`."""
    if imports.is_import_path(name):
        return _imported(name)
    added = _added().select(name=name)
    owners = ["Expunge itself"] * (name in KINDS) + sorted(e.dist.name for e in added if e.dist)
    if not owners:
        known = ", ".join(KINDS | dict.fromkeys(sorted(_added().names)))
        raise KindUnavailable(
            f"there is no model kind {name[:80]!r}; choose from {known}, or install its package, or give "
            "an import path such as sklearn.ensemble:RandomForestClassifier"
        )
    if len(owners) > 1:
        raise KindUnavailable(
            f"the model kind {name!r} is defined by {' and by '.join(owners)}; uninstall one"
        )
    try:
        found: type[Kind] = resolve_name(KINDS[name]) if name in KINDS else added[name].load()
        check_declarations(found, name)
    except Exception as error:
        raise KindUnavailable(f"the model kind {name!r} of {owners[0]} cannot be loaded: {error}") from error
    return found


def kind_named(name: str, settings: Mapping[str, Any], classes: Iterable[str] = ()) -> Kind:
    """The kind with these settings, which may be text, and public list of classes. Raises `InputError`."""
    kind = kind_class(name)
    unknown = sorted(set(settings) - set(known := setting_names(kind)))
    if issubclass(kind, Imported):
        options = tuple((key, parse_option(key, settings[key])) for key in unknown)
        own = {key: value for key, value in settings.items() if key in known}
        return kind(declared=tuple(classes), options=options, **own)
    if unknown:
        raise InputError(f"a {name} model has no setting {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    return kind(declared=tuple(classes), **settings)


def setting_names(kind: type[Kind]) -> list[str]:
    """The settings that a scenario, an option or a message may choose."""
    return [field.name for field in fields(kind) if field.init and field.metadata != PYTHON_ONLY]


def check_declarations(kind: type[Kind], name: str) -> None:
    """Raises `TypeError` if the services could not use this class, or would claim too much for it."""
    if not (isinstance(kind, type) and issubclass(kind, Kind)) or isabstract(kind):
        raise TypeError("it must be a subclass of Kind that defines every abstract method")
    if kind.name != name:
        raise TypeError(f"its name is {kind.name!r}, and must be that of its entry point")
    if any(each.default is each.default_factory is MISSING for each in fields(kind)):
        raise TypeError("each of its settings must have a default")
    if hasattr(kind, "spent"):
        raise TypeError("its method `spent` must be called `must_retire`")
    for capability, needed in (
        (capabilities.Forgets, not issubclass(kind, capabilities.Retrains)),
        (capabilities.Retrains, kind.guarantee == Guarantee.RETRAINED),
        (capabilities.Drifts, kind.guarantee == Guarantee.APPROXIMATE),
        (capabilities.LearnsWithNoise, kind.guarantee == Guarantee.PRIVATE or hasattr(kind, "learnt")),
        (capabilities.Q2Auditable, "q2" in kind.audits),
        (capabilities.SpendsPrivacy, hasattr(kind, "privacy")),
        (capabilities.TakenOnTrust, hasattr(kind, "attested")),
        (capabilities.TakesGiven, hasattr(kind, "adoptable") or hasattr(kind, "given_for")),
        (releases.Noisy, hasattr(kind, "draw_count")),
        (releases.AddsNoise, "q2" in kind.audits and issubclass(kind, releases.Noisy)),
    ):
        if needed and not issubclass(kind, capability):
            raise TypeError(f"it must inherit {capability.__module__}.{capability.__name__}")
    if issubclass(kind, releases.ScalesToLabels) and not kind.drafted <= set(setting_names(kind)):
        raise TypeError("its `drafted` must name only settings")
    for capability in (capabilities.Drifts, capabilities.LearnsWithNoise, capabilities.Retrains):
        if issubclass(kind, capability) and kind.guarantee is not capability.guarantee:
            raise TypeError(
                f"it inherits {capability.__name__}, so its guarantee must be {capability.guarantee}"
            )


@cache
def _imported(path: str) -> type[Kind]:
    target: Any = imports.load(path)
    for adapter in ADAPTERS:
        if base := resolve_name(adapter)(path, target):
            return type(path, (base,), {"name": path, "target": staticmethod(target)})
    raise KindUnavailable(
        f"{path} is no model that Expunge can train: give a scikit-learn classifier or regressor, a "
        "pipeline that ends in one, a subclass of torch.nn.Module, a function without arguments that returns "
        "any of those, or a Flower ClientApp"
    )


@cache
def _added() -> EntryPoints:
    return entry_points(group=ENTRY_POINTS)
