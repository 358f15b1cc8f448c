"""Each subject's privacy budget, across models. Every fit is charged, and an erasure refunds nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import LearnsWithNoise, privacy_of
from expunge.protocol import wire
from expunge.runtime.storage.store import Store, Transaction
from expunge.v1 import ModelSpec
from expunge_controller.config import Budget
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.models.states import PENDING
from expunge_controller.tables import MemberRow

# A cohort is charged in one transaction, so any member shows whether it has been.
_ONE_CHARGE = sa.select(MemberRow.fits).filter_by(model=sa.bindparam("model")).limit(1)


def cost_of(model: TrackedModel) -> tuple[float, float]:
    """The (ε, δ) of one fit. Derived models are post-processing, which is free."""
    return (model.trained and privacy_of(wire.described_kind(model.spec))) or (0.0, 0.0)


def draws_noise(model: TrackedModel) -> bool:
    """Whether each fit draws new noise. A fit of randomised reports does not, and is charged once."""
    return model.trained and isinstance(wire.described_kind(model.spec), LearnsWithNoise)


def spending(
    tx: Transaction, models: Iterable[TrackedModel], **whose: str
) -> Mapping[str, tuple[float, float]]:
    """The (ε, δ) that each subject, or one `pseudonym`, has spent on fits of these models, served or not."""
    totals = defaultdict[str, tuple[float, float]](lambda: (0.0, 0.0))
    query = sa.select(MemberRow.pseudonym, MemberRow.fits).filter_by(**whose)
    for model in models:
        epsilon, delta = cost_of(model)
        spec = model.spec if model.trained and not model.spec.replaces else ModelSpec()
        for p, fits in (
            tx.execute(query.filter_by(model=model.name)) if epsilon or spec.earlier_epsilon else ()
        ):
            own = (spec.earlier_epsilon + fits * epsilon, spec.earlier_delta + fits * delta)
            totals[p] = (totals[p][0] + own[0], totals[p][1] + own[1])
    return totals


def check_budget(
    tx: Transaction,
    budget: Budget,
    known: Iterable[TrackedModel],
    model: TrackedModel,
    cohort: Collection[str],
) -> None:
    """Refuse a fit that would overspend for anyone. Costs add up, which is never an underestimate."""
    epsilon, delta = cost_of(model)
    if not epsilon:
        return
    # Reports are charged once, however often a model of them is fitted or retrained.
    same = () if draws_noise(model) else (model.name, model.spec.replaces)
    charged = [other for other in known if other.name not in same]
    spent, slack = spending(tx, charged), 1 + 1e-9
    if over := sum(
        spent[p][0] + epsilon > budget.epsilon * slack or spent[p][1] + delta > budget.delta * slack
        for p in cohort
    ):
        limit = f"ε = {budget.epsilon:g}, δ = {budget.delta:g}"
        what = "fitting it again" if most_fits(tx, model) else "it"
        message = f"{what} would overspend the privacy budget ({limit}) of {over:,} subjects"
        raise ExpungeError(Reason.OVER_BUDGET, message)


def waits_for_earlier(store: Store, model: TrackedModel, known: Iterable[TrackedModel]) -> bool:
    """Whether a new private model waits until one that was ordered before it has been charged its fit."""
    earlier = (m for m in known if m.row.position < model.row.position and m.status.stage is PENDING)
    claiming = (m for m in earlier if not (m.spec.replaces or m.fault or m.row.obstacle) and cost_of(m)[0])
    return bool(cost_of(model)[0]) and not all(any(store.read(_ONE_CHARGE, model=m.name)) for m in claiming)


def check_new_report(
    tx: Transaction, budget: Budget, known: Collection[TrackedModel], pseudonym: str
) -> None:
    """Refuse a correction whose report, randomised anew, would overspend its subject's budget."""
    cost = sum(cost_of(model)[0] for model, _ in _reported_to(tx, known, pseudonym))
    if cost and spending(tx, known, pseudonym=pseudonym)[pseudonym][0] + cost > budget.epsilon * (1 + 1e-9):
        message = f"another report would overspend the subject's privacy budget (ε = {budget.epsilon:g})"
        raise ExpungeError(Reason.OVER_BUDGET, f"{message}; they can still be erased")


def charge_new_report(tx: Transaction, known: Collection[TrackedModel], pseudonym: str) -> None:
    """Each model of reports that holds the subject is to learn from one more."""
    for _, member in _reported_to(tx, known, pseudonym):
        member.fits += 1


def _reported_to(
    tx: Transaction, known: Collection[TrackedModel], pseudonym: str
) -> list[tuple[TrackedModel, MemberRow]]:
    members = {row.model: row for row in tx.by_pseudonym(MemberRow, [pseudonym])[pseudonym] if row.present}
    live = (model for model in known if model.name in members and not model.status.ending)
    return [(model, members[model.name]) for model in live if cost_of(model)[0] and not draws_noise(model)]


def most_spent(tx: Transaction, model: TrackedModel) -> tuple[float, float]:
    """The most (ε, δ) that a model and its earlier generations have spent of any one subject's budget."""
    (epsilon, delta), fits = cost_of(model), most_fits(tx, model)
    return model.spec.earlier_epsilon + fits * epsilon, model.spec.earlier_delta + fits * delta


def most_fits(tx: Transaction, model: TrackedModel) -> int:
    """The most times that the model drew noise on one subject's records."""
    query = sa.select(sa.func.max(MemberRow.fits)).filter_by(model=model.name)
    return (tx.scalars(query).first() or 0) if draws_noise(model) else 0
