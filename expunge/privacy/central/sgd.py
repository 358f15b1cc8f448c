"""Federated DP-SGD (Abadi et al., 2016), with subjects in place of examples.

Each site samples its subjects independently, clips the sum of each one's gradients, and adds them up.
The lead noises the total and takes an Adam step. Adam ignores the gradient's scale, so nothing is
divided by the number of subjects, which stays unknown.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.kind import LEAD_ONLY, Rows
from expunge.models.rounds import RoundChecks, Terms
from expunge.models.settings import Positive, Whole
from expunge.privacy import noise
from expunge.privacy.accounting import sgd_sigma
from expunge.privacy.bounds import owners
from expunge.privacy.kind import GaussianPrivate, Learnt, WhollyPrivate
from expunge.privacy.rounds import WIDTH, PrivateChecks

if TYPE_CHECKING:
    from torch import nn

MOST_STEPS = 10_000
# By Cauchy-Schwarz, Adam's direction has no entry larger than this, whatever the gradients.
LONGEST_DIRECTION = 7.3
_MEAN, _SQUARE = LEAD_ONLY + "mean", LEAD_ONLY + "square"


@dataclass(frozen=True, kw_only=True)
class Descent(GaussianPrivate):
    """A subclass names the network and what is kept of it."""

    max_rounds = MOST_STEPS + 1
    against_rest: ClassVar[bool] = False
    """Whether each class has a logistic loss of its own, in place of the softmax."""

    rate: Annotated[float, Field(gt=0, le=1)] = 0.02
    """The chance that a subject takes part in one step."""
    steps: Annotated[Whole, Field(ge=1, le=MOST_STEPS)] = 300
    clip: Positive = 1.0
    learning_rate: Positive = 0.1
    """Adam's first step size, which falls evenly to zero."""

    @property
    def sigma(self) -> float:
        """The noise multiplier."""
        return sgd_sigma(self.epsilon, self.delta, self.rate, self.steps)

    @property
    def noisy_rounds(self) -> int:
        return self.steps

    def round_checks(self, terms: Terms) -> RoundChecks:
        return PrivateChecks(self, terms, self.noisy_rounds, LONGEST_DIRECTION * self.learning_rate)

    @abstractmethod
    def network(self, width: int, classes: int) -> "nn.Module":
        """A module from φ to a score a class. Only the shapes of its parameters matter."""

    @abstractmethod
    def initial(self, width: int, classes: int) -> Floats:
        """The network's parameters, end to end, before training."""

    @abstractmethod
    def keep(self, theta: Floats, width: int) -> Arrays:
        """The frozen arrays, from the trained parameters."""

    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if find_spec("opacus") is None:
            raise InputError(f"a {self.name} model needs torch and Opacus: install expunge[torch]")
        theta = self.initial(width, len(classes))
        return {"theta": theta, "step": np.zeros(()), _MEAN: theta * 0, _SQUARE: theta * 0}

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        from expunge.privacy.central.clipping import clipped_sum, rest_loss, softmax_loss

        numbers, count = owners(rows)
        chosen = np.flatnonzero((noise.source().uniform(count) < self.rate)[numbers])
        batch = rows.take(chosen)
        network = self.network(rows.features.shape[1], len(classes))
        loss = rest_loss if self.against_rest else softmax_loss
        return {"gradient": clipped_sum(network, loss, broadcast["theta"], batch, classes, self.clip)}

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt | Arrays:
        gradient = noise.source().gaussian(total["gradient"] / self.clip, self.sigma)
        step = int(broadcast["step"]) + 1
        mean = 0.9 * broadcast[_MEAN] + 0.1 * gradient
        square = 0.999 * broadcast[_SQUARE] + 0.001 * gradient**2
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        theta = broadcast["theta"] - self.learning_rate * (1 - (step - 1) / self.steps) * direction
        if step == self.steps:
            return Learnt(self.keep(theta, int(broadcast[WIDTH])))
        return {"theta": theta, "step": np.array(float(step)), _MEAN: mean, _SQUARE: square}


class LinearDescent(Descent):
    """Descent on W itself, from zero."""

    def network(self, width: int, classes: int) -> "nn.Module":
        from torch import nn

        return nn.Linear(width, classes, bias=False)

    def initial(self, width: int, classes: int) -> Floats:
        return np.zeros(width * classes)

    def keep(self, theta: Floats, width: int) -> Arrays:
        return {self.learnt[0]: theta.reshape(-1, width).T.copy()}


@dataclass(frozen=True, kw_only=True)
class PrivateSGD(LinearDescent, WhollyPrivate):
    """Softmax regression by DP-SGD, which has no penalty on the weights."""

    name = "private-sgd"
