"""Processors that erase honestly, and then expose the erased subject by the noise that they serve."""

import numpy as np

from expunge.models.kind import Rows, State
from expunge_processor.holdings import Holding
from expunge_sim.cheats.processor import Dishonest, Forgery


class OmitsNoise(Dishonest):
    """Signs for the auditor's draws, and serves the exact weights."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        return Forgery(honest, draws=np.zeros(0))


class KeepsNoise(Dishonest):
    """Signs for the new draws, and serves with the old ones, which cancel when two answers are subtracted."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        return Forgery(honest, draws=before.draws)
