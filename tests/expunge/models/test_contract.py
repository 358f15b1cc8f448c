"""Every built-in kind keeps the contract, and each of its rules catches a kind that breaks it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from expunge.features.layout import design
from expunge.models.capabilities import LearnsFromReports, Q2Auditable, Regresses, given_for
from expunge.models.catalogue import KINDS, kind_named
from expunge.models.contract import LAYOUT, ContractError, check_kind
from expunge.models.convex import Convex
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Guarantee, Kind, Rows, State, squared_loss
from expunge.models.releases import NeverChanges, Noisy
from expunge.models.summation import Summed
from expunge.models.summation.bayes import Multinomial
from expunge.models.summation.clusters import KMeans
from expunge.models.summation.exact import Exact
from expunge.models.summation.least_squares import Ridge
from expunge.privacy.kind import Learnt
from expunge.privacy.moments import PrivateMoments
from expunge.privacy.reports import randomise

DESCENT = {"steps": 2, "rate": 1}
SETTINGS = {
    "exact": {"l2": 0.3},
    "logistic": {"drift_budget": 10},
    "svm": {"drift_budget": 10},
    "network": {"drift_budget": 10, "l2": 3, "hidden": 2, "rounds": 80},
    "private-sgd": DESCENT,
    "private-backbone": DESCENT,
    "private-newton-logistic": DESCENT | {"epsilon": 100},
    "pate": {"teachers": 5, "queries": 50, "threshold": 0},
}


@pytest.mark.parametrize("name", [name for name in KINDS if name != "local-tree"])
def test_a_built_in_kind_keeps_it(name):
    check_kind(kind_named(name, SETTINGS.get(name, {})))


def test_a_kind_that_learns_from_reports_keeps_it():
    kind, rng = kind_named("local-tree", {}), np.random.default_rng(0)
    records = LAYOUT.synthesise(120, rng), rng.choice(list("abc"), 120)
    reports, labels = randomise(LAYOUT, *records, list("abc"), kind.epsilon, subjects=range(120))
    check_kind(kind, Rows(design(reports), labels), given_for(kind, LAYOUT) | {"labels": np.array(3.0)})


class Means(Kind):
    """It names no capability, and has the two that its methods give it."""

    name, guarantee = "means", Guarantee.EXACT

    def summarise(self, rows, classes, broadcast):
        targets = rows.targets(classes)
        return {"sums": rows.features.T @ targets, "counts": targets.sum(axis=0)}

    def advance(self, classes, broadcast, total):
        kept = total["counts"] > 0
        return State(tuple(np.array(classes)[kept].tolist()), {k: a[..., kept] for k, a in total.items()})

    def weights(self, state):
        return state.arrays["sums"] / state.arrays["counts"]

    def forget(self, state, rows):
        gone = self.summarise(rows, state.classes, {})
        return self.advance(state.classes, {}, {k: state.arrays[k] - a for k, a in gone.items()})


@dataclass(frozen=True, kw_only=True)
class ShrunkMeans(Summed):
    name = "shrunk-means"
    per_class = frozenset({"sums", "counts"})
    summarise = Means.summarise

    def weights(self, state):
        return state.arrays["sums"] / (state.arrays["counts"] + self.l2)


@dataclass(frozen=True, kw_only=True)
class Squared(Convex):
    name = "squared"

    def loss(self, scores, targets):
        return squared_loss(scores, targets)

    def slopes(self, scores, targets):
        return scores - targets

    def _curvature(self, features, scores, targets, columns):
        return np.kron(np.eye(columns), features.T @ features), np.asarray(float(scores.size))


@pytest.mark.parametrize("kind", [Means(), ShrunkMeans(l2=2), Squared(l2=2)], ids=lambda kind: kind.name)
def test_a_subclass_that_names_no_capability_keeps_it(kind):
    check_kind(kind)


def broken(base, settings=None, **changes):
    """A kind in which each changed method is given the right answer, and then the method's arguments."""

    def spoilt(name, change):
        def method(self, *arguments, **options):
            return change(getattr(base, name)(self, *arguments, **options), *arguments)

        return method if callable(change) else change

    return type("Broken", (base,), {name: spoilt(name, c) for name, c in changes.items()})(**settings or {})


def changing(name, change):
    return lambda state, *_: replace(state, arrays=state.arrays | {name: change(state.arrays[name])})


def in_place(after, before, rows):
    before.arrays.update(after.arrays)
    return after


def by_last_bits(term, state, draws):
    return term * (1 + state.arrays["hessian"].view(np.int64).sum() % 101)


NOISY = {"draw_count": lambda *_: 1, "release": lambda *_: None}
LOOSE = {"drift_budget": 10}
BROKEN = [
    ("inherit .*Drifts", broken(Exact, guarantee=Guarantee.APPROXIMATE)),
    ("guarantee must be approximate", broken(Logistic, guarantee=Guarantee.EXACT)),
    ("inherit .*Q2Auditable", broken(Multinomial, audits=("q1", "q2"))),
    ("inherit .*TakesGiven", broken(Means, adoptable=("sums",))),
    ("inherit .*LearnsWithNoise", broken(Means, learnt=("sums",))),
    ("finite float64", broken(Means, advance=changing("counts", lambda a: a.astype(int)))),
    ("several sites", broken(Means, summarise=lambda sums, *_: sums | {"sums": sums["sums"] + 1})),
    ("a column a class", broken(Means, scores=lambda scores, *_: scores[:, :1])),
    ("its batch", broken(Means, scores=lambda scores, *_: scores - scores.mean())),
    ("an entry a row", broken(Means, loss=lambda losses, *_: losses.sum())),
    (
        "new noise",
        broken(PrivateMoments, perturb=lambda _, c, b, total: Learnt({"weights": total["moments"]})),
    ),
    ("only settings", broken(Multinomial, settings_for=lambda *_: {"size": 1})),
    ("no number", type("Broken", (Means, Regresses), {})()),
    ("no report", type("Broken", (Means, LearnsFromReports), {"privacy": (1.0, 0.0)})()),
    ("centres can be given", broken(KMeans, adoptable=())),
    ("as it was", broken(Means, forget=in_place)),
    ("must not retire", broken(Means, must_retire=lambda *_: True)),
    ("must be retired", broken(Means, must_retire=lambda *_: False)),
    ("forget must give", broken(Means, forget=changing("sums", lambda a: np.nextafter(a, 0)))),
    ("one at a time", broken(Means, forget=lambda after, old, rows: after if len(rows.labels) > 1 else old)),
    ("join must give", broken(Multinomial, join=lambda after, before, rows: before)),
    (
        "most of the way",
        broken(Logistic, LOOSE, forget=lambda after, old, _: old if after.classes else after),
    ),
    ("exact_arrays", broken(Logistic, LOOSE, exact_arrays=frozenset({"mass"}))),
    ("expect must give", broken(Exact, expect=lambda c, *_: replace(c, updates=c.updates * 0.999))),
    ("lift", broken(Exact, scores=lambda scores, *_: np.vstack([scores[:9], 2 * scores[9:]]))),
    ("hide the weights", broken(Exact, parameters=frozenset())),
    ("start as noise", broken(Logistic, LOOSE, drift=lambda *_: 0.0)),
    ("add drift", broken(Logistic, LOOSE, must_retire=lambda _, state: not state.classes)),
    ("loss_change must follow", broken(Logistic, LOOSE, solve=lambda pulls, *_: -pulls)),
    ("inherit .*Noisy", type("Broken", (Means,), NOISY)()),
    ("inherit .*AddsNoise", type("Broken", (Means, Q2Auditable, Noisy), NOISY)()),
    ("`drafted` must name", broken(Ridge, drafted=frozenset({"size"}))),
    ("only drafted", broken(Ridge, settings_from=lambda *_: {"l2": 1})),
    ("a draw_size", broken(Exact, draw_size=lambda *_: np.nan)),
    ("zero draws", broken(Multinomial, release=lambda weights, *_: weights + 1e-9)),
    ("must be finite", broken(Multinomial, release=lambda w, _, draws: w * np.nan if draws.any() else w)),
    ("draws must change", broken(Logistic, LOOSE, noise_term=lambda term, *_: 0 * term)),
    (
        "repeatable",
        broken(Logistic, LOOSE, noise_term=lambda term, *_: term * np.random.default_rng().random()),
    ),
    ("rounding in the state", broken(Logistic, LOOSE, noise_term=by_last_bits)),
    ("must add noise_term", broken(Logistic, LOOSE, release=lambda w, _, draws: w + draws.sum())),
    ("linear in the draws", broken(Logistic, LOOSE, noise_term=lambda term, *_: abs(term))),
    ("read the parameters", broken(Logistic, LOOSE, draw_count=lambda _, state: state.arrays["theta"].size)),
    ("never changes", type("Broken", (Means, NeverChanges), {})()),
]


@pytest.mark.parametrize(("rule", "kind"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_a_broken_kind_is_caught(rule, kind):
    with pytest.raises(ContractError, match=rule):
        check_kind(kind)
