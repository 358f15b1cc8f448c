"""How closely the exact and logistic models forget, on Adult."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

from expunge import influence
from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.models import ExactClassifier, LogisticClassifier
from expunge.models.capabilities import changed
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Kind, Rows, State
from expunge.models.summation.exact import Exact
from expunge.models.training import add_up, train
from expunge.privacy.bounds import Indices
from expunge_sim.bench.accuracy.datasets import adult
from expunge_sim.bench.accuracy.figures import Figure, Sources

ERASURES = 1_000
SITES = 3


def exact_figures(sources: Sources) -> Iterator[Figure]:
    """Erase one by one in two orders, and compare with training without those people."""
    split, rng = adult(sources.data), np.random.default_rng(0)
    X, _ = split.floats()
    erased = rng.choice(len(split.y), ERASURES, replace=False)
    rebuilt = ExactClassifier().fit(np.delete(X, erased, axis=0), np.delete(split.y, erased))
    models = [ExactClassifier().fit(X, split.y) for _ in range(2)]
    federated = _differing(_federated(Exact(), models[0].rows(X, split.y)), models[0].state_)
    for model in models:
        for i in rng.permutation(erased):
            model.forget(X[[i]], split.y[[i]])
    yield Figure("sums that differ between federated and pooled training", federated, most=0)
    differing = sum(_differing(model.state_, rebuilt.state_) for model in models)
    yield Figure("sums that differ from a rebuild after 1,000 erasures", differing, most=0)
    error = max(float(np.abs(model.model_.weights - rebuilt.model_.weights).max()) for model in models)
    yield Figure("largest error in a weight after 1,000 erasures", error, most=1e-9)


def influence_figures(sources: Sources) -> Iterator[Figure]:
    """Q1 and Q2 against scikit-learn retraining without one random record at a time."""
    split, records = adult(sources.data), 9 if sources.quick else 100
    X, X_test = split.floats()
    model = LogisticClassifier().fit(X, split.y)
    rows, tests, theta = model.rows(X, split.y), model.rows(X_test, split.y_test), _theta(model)
    chosen = np.random.default_rng(0).choice(len(split.y), records, replace=False)
    actual = np.stack([_retrain(rows, theta, chosen[[i]]) - theta for i in range(records)])
    signs = np.where(tests.labels == model.model_.classes[1], -1, 1)[:, None]
    losses = np.logaddexp(0, signs * (tests.features @ np.vstack([theta, theta + actual]).T))
    predicted = influence.q2(model, X[chosen], split.y[chosen], X_test, split.y_test)
    correlation = np.corrcoef(predicted.ravel(), (losses[:, 1:] - losses[:, :1]).ravel())[0, 1]
    federated = float(np.abs(_federated(Logistic(), rows).arrays["theta"][:, 0] - theta).max())

    def median_error(corrected: bool) -> float:
        step = influence.corrected_q1 if corrected else influence.q1
        updates = np.vstack([step(model, X[[i]], split.y[[i]]) for i in chosen])
        return float(np.median(np.linalg.norm(updates - actual, axis=1) / np.linalg.norm(actual, axis=1)))

    yield Figure("federated less pooled weights", federated, most=1e-9)
    yield Figure("median error of the paper's Q1", median_error(False), most=0.01)
    yield Figure("median error of the corrected Q1", median_error(True), most=0.01)
    yield Figure("Pearson of Q2 with the change in loss", float(correlation), least=0.999)


def drift_figures(sources: Sources) -> Iterator[Figure]:
    """Random erasures, then highest-loss ones under many draws of the anchor's noise."""
    split, kind, anchors = adult(sources.data), Logistic(), 10 if sources.quick else 200
    X, X_test = split.floats()
    model = LogisticClassifier().fit(X, split.y)
    rows, sealed, theta = model.rows(X, split.y), model.state_, _theta(model)
    losses = kind.loss(rows.features @ kind.weights(sealed), rows.targets(sealed.classes))
    worst, randomly = np.argsort(-losses), np.random.default_rng(0).permutation(len(losses))[:ERASURES]

    def left(erased: Indices, served: Floats) -> tuple[float, float]:
        """The share of the erased records' effect that remains, in the weights and in the test scores."""
        retrained = _retrain(rows, theta, erased)
        gaps = np.column_stack([served - retrained, theta - retrained])
        weights = np.linalg.norm(gaps, axis=0)
        scores = np.linalg.norm(X_test @ gaps[:-1] + gaps[-1], axis=0)
        return float(weights[0] / weights[1]), float(scores[0] / scores[1])

    served, last = _erase_until_spent(kind, sealed, rows, randomly)
    random_left = left(randomly[: len(served)], served[-1])[0]
    start = {"theta": sealed.arrays["theta"]}
    total = kind.summarise(rows, sealed.classes, start)
    paths = []
    for _ in range(anchors):
        if not isinstance(fresh := kind.advance(sealed.classes, start, total), State):
            raise ExpungeError(Reason.NOT_CONVERGED, "the sealed weights are not the optimum")
        paths.append(_erase_until_spent(kind, fresh, rows, worst)[0])
    longest = max(paths, key=len)
    shares = [left(worst[:n], longest[n - 1]) for n in range(len(longest), 0, -15)]
    in_weights, in_scores = np.max(shares, axis=0).tolist()
    yield Figure("random erasures before retirement, of 1,000", len(served), least=ERASURES)
    yield Figure("drift after them", kind.drift(last), most=kind.drift_budget)
    yield Figure("share of their effect left in the weights", random_left)
    yield Figure("highest-loss erasures before retirement, fewest", min(map(len, paths)))
    yield Figure("highest-loss erasures before retirement, most", len(longest))
    yield Figure("largest share left in the weights until then", in_weights, most=0.15)
    yield Figure("largest share left in the test scores until then", in_scores)


def _federated(kind: Kind, rows: Rows) -> State:
    """Training on sites that are as skewed by label as can be."""
    classes = kind.classes_of(rows.labels.tolist())
    sites = [Rows(rows.features[s], rows.labels[s]) for s in np.array_split(rows.labels.argsort(), SITES)]
    width = rows.features.shape[1]
    return train(
        kind, width, classes, {}, lambda sent: add_up(kind.summarise(s, classes, sent) for s in sites)
    )


def _differing(one: State, other: State) -> int:
    """The number of sums whose bits differ."""
    return sum(
        int((a.view(np.int64) != other.arrays[name].view(np.int64)).sum()) for name, a in one.arrays.items()
    )


def _theta(model: LogisticClassifier) -> Floats:
    return np.append(model.coef_, model.intercept_)


def _retrain(rows: Rows, start: Floats, erased: Indices) -> Floats:
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12, warm_start=True)
    peer.coef_ = start[None].copy()
    peer.fit(np.delete(rows.features, erased, axis=0), np.delete(rows.labels, erased))
    return np.asarray(peer.coef_[0])


def _erase_until_spent(kind: Kind, state: State, rows: Rows, order: Indices) -> tuple[list[Floats], State]:
    """The weights after each erasure that the model survives, and the last such state."""
    served = []
    for i in order:
        after = changed(kind, state, Rows(rows.features[[i]], rows.labels[[i]]))
        if kind.must_retire(after):
            break
        state = after
        served.append(state.arrays["theta"][:, 0])
    return served, state
