"""What the sites add up for a seal, when nobody has all the records to train again.

The auditor takes the lead's steps again from the sites' totals, at broadcasts that they accepted in training.
A kind says here which of those rounds are needed, and how its parameters stay out of the totals.
"""

from abc import abstractmethod
from collections.abc import Collection, Sequence

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models.capabilities import LearnsWithNoise, Q2Auditable, Retrains, TakenOnTrust
from expunge.models.kind import Kind, State
from expunge.models.rounds import Terms, public, same

# How many random combinations of the probes the sites score.
PROBES = 8
# Beside a kind's own sums: the number of records, and the scores of those combinations.
ROWS, SCORES = "seal.rows", "seal.scores"


class AnswersProbes(Q2Auditable):
    """A probe's score is a sum of one term from each site, such as (H⁻¹p)ᵀb for that site's b."""

    @abstractmethod
    def probe_directions(self, state: State, features: Floats) -> Arrays:
        """From a state without parameters, what a site needs for these lifted rows, each on the last axis."""

    @abstractmethod
    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        """A site's `own` answer, with its term of the `SCORES` in place of what gives the weights away."""

    def without_parameters(self, sums: Arrays) -> Arrays:
        """The sums that a Q2 auditor may see."""
        return {name: array for name, array in sums.items() if name not in self.parameters}


class Converges(AnswersProbes):
    """The last round shows by itself whether the training has reached its one optimum."""

    @abstractmethod
    def last_point(self, broadcast: Arrays) -> Arrays:
        """The last broadcast, without anything that could change the loss."""

    @abstractmethod
    def converged_state(self, classes: Sequence[str], total: Arrays) -> State | None:
        """From the total of `probe_sums`, the state with zeros as parameters; None short of the optimum."""


def is_probed(kind: Kind, audit: str) -> bool:
    """Whether the sites answer with `probe_sums`. Raises `InputError` if they must, and the kind has none."""
    if audit != "q1" and not isinstance(kind, AnswersProbes):
        message = f"sites cannot answer a q2 seal of a {kind.name} model without sending its parameters"
        raise InputError(f"{message}; order it with q1", Reason.NOT_ALLOWED)
    return audit != "q1" or isinstance(kind, Converges)


def check_repeaters(kind: Kind, holder: str, sites: Collection[str]) -> None:
    """Raises `InputError` if these sites cannot repeat a training for its seal, as its holder is one."""
    if isinstance(kind, Retrains) and holder in sites:
        raise InputError(
            f"{holder} cannot hold a {kind.name} model, since it has records of its members. The sites "
            "repeat the training for the auditor, and a holder may not vouch for its own share. Make a "
            "processor that has no records the holder",
            Reason.NOT_ALLOWED,
        )


def needs_every_round(kind: Kind) -> bool:
    """Whether the seal goes through all the rounds of training. Otherwise it takes only the last."""
    return not isinstance(kind, Converges | TakenOnTrust)


def is_past_noise(kind: Kind, terms: Terms, broadcast: Arrays) -> bool:
    """False for a round of a noisy phase, whose total only the lead may see, since it adds the noise."""
    if not isinstance(kind, LearnsWithNoise):
        return True
    if not broadcast.keys() >= set(kind.learnt):
        return False
    learnt = {name: broadcast[name] for name in kind.learnt}
    return same(public(kind.start(terms.width, terms.classes, terms.given | learnt)), broadcast)
