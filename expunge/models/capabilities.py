"""What a kind of model can do beyond the core of `Kind`. A kind declares a capability by inheriting it.

A service asks with `isinstance`, or with `require` where it cannot go on without. `AddsUp`, which builds
several of these from exact sums, is in `expunge.models.summation`.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
from pydantic import Field

from expunge.arrays import Arrays, Encoded, Floats
from expunge.errors import InputError, Reason
from expunge.features.layout import Layout
from expunge.models.kind import Expectation, Guarantee, Kind, Rows, State, carry_classes
from expunge.models.rounds import ChecksRounds, Replay, RoundChecks, Terms
from expunge.models.settings import Positive, Setting

if TYPE_CHECKING:
    from expunge.features.schema import Schema

K = TypeVar("K", bound=Kind)

# Drift is measured from the sealed weights plus noise of this size. The true sealed weights, beside the
# present ones, would give away everyone who was erased since.
ANCHOR_NOISE = 0.05


class Forgets(Kind):
    """Records can be taken out of a trained state. Defining `forget` is enough to declare this."""

    ability = "forget records"

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is Forgets and issubclass(other, Kind) and hasattr(other, "forget")) or NotImplemented

    @abstractmethod
    def forget(self, state: State, rows: Rows) -> State:
        """The state without these records. The given state is left as it was."""

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        """The change that these subjects cause, given the model's present scores on their records."""
        after = changed(self, state, Rows.stack(subjects), joining=joining)
        path = [state]
        for rows in subjects:
            path.append(changed(self, path[-1], rows, joining=joining))
        weights = [self.weights(each) @ carry_classes(each.classes, after.classes) for each in path]
        return Expectation(after, carry_classes(state.classes, after.classes), np.diff(weights, axis=0))


class Joinable(Kind):
    """Records can be added to a trained state. Defining `join` is enough to declare this."""

    ability = "be joined after training; train a new one"

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is Joinable and issubclass(other, Kind) and hasattr(other, "join")) or NotImplemented

    @abstractmethod
    def join(self, state: State, rows: Rows) -> State:
        """The state with these records added. The given state is left as it was."""


class Retrains(Kind):
    """Nothing can be taken out of a trained state, so an erasure trains the model again."""

    guarantee = Guarantee.RETRAINED

    @property
    def may_hold_records(self) -> bool:
        """Whether the state may have training records as they are, which a certificate then says."""
        return False


class TrainsAtOneSite(Retrains):
    """Sites' answers do not add up, so one site gets every record, and `summarise` sees them all at once."""


class LiftsFeatures(Kind):
    """The scores are the weights times a fixed function of the features."""

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        """The features in which the scores are linear."""
        return features

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        return self.lift(frozen, features) @ weights

    @property
    def linear(self) -> bool:
        return type(self).scores is LiftsFeatures.scores and type(self).lift is LiftsFeatures.lift


class Expands(Kind):
    """The model is better for a schema's ramps and crosses, and gets them if its scores are linear."""

    expanded_settings: ClassVar[Mapping[str, Setting]] = {}
    """What a new model with an expansion has in place of the settings' defaults."""


class Q2Auditable(LiftsFeatures, Forgets):
    """The auditor can check a change from served scores. `expect` must work without the `parameters`."""

    ability = "be audited by q2"
    audits = ("q1", "q2")

    def recovered(self, state: State, weights: Floats, idle: Callable[[], Floats]) -> Floats:
        """The weights that `calibrate` needs, from ones that are right only in the scores that they give.

        Their error is a combination of the columns of `idle()`, along which no record has a score.
        """
        return weights


@dataclass(frozen=True, kw_only=True)
class Penalised(Kind):
    """Minimises the sum R(θ) = Σ ℓ(θ, φᵢ, yᵢ) + (λ/2)‖θ‖², with the bias regularised too."""

    l2: Annotated[Positive, Field(title="λ (l2)", description="without it the Hessian can be singular")] = 1.0


class Rankable(Forgets, Penalised):
    """The scores are φᵀW and the risk has a Hessian H, so each subject's influence can be worked out."""

    ability = "rank its subjects; exact, ridge, ls-svm, logistic and svm can"

    @abstractmethod
    def slopes(self, scores: Floats, targets: Floats) -> Floats:
        """The derivative of the loss in each score."""

    @abstractmethod
    def solve(self, state: State, gradients: Floats) -> Floats:
        """H⁻¹g, for a stack of gradients that are each shaped like W."""

    def penalty_slope(self, weights: Floats) -> Floats:
        """The derivative of the penalty in W."""
        return self.l2 * weights

    def as_trained(self, features: Floats) -> Floats:
        """The features after any rounding that training applies."""
        return features

    def loss_gradient(self, classes: Sequence[str], weights: Floats, rows: Rows) -> Floats:
        """The derivative of these records' summed loss in W."""
        return rows.features.T @ self.slopes(rows.features @ weights, self.targets(rows, classes))

    def loss_change(
        self, state: State, classes: Sequence[str], weights: Floats, gradient: Floats
    ) -> Callable[[Rows], float]:
        """A function from a subject's records to what erasing them adds to a loss that has this gradient.

        Only H is taken from the state, which may lack some of the classes.
        """
        pull = self.solve(state, gradient[None])[0]
        return lambda rows: float(np.vdot(pull, self.loss_gradient(classes, weights, rows)))


@dataclass(frozen=True, kw_only=True)
class Drifts(Forgets):
    """Forgets approximately, tracks the error that builds up, and is retired when that passes a budget."""

    guarantee = Guarantee.APPROXIMATE
    counts_classes = True
    exact_arrays: ClassVar[frozenset[str]] = frozenset({"counts"})
    """The arrays that the auditor compares bit for bit. It allows the others their rounding."""
    displacement: ClassVar[str] = "displacement"
    """The array that starts as noise of size `ANCHOR_NOISE`, and then moves with the weights."""

    drift_budget: Annotated[float, Field(gt=0)] = 0.1

    @abstractmethod
    def drift(self, state: State) -> float:
        """An estimate of the share of erased records' effect that is left, less the noise in quadrature."""

    def published_drift(self, state: State) -> float:
        """The drift to the nearest 0.02, so that it says little of any one erasure."""
        return round(round(self.drift(state) * 50) / 50, 2)

    def must_retire(self, state: State) -> bool:
        return not state.classes or not self.drift(state) <= self.drift_budget

    def starts_with_noise(self, state: State) -> bool:
        """Whether a new model's displacement has the agreed size. A smaller one would hide drift."""
        stretched = state.arrays | {self.displacement: state.arrays[self.displacement] * 2**0.5}
        return (
            len(state.classes) < 2 or abs(self.drift(State(state.classes, stretched)) - ANCHOR_NOISE) < 1e-4
        )


class TakesGiven(Kind):
    """Training can start from arrays that it did not learn, which `start` receives as `given`."""

    adoptable: ClassVar[tuple[str, ...]] = ()
    """The arrays that an operator may give ready-made. Nobody can tell whose records those come from."""
    descriptive: ClassVar[tuple[str, ...]] = ()
    """The other arrays that an operator may give. They describe the model, and are learnt from nobody."""

    def given_for(self, layout: Layout) -> Arrays:
        """The given arrays that follow from the layout of the records."""
        return {}


class LearnsFromPublic(TakesGiven):
    """Training needs unlabelled records that are nobody's secret."""

    @abstractmethod
    def given_from(self, public: Encoded) -> Arrays:
        """The `adoptable` arrays, made from the public records."""


class ReadsSchema(Kind):
    """Some input follows from the schema, which the operator has and the services do not."""

    def settings_for(self, schema: "Schema") -> dict[str, Setting]:
        """Settings for those that the operator has not chosen."""
        return {}

    def given_by(self, schema: "Schema") -> Arrays:
        """Arrays for `start`."""
        return {}


class Regresses(Kind):
    """The labels must be numbers."""

    takes_decision = False


class TakenOnTrust(Kind):
    """The seal cannot rebuild part of the state, so the best verdict is `attested`."""

    def attested(self, state: State) -> Arrays:
        """What the seal takes from the holder. With these as `given`, training rebuilds the rest."""
        return self.frozen(state)


class TrustedWeights(TakenOnTrust, TakesGiven):
    """The seal takes even the weights on trust, so the best verdict is `step-applied`."""

    def attested(self, state: State) -> Arrays:
        return self.frozen(state) | {name: state.arrays[name] for name in self.parameters}


class SpendsPrivacy(Kind):
    """The model is differentially private, and needs a public schema and list of classes."""

    @property
    @abstractmethod
    def privacy(self) -> tuple[float, float]:
        """The (ε, δ) that training spends of each subject's budget."""


class LearnsWithNoise(SpendsPrivacy, TakenOnTrust):
    """Training adds noise to what it learns from true records."""

    guarantee = Guarantee.PRIVATE
    learnt: ClassVar[tuple[str, ...]]
    """The frozen arrays that are learnt with noise. Only the seal may pass them as `given`."""
    whole_site: ClassVar[bool] = False
    """Whether `summarise` must see all of a site's rows at once."""


class LearnsFromReports(SpendsPrivacy):
    """Each subject's device sends one report, randomised with the ε of `privacy`, in place of records."""


def require(kind: Kind, capability: Callable[..., K]) -> K:
    """The kind, if it has the capability. Otherwise raises `InputError` with the reason `NOT_ALLOWED`."""
    wanted: Any = capability
    if not isinstance(kind, wanted):
        raise InputError(f"a {kind.name} model cannot {wanted.ability}", Reason.NOT_ALLOWED)
    return cast(K, kind)


def changed(kind: Kind, state: State, rows: Rows, *, joining: bool = False) -> State:
    """The state after these records are forgotten, or have joined. Raises as `require` does."""
    return (
        require(kind, Joinable).join(state, rows) if joining else require(kind, Forgets).forget(state, rows)
    )


def shown_under(audit: str, kind: Kind, state: State) -> State:
    """What a holder shows the auditor: under "q1" the whole state, and under "q2" all but the parameters."""
    hidden = () if audit == "q1" else require(kind, Q2Auditable).parameters
    return State(state.classes, {name: array for name, array in state.arrays.items() if name not in hidden})


def attested_of(kind: Kind, state: State) -> Arrays:
    """The arrays that the seal takes on trust."""
    return kind.attested(state) if isinstance(kind, TakenOnTrust) else {}


def round_checks(kind: Kind, terms: Terms) -> RoundChecks:
    """How a site checks the rounds of one training. Steps that the seal rebuilds, a site can replay."""
    if isinstance(kind, ChecksRounds):
        return kind.round_checks(terms)
    return (RoundChecks if isinstance(kind, TakenOnTrust) else Replay)(kind, terms)


def privacy_of(kind: Kind) -> tuple[float, float] | None:
    """The (ε, δ) that training spends, or None if the kind is not private."""
    return kind.privacy if isinstance(kind, SpendsPrivacy) else None


def report_epsilon(kinds: Iterable[Kind]) -> float | None:
    """The ε with which devices randomise, if one of these kinds learns from reports."""
    return next((kind.privacy[0] for kind in kinds if isinstance(kind, LearnsFromReports)), None)


def guarantee_of(kind: Kind, *, adopted: bool) -> Guarantee:
    """The guarantee of one model, given whether it is built on adopted arrays."""
    return Guarantee.PARTIAL if adopted and kind.guarantee is Guarantee.EXACT else kind.guarantee


def adoptable_of(kind: Kind) -> frozenset[str]:
    """The names of the arrays that an operator may give ready-made."""
    return frozenset(kind.adoptable if isinstance(kind, TakesGiven) else ())


def descriptive_of(kind: Kind) -> frozenset[str]:
    """The names of the given arrays that describe a model, and are learnt from nobody."""
    return frozenset(kind.descriptive if isinstance(kind, TakesGiven) else ())


def adopts_weights(kind: Kind, given: Collection[str]) -> bool:
    """Whether these given arrays include weights, from which only enrolled subjects can be erased."""
    return bool(kind.parameters.intersection(adoptable_of(kind), given))


def shows_adoption(kind: Kind, state: State, width: int) -> bool:
    """Whether an adoptable, frozen array is other than the one that `start` makes when nothing is given."""
    if not isinstance(kind, TakesGiven):
        return False
    frozen = {name: array for name, array in kind.frozen(state).items() if name in kind.adoptable}
    own = kind.start(width, state.classes, {}) if frozen else {}
    return any(not np.array_equal(array, own[name]) for name, array in frozen.items())


def layout_for(kind: Kind, layout: Layout) -> Layout:
    """The layout of a model of this kind, which lacks the schema's expansion unless the kind takes it."""
    return layout if isinstance(kind, Expands) and kind.linear else Layout(layout.blocks)


def settings_for(kind: Kind, layout: Layout) -> Mapping[str, Setting]:
    """The settings that follow from the schema's layout, for a new model whose order leaves them out."""
    return kind.expanded_settings if isinstance(kind, Expands) and layout_for(kind, layout).expansion else {}


def given_for(kind: Kind, layout: Layout) -> Arrays:
    """The given arrays that follow from the layout, if the kind takes any."""
    return kind.given_for(layout) if isinstance(kind, TakesGiven) else {}


def check_given(kind: Kind, given: Collection[str]) -> None:
    """Raises `InputError` unless the kind declares each of these arrays as one that an operator may give."""
    allowed = adoptable_of(kind) | descriptive_of(kind)
    for name in sorted(set(given) - allowed):
        if isinstance(kind, LearnsWithNoise) and name in kind.learnt:
            raise InputError(f"a {kind.name} model learns {name} with noise, so it cannot be given")
        takes = ", ".join(sorted(allowed)) or "none"
        raise InputError(f"a {kind.name} model takes no given array {name[:80]!r}; it takes {takes}")
