"""An operator plays no events, and still refuses a mistake in one that would change the set-up."""

from typing import get_args

import pytest

from expunge.errors import InputError
from expunge_operator.plan import Plan
from expunge_operator.plan.events import EVENTS
from expunge_sim.events import AnyEvent


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"do": "train", "name": "m", "kind": "local-tree"}, "should match"),
        ({"do": "model", "name": "m", "knd": "local-tree"}, "knd: no such setting"),
        ({"do": "model", "name": "m", "sites": ["nobody"]}, "no processor called 'nobody'"),
        ({"do": "erase", "subjects": 5}, "subjects"),
    ],
)
def test_a_mistaken_event_is_named(event, cause):
    with pytest.raises(InputError, match=cause):
        Plan.parse({"data": {"bundled": "iris"}, "events": [event]}, "the plan")


def test_the_operator_knows_every_event_by_name():
    classes = get_args(get_args(AnyEvent)[0])
    assert set(EVENTS.split("|")) == {
        do for each in classes for do in get_args(each.model_fields["do"].annotation)
    }
