import pytest

from expunge.errors import InputError
from expunge.models.catalogue import KINDS
from expunge_operator.leads import lead_of, with_lead
from expunge_operator.plan import Plan
from simulations import scenario

FILES = [{"name": name, "data": True} for name in ("north", "south")]
ONE_ROUND = {
    "exact",
    "ridge",
    "ls-svm",
    "naive-bayes",
    "categorical-bayes",
    "gaussian-bayes",
    "k-means",
    "newton-logistic",
}


def plan(processors=FILES, grants=None, **model):
    values = {"processors": processors, "grants": grants, "models": [{"name": "model"} | model]}
    return Plan.parse(values, "the plan")


def lead(made):
    return lead_of(made, made.all_models()[-1])


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"local-tree"}))
def test_only_a_kind_of_one_round_is_led_by_a_custodian(kind):
    assert lead(with_lead(plan(kind=kind))) == ("north" if kind in ONE_ROUND else "lead")


def test_without_a_processor_to_spare_the_user_must_choose():
    with pytest.raises(InputError, match="naming a holder"):
        lead(plan(kind="logistic"))
    for chosen in (plan(kind="logistic", holder="south"), plan(kind="logistic", sites=["south"])):
        assert (with_lead(chosen), lead(chosen)) == (chosen, "south")


def test_the_lead_is_a_processor_with_a_grant_and_no_data():
    processors, grants = [*FILES, {"name": "Lead"}], [{"to": "north"}, {"to": "south"}]
    assert lead(with_lead(plan(processors, kind="logistic"))) == "Lead"
    assert lead(with_lead(plan(processors, grants, kind="logistic"))) == "lead-2"


def test_an_added_lead_gets_no_share_of_a_divided_data_set():
    events = [{"do": "model", "name": "later", "kind": "logistic"}]
    made = with_lead(scenario(("a", "b"), {"at_sites": True}, events=events))
    assert (made.custodians, lead(made)) == (["a", "b"], "lead")
    assert lead(with_lead(scenario(("a", "b"), events=events))) == "a"


def test_a_model_that_names_no_sites_has_every_custodian():
    models = [{"name": "local", "sites": ["south"]}, {"name": "model", "kind": "logistic"}]
    made = with_lead(Plan.parse({"processors": FILES, "models": models}, "the plan"))
    assert (made.sites(), lead(made)) == (["north", "south"], "lead")


@pytest.mark.parametrize("processors", [FILES, FILES[:1]])
def test_no_custodian_holds_a_model_whose_training_the_sites_repeat(processors):
    assert lead(with_lead(plan(processors, kind="my_net:Net"))) == "lead"
    for chosen in ({}, {"holder": "north"}):
        with pytest.raises(InputError, match="north cannot hold a my_net:Net model"):
            lead(plan(processors, kind="my_net:Net", **chosen))
