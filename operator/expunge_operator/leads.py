"""Choosing who leads a training, where a scenario does not say.

A lead that is also a site can steer a training of several rounds to read the other sites' records. If the
sites repeat a training for its seal, it would also vouch for its own share.
"""

import itertools
from typing import TypeVar

from expunge.errors import InputError
from expunge.models.capabilities import LearnsWithNoise, Retrains, round_checks
from expunge.models.rounds import Terms
from expunge.models.seal_sums import check_repeaters
from expunge_operator.plan import ModelPlan, Plan

P = TypeVar("P", bound=Plan)


def lead_of(scenario: Plan, model: ModelPlan) -> str:
    """The model's holder. Raises `InputError` if it needs a lead without records, and there is none."""
    if not _needs_own_lead(scenario, model):
        return _may_hold(scenario, model, model.holder or (model.sites or scenario.sites())[0])
    if (lead := _without_records(scenario, model)) is None:
        _may_hold(scenario, model, (model.sites or scenario.sites())[0])
        raise InputError(
            f"a site that leads a {model.kind} model could steer it to read the other sites' records. Give "
            "the scenario a processor that has a grant and no data, or accept that risk by naming a holder"
        )
    return lead


def check_lead(scenario: Plan, model: ModelPlan) -> None:
    """Raises `InputError` if a holder that was chosen for another kind could misuse this one's training."""
    _may_hold(scenario, model, model.holder or "")
    if model.holder in scenario.custodians and _needs_own_lead(
        scenario, model.model_copy(update={"holder": None})
    ):
        raise InputError(
            f"{model.holder} holds {model.name}, and a site that leads a {model.kind} model could steer it "
            "to read the other sites' records. Train a new model, at a processor that has no data"
        )


def with_lead(scenario: P) -> P:
    """With one more processor, which has a grant and no data, if a model needs that."""
    needing = {
        model.name
        for model in scenario.all_models()
        if _needs_own_lead(scenario, model) and _without_records(scenario, model) is None
    }
    if not needing:
        return scenario
    taken = {party.name.casefold() for _, party in scenario.parties()}
    name = next(
        n for n in itertools.chain(["lead"], map("lead-{}".format, itertools.count(2))) if n not in taken
    )
    values = scenario.model_dump(by_alias=True)
    values["processors"] = [*values["processors"], {"name": name}]
    if scenario.grants is not None:
        values["grants"] = [*values["grants"], {"to": name}]
    # Unless models name their sites, a data set is divided among all who have a grant.
    for model in (*values["models"], *values["events"]) if scenario.data.at_sites else ():
        if model.get("name") in needing:
            model["sites"] = model["sites"] or scenario.sites()
    return scenario.parse(values, "the scenario")


def _may_hold(scenario: Plan, model: ModelPlan, holder: str) -> str:
    """The holder, unless it would have to repeat its own share of the training."""
    if not model.source:
        with_records = set(scenario.custodians).intersection(model.sites or scenario.sites())
        check_repeaters(model.described_kind(), holder, with_records)
    return holder


def _needs_own_lead(scenario: Plan, model: ModelPlan) -> bool:
    if model.holder or not scenario.custodians:
        return False
    if isinstance(kind := model.described_kind(), Retrains):
        return True
    if len(model.sites or scenario.sites()) < 2:
        return False
    return isinstance(kind, LearnsWithNoise) or round_checks(kind, Terms(2, ("", ""), {})).most_rounds > 1


def _without_records(scenario: Plan, model: ModelPlan) -> str | None:
    purpose, apart = model.purpose or scenario.purposes[0].name, {*scenario.custodians, *model.sites}
    granted = (
        g.to for g in scenario.all_grants() if g.issuer is None and purpose in (g.purposes or [purpose])
    )
    return next((name for name in granted if name not in apart), None)
