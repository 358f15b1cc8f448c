"""The mathematics of `exact` and `logistic` models.

A state is a dict of arrays. `phi` has a row a record, and `y` is one-hot.
"""

import numpy as np
from wire import ONE, RefusedError, require

NOISE = 0.05


def one_hot(labels, classes):
    require(set(labels) <= set(classes), "BAD_INPUT", "A label is not one of the classes.")
    return np.eye(len(classes))[[classes.index(label) for label in labels]]


class Exact:
    parameters = "moments"

    def __init__(self, settings):
        self.l2 = settings.get("l2", 1.0)

    def sums(self, _broadcast, phi, y):
        steps = ONE * phi
        gram = (steps.T @ steps)[np.tril_indices(steps.shape[1])]
        return {"gram": gram, "moments": steps.T @ y, "counts": y.sum(axis=0)}

    def train(self, run_round, _rows, _classes):
        return run_round({})

    def draw_count(self, state):
        return state["moments"].size

    def release(self, state, draws):
        hessian = np.zeros((len(state["moments"]),) * 2)
        rows, columns = np.tril_indices(len(hessian))
        hessian[rows, columns] = hessian[columns, rows] = state["gram"] / ONE**2
        hessian += self.l2 * np.eye(len(hessian))
        noise = np.linalg.solve(np.linalg.cholesky(hessian).T, draws.reshape(state["moments"].shape))
        return np.linalg.solve(hessian, state["moments"] / ONE) + noise

    def erase(self, classes, state, phi, labels):
        """The classes and the state that follow, or None if the model must retire."""
        share = self.sums({}, phi, one_hot(labels, classes))
        state = state | {name: state[name] - share[name] for name in share}
        left = np.flatnonzero(state["counts"])
        state |= {name: state[name][..., left] for name in ("moments", "counts")}
        return ([classes[at] for at in left], state) if len(left) else None

    def join(self, classes, state, phi, labels):
        wider = sorted({*classes, *labels})
        state = state | {name: state[name] @ one_hot(classes, wider) for name in ("moments", "counts")}
        share = self.sums({}, phi, one_hot(labels, wider))
        return wider, state | {name: state[name] + share[name] for name in share}


class Logistic:
    parameters = "theta"

    def __init__(self, settings):
        self.l2 = settings.get("l2", 1.0)
        self.drift_budget = settings.get("drift_budget", 0.1)

    def weights(self, state):
        theta = state["theta"]
        return np.hstack([-theta / 2, theta / 2]) if theta.shape[1] == 1 else theta

    def draw_count(self, state):
        return state["theta"].size

    def release(self, state, draws):
        noise = np.linalg.solve(np.linalg.cholesky(state["hessian"]).T, draws)
        noise = self.weights({"theta": noise.reshape(state["theta"].shape, order="F")})
        return self.weights(state) + noise - noise.mean(axis=1, keepdims=True)

    def sums(self, broadcast, phi, y):
        shape = phi.shape[1], columns(y.shape[1])
        require(np.shape(broadcast.get("theta")) == shape, "BAD_INPUT", "Theta has the wrong shape.")
        scores = phi @ self.weights(broadcast)
        log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        m = shape[1]
        p = np.exp(log_p[:, -m:])
        blocks = [[(phi.T * (p[:, a] * ((a == b) - p[:, b]))) @ phi for b in range(m)] for a in range(m)]
        return {
            "loss": -(y * log_p).sum(),
            "gradient": phi.T @ (p - y[:, -m:]),
            "hessian": np.block(blocks),
            "mass": (p * (1 - p)).sum(),
            "counts": y.sum(axis=0),
            "users": ((phi.T != 0) @ (1.0 * (phi != 0)))[np.tril_indices(shape[0])],
        }

    def train(self, run_round, rows, classes):
        """Newton's method, halving any step that raises the risk."""
        require(len(classes) >= 2, "BAD_INPUT", "A logistic model needs two classes.")
        theta = base = np.zeros((rows, columns(len(classes))))
        lowest, converged = np.inf, False
        for _ in range(100):
            sums = run_round({"theta": theta})
            risk = sums["loss"] + self.l2 / 2 * (theta**2).sum() if sums else np.inf
            if risk > lowest * (1 + 1e-12):
                theta = (theta + base) / 2
                continue
            hessian = sums["hessian"] + self.l2 * np.eye(theta.size)
            if converged:
                noise = np.random.default_rng().standard_normal(theta.shape)
                noise[unused(sums["users"], rows).diagonal()] = 0
                noise *= NOISE / np.sqrt(mean_square(noise, hessian, sums["mass"]))
                kept = {name: sums[name] for name in ("counts", "mass", "users")}
                return {"theta": theta, "hessian": hessian, "displacement": noise, **kept}
            gradient = sums["gradient"] + self.l2 * theta
            step = solve(hessian, gradient)
            base, theta, lowest, converged = theta, theta - step, risk, (gradient * step).sum() < 1e-18 * risk
        raise RefusedError("NOT_CONVERGED", "Training did not converge.")

    def erase(self, classes, state, phi, labels):
        """The classes and the state that follow, or None if the model must retire."""
        share = self.sums(state, phi, one_hot(labels, classes))
        after = state | {name: state[name] - share[name] for name in ("hessian", "mass", "counts", "users")}
        nobody, m = unused(after["users"], phi.shape[1]), state["theta"].shape[1]
        cleared = np.kron(np.ones((m, m)), nobody) > 0
        after["hessian"][cleared] = self.l2 * np.eye(len(cleared))[cleared]
        # A holder may always retire. This one does when a class empties, instead of dropping its column.
        if not after["counts"].all() or np.linalg.eigvalsh(after["hessian"])[0] <= 0:
            return None
        step = solve(after["hessian"], share["gradient"])
        after |= {name: state[name] + step for name in ("theta", "displacement")}
        gone, blocks = nobody.diagonal(), state.get("blocks", np.zeros(len(nobody)))
        after["theta"][gone] = after["displacement"][gone] = 0
        if blocks.any():
            idle = np.array([1.0 * ((blocks == number) & ~gone) for number in set(blocks) - {0}])
            idle[:, -1] = -1
            after["theta"] -= np.linalg.pinv(idle) @ idle @ after["theta"]
        moved = mean_square(after["displacement"], after["hessian"], after["mass"]) - NOISE**2
        return (classes, after) if moved <= self.drift_budget**2 else None

    def join(self, _classes, _state, _phi, _labels):
        raise RefusedError("NOT_ALLOWED", "Records can join only an exact model.")


def columns(classes):
    return 1 if classes == 2 else classes


def unused(users, side):
    """For each pair of features, whether no record uses both."""
    nobody = np.zeros((side, side), bool)
    rows, columns = np.tril_indices(side)
    nobody[rows, columns] = nobody[columns, rows] = users == 0
    return nobody


def solve(hessian, gradient):
    """H⁻¹g, where H is over the columns of g end to end."""
    return np.linalg.solve(hessian, gradient.ravel("F")).reshape(gradient.shape, order="F")


def mean_square(move, hessian, mass):
    return move.ravel("F") @ hessian @ move.ravel("F") / mass


def kind_of(spec):
    kinds = {"exact": Exact, "logistic": Logistic}
    require(spec.kind in kinds, "BAD_INPUT", "This processor has only exact and logistic models.")
    return kinds[spec.kind](dict(spec.settings))
