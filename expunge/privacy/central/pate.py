"""PATE with Confident GNMax (Papernot et al., 2018): the sites' teachers label public records by noisy vote.

A subject helps to train one teacher, so moves one vote on each query: the top tally by at most 1, and
all the tallies by at most √2. The accounting takes that worst case on every query. It does not use the
paper's data-dependent bound, which would itself reveal how well the teachers agree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from expunge.arrays import Arrays, Encoded, Floats
from expunge.errors import InputError
from expunge.features.layout import design
from expunge.models.capabilities import LearnsFromPublic, Penalised
from expunge.models.kind import Rows, carry_classes, squared_loss
from expunge.models.settings import Whole
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.privacy import noise
from expunge.privacy.accounting import Epsilon, gaussian_sigma
from expunge.privacy.bounds import owners
from expunge.privacy.kind import GaussianPrivate, Learnt, WhollyPrivate

# How the budget, as 1/σ², is shared between counting the teachers, checking confidence and answering.
SHARES = (0.02, 0.28, 0.7)
_Count = Annotated[Whole, Field(ge=1, le=10_000)]


@dataclass(frozen=True, kw_only=True)
class Pate(GaussianPrivate, WhollyPrivate, LearnsFromPublic, Penalised):
    """Teachers and student are least-squares models. `given["public"]` is φ of the public records."""

    name = "pate"
    adoptable = ("public",)
    whole_site = True
    loss = staticmethod(squared_loss)

    epsilon: Epsilon = 3.0
    teachers: _Count = 100
    """At each site. Votes outweigh the noise only when there are hundreds of teachers in all."""
    queries: _Count = 200
    """How many public records, from the first, are put to the teachers."""
    answers: _Count = 150
    """The most that are labelled."""
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of the teachers that must seem to agree."""

    @property
    def noisy_rounds(self) -> int:
        return 1

    def sigmas(self, queries: int) -> tuple[float, ...]:
        """The noise on the number of teachers, on each top tally, and on the tallies of each answer."""
        squared = (1, queries, 2 * min(queries, self.answers))
        sigma = gaussian_sigma(self.epsilon, self.delta)
        return tuple(sigma * math.sqrt(s / share) for s, share in zip(squared, SHARES, strict=True))

    def given_from(self, public: Encoded) -> Arrays:
        return {"public": design(public[: self.queries])}

    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        public = given.get("public", np.empty(0))
        if public.shape[1:] != (width,) or not len(public):
            raise InputError("PATE needs public records, with the same features, for its student to learn on")
        return {"public": public[: self.queries]}

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        # Each subject draws a teacher alone. Equal parts would let one subject shift all the others.
        numbers, count = owners(rows)
        teacher = noise.source().below(np.full(count, self.teachers))[numbers]
        public = broadcast["public"]
        votes = np.zeros((len(public), len(classes)))
        for number in np.unique(teacher):
            votes += self._votes(rows.take(teacher == number), classes, public)
        return {"votes": votes}

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt:
        votes, public, source = total["votes"], broadcast["public"], noise.source()
        counting, checking, answering = self.sigmas(len(public))
        teachers = source.release(votes[:1].sum(axis=1), counting)
        confident = source.release(votes.max(axis=1), checking) >= self.threshold * teachers
        answered = np.flatnonzero(confident)[: self.answers]
        if not len(answered):
            return Learnt({"weights": np.zeros((public.shape[1], len(classes)))})
        labels = np.array(classes)[source.release(votes[answered], answering).argmax(axis=1)]
        student = Exact(l2=self.l2)
        state = fit(student, Rows(public[answered], labels))
        return Learnt({"weights": student.weights(state) @ carry_classes(state.classes, classes)})

    def _votes(self, rows: Rows, classes: Sequence[str], public: Floats) -> Floats:
        teacher = Exact(l2=self.l2)
        state = fit(teacher, rows)
        return np.asarray(
            carry_classes(state.classes, classes)[(public @ teacher.weights(state)).argmax(axis=1)]
        )
