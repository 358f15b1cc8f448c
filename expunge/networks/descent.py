"""L-BFGS with backtracking, a round at a time: each call takes one round's sums and names the next point."""

import numpy as np

from expunge.arrays import Arrays, Floats

MEMORY = 8


def descend(search: Arrays, risk: float, gradient: Floats) -> Arrays:
    """The search after learning the risk and gradient at its `trial`. Its `best` is the lowest point yet."""
    trial = search["trial"]
    moves = changes = np.zeros((0, len(trial)))
    if "best" in search:
        move, change = trial - search["best"], gradient - search["gradient"]
        if not risk <= search["risk"] + 1e-4 * (move @ search["gradient"]):
            return search | {"trial": search["best"] + move / 3}
        moves, changes = search["moves"], search["changes"]
        if move @ change > 1e-12 * (change @ change):
            moves, changes = np.vstack([moves, move])[-MEMORY:], np.vstack([changes, change])[-MEMORY:]
    return {
        "trial": trial - _step(gradient, moves, changes),
        "best": trial,
        "risk": np.asarray(risk),
        "gradient": gradient,
        "moves": moves,
        "changes": changes,
    }


def _step(gradient: Floats, moves: Floats, changes: Floats) -> Floats:
    """The two-loop recursion."""
    if not len(moves):
        return gradient / max(1.0, float(np.linalg.norm(gradient)))
    step, shares = gradient.copy(), []
    for move, change in zip(moves[::-1], changes[::-1], strict=True):
        shares.append(move @ step / (move @ change))
        step -= shares[-1] * change
    step *= moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
    for move, change, share in zip(moves, changes, shares[::-1], strict=True):
        step += (share - change @ step / (move @ change)) * move
    return step
