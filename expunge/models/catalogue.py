"""The kinds of model that the services can train, by name. A kind's module loads when it is first used."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pkgutil import resolve_name

from expunge.errors import InputError
from expunge.models.kind import Kind

KINDS = {
    "exact": "expunge.models.summation.exact:Exact",
    "logistic": "expunge.models.convex.logistic:Logistic",
    "newton-logistic": "expunge.models.summation.newton:NewtonStep",
    "naive-bayes": "expunge.models.summation.bayes:Multinomial",
    "categorical-bayes": "expunge.models.summation.bayes:Categorical",
    "gaussian-bayes": "expunge.models.summation.bayes:Gaussian",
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


def kind_class(name: str) -> type[Kind]:
    if name not in KINDS:
        raise InputError(f"there is no model kind {name!r}; choose from {', '.join(KINDS)}")
    found: type[Kind] = resolve_name(KINDS[name])
    return found


def kind_named(name: str, settings: Mapping[str, float], classes: Iterable[str] = ()) -> Kind:
    """The kind with these settings and, if any are given, this public list of classes."""
    kind = kind_class(name)
    # Records reach the services already on the protocol's grid.
    known = [field.name for field in fields(kind) if field.init and field.name not in ("grid", "declared")]
    if unknown := sorted(set(settings) - set(known)):
        raise InputError(f"a {name} model has no setting {unknown[0]!r}; it has {', '.join(known)}")
    return kind(declared=tuple(classes), **settings)
