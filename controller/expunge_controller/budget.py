"""Each subject's privacy budget, across models. Every fit is charged, and an erasure refunds nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import LearnsWithNoise, privacy_of
from expunge.protocol import wire
from expunge_controller.consent import Controller
from expunge_controller.lineage import Model
from expunge_controller.tables import members


def cost_of(model: Model) -> tuple[float, float]:
    """The (ε, δ) of one fit. Derived models are post-processing, which is free."""
    return (model.trained and privacy_of(wire.unpack_kind(model.spec))) or (0.0, 0.0)


def draws_noise(model: Model) -> bool:
    """Whether each fit draws new noise. A fit of randomised reports does not, and is charged once."""
    return model.trained and isinstance(wire.unpack_kind(model.spec), LearnsWithNoise)


def spent_by(party: Controller, known: Mapping[str, Model], pseudonym: str) -> tuple[float, float]:
    """The (ε, δ) that a subject has spent, on fits that were served and on fits that were not."""
    return _spent(party, known.values(), members.c.pseudonym == pseudonym)[pseudonym]


def check_budget(
    party: Controller, known: Mapping[str, Model], model: Model, pseudonyms: Collection[str]
) -> None:
    """Refuse a fit that would overspend for anyone. Costs add up, which is never an underestimate."""
    epsilon, delta = cost_of(model)
    if not epsilon:
        return
    charged = [other for other in known.values() if other.name != model.name or draws_noise(model)]
    spent, budget, slack = _spent(party, charged, sa.true()), party.config.privacy_budget, 1 + 1e-9
    if over := sum(
        spent[p][0] + epsilon > budget.epsilon * slack or spent[p][1] + delta > budget.delta * slack
        for p in pseudonyms
    ):
        limit = f"ε = {budget.epsilon:g}, δ = {budget.delta:g}"
        what = "fitting it again" if most_fits(party, model) else "it"
        raise ExpungeError(
            Reason.OVER_BUDGET, f"{what} would overspend the privacy budget ({limit}) of {over:,} subjects"
        )


def charge(party: Controller, model: Model, pseudonyms: Collection[str]) -> None:
    """Count a fit before it starts, since one that is cut short may still have given its result."""
    if not draws_noise(model):
        return
    listed, counting = list(pseudonyms), members.update().filter_by(model=model.name)
    with party.store.transaction() as tx:
        for start in range(0, len(listed), 5_000):
            page = members.c.pseudonym.in_(listed[start : start + 5_000])
            tx.run(counting.where(page).values(fits=members.c.fits + 1))


def most_fits(party: Controller, model: Model) -> int:
    """The most times that the model drew noise on one subject's records."""
    if not draws_noise(model):
        return 0
    with party.store.transaction() as tx:
        return int(tx.value(sa.select(sa.func.max(members.c.fits)).filter_by(model=model.name)) or 0)


def _spent(
    party: Controller, models: Collection[Model], whose: sa.ColumnElement[bool]
) -> Mapping[str, tuple[float, float]]:
    totals = defaultdict[str, tuple[float, float]](lambda: (0.0, 0.0))
    query = sa.select(members.c.pseudonym, members.c.fits).where(whose)
    with party.store.transaction() as tx:
        for model in models:
            epsilon, delta = cost_of(model)
            for pseudonym, fits in tx.all(query.where(members.c.model == model.name)) if epsilon else ():
                totals[pseudonym] = (
                    totals[pseudonym][0] + fits * epsilon,
                    totals[pseudonym][1] + fits * delta,
                )
    return totals
