"""With `train_together`, every trained model is ordered before the first is waited for."""

import pytest

from expunge_operator import actions
from simulations import started

MODELS = [
    {"name": "first"},
    {"name": "copy", "source": "first", "relation": "replica", "holder": "b"},
    {"name": "second"},
]


@pytest.mark.parametrize(("together", "early"), [(False, {"first"}), (True, {"first", "second"})])
def test_what_is_ordered_before_the_first_wait(tmp_path, monkeypatch, together, early):
    ordered, finish = [], actions.finish_model

    def finish_model(session, *arguments):
        ordered.append({model.spec.name for model in session.client.register().models})
        finish(session, *arguments)

    monkeypatch.setattr(actions, "finish_model", finish_model)
    with started(tmp_path, processors=("a", "b"), models=MODELS, train_together=together) as stage:
        actions.set_up(stage)
        assert ordered[0] == early and stage.unmet == []
        assert [model.state for model in stage.client.register().models] == ["serving"] * 3
