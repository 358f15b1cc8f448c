"""The table of a model's states."""

import pytest

from expunge.errors import ExpungeError, Reason
from expunge_controller.models.states import ModelEvent, ModelStage, ModelStatus
from simulations import trained


def after(*events):
    status = ModelStatus()
    for name in events:
        status = status.after(ModelEvent[name], name.lower())
    return status


def successors(stage):
    return {event.value.stages[stage] for event in ModelEvent if stage in event.value.stages}


def test_every_stage_can_be_reached_and_no_event_undoes_a_retirement():
    reached = {ModelStatus().stage}
    for _ in ModelStage:
        reached = reached.union(*map(successors, reached))
    assert reached == set(ModelStage)
    for stage in (stage for stage in ModelStage if ModelStatus(stage=stage).ending):
        assert all(ModelStatus(stage=following).ending for following in successors(stage))
    assert successors(ModelStage.RETIRED) == {ModelStage.RETIRED}


@pytest.mark.parametrize(
    "events",
    [
        ("SEALED",),
        ("TRAINED", "TRAINED"),
        ("TRAINED", "AUDIT_PASSED"),
        ("TRAINED", "SEALED", "DESTROYED"),
        ("RETIREMENT_ORDERED", "RETIREMENT_ORDERED"),
        ("RETIREMENT_ORDERED", "DESTROYED", "AUDIT_PASSED"),
        ("RETIREMENT_ORDERED", "DESTROYED", "DAMAGED"),
    ],
    ids="-".join,
)
def test_an_illegal_transition_is_an_error(events):
    before = after(*events[:-1])
    with pytest.raises(ExpungeError, match=f"{events[-1]} .* {before.stage}$") as refusal:
        before.after(ModelEvent[events[-1]])
    assert refusal.value.reason is Reason.WRONG_STATE


def test_work_that_ends_after_an_order_to_retire_leaves_the_model_retiring():
    status = after("RETIREMENT_ORDERED", "TRAINED", "SEALED")
    assert (status.reported, status.audited, status.retirement) == ("retiring", True, "retirement_ordered")


def test_only_the_auditor_clears_a_lapse():
    status = after(
        "AUDIT_PASSED", "FAILED", "DAMAGED", "RECHECKED", "RETIREMENT_ORDERED", "DESTROYED", "REPAIRED"
    )
    assert status == ModelStatus(stage="retired", retirement="retirement_ordered", lapse="rechecked")
    assert not status.after(ModelEvent.RECHECKED, "").lapse


def test_a_change_that_fails_after_an_order_to_retire_does_not_hold_the_retirement_up(tmp_path, monkeypatch):
    with trained(tmp_path, data={"limit": 20}) as client:
        engine = client.fleet.servers["controller"].servicer.engine

        def retire_then_fail(*_):
            engine.administration.change("model", "retire")
            raise ExpungeError(Reason.BAD_PROOF, "the holder's answer is wrong")

        monkeypatch.setattr(engine.changes, "_erase", retire_then_fail)
        assert client.erase(client.population.members[0]).state == "erased"
        assert (client.model("model").state, client.model("model").failure) == ("retired", "")
