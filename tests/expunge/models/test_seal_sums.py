"""What sites add up for a seal, against independent fits."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from expunge.features.layout import design
from expunge.models.catalogue import KINDS, kind_class, kind_named
from expunge.models.contract import LAYOUT, ContractError, check_kind
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Rows
from expunge.models.rounds import Terms
from expunge.models.seal_sums import PROBES, SCORES, AnswersProbes, is_past_noise
from expunge.models.summation.exact import Exact
from expunge.models.training import add_up, fit, train

RNG = np.random.default_rng(0)
ROWS = Rows(design(LAYOUT.synthesise(90, RNG)), RNG.choice(["a", "b"], 90))
PROBED = design(LAYOUT.synthesise(PROBES, RNG))
CLASSES = ("a", "b")


def total_at(kind, broadcast):
    directions = kind.probe_directions(fit(kind, ROWS), PROBED)
    owns = (kind.summarise(ROWS.take(part), CLASSES, broadcast) for part in np.split(np.arange(90), [0, 20]))
    return add_up(kind.probe_sums(own, broadcast, directions, 3) for own in owns)


def test_every_kind_with_q2_can_be_sealed_by_its_sites():
    assert all(issubclass(kind, AnswersProbes) for kind in map(kind_class, KINDS) if "q2" in kind.audits)


def test_the_sites_terms_add_up_to_the_scores_of_least_squares():
    hessian = ROWS.features.T @ ROWS.features + np.eye(PROBED.shape[1])
    weights = np.linalg.solve(hessian, ROWS.features.T @ ROWS.targets(CLASSES))
    np.testing.assert_allclose(total_at(Exact(), {})[SCORES], PROBED @ weights, atol=1e-12)


def test_a_logistic_model_has_converged_only_at_the_optimum():
    oracle = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-14)
    theta, kind = oracle.fit(ROWS.features, ROWS.labels).coef_.T, Logistic()
    total = total_at(kind, {"theta": theta})
    np.testing.assert_allclose(total[SCORES], PROBED @ theta * [-0.5, 0.5], atol=1e-11)
    assert kind.converged_state(CLASSES, total).arrays["counts"].sum() == 90
    assert kind.converged_state(CLASSES, total_at(kind, {"theta": theta + 1e-6})) is None


@pytest.mark.parametrize(
    ("name", "settings"),
    [("private-logistic", {}), ("private-moments", {}), ("private-k-means", {"iterations": 2}), ("pate", {})],
)
def test_only_the_last_round_of_a_private_kind_is_past_its_noise(name, settings):
    kind, found = kind_named(name, settings), []
    terms = Terms(PROBED.shape[1], kind.classes_of(CLASSES), {"public": PROBED} if name == "pate" else {})

    def collect(broadcast):
        found.append(is_past_noise(kind, terms, broadcast))
        return kind.summarise(ROWS, terms.classes, broadcast)

    train(kind, terms.width, terms.classes, terms.given, collect)
    assert len(found) > 1 and found == [False] * (len(found) - 1) + [True]


def test_the_contract_finds_terms_that_do_not_add_up_to_the_scores():
    class Halved(Exact):
        def probe_directions(self, state, features):
            return super().probe_directions(state, features / 2)

    with pytest.raises(ContractError, match="must add up to the probes' scores"):
        check_kind(Halved())
