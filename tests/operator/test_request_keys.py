"""An erasure that is asked for again under one key."""

import pytest

from expunge_operator.client.rights import request_id_for
from simulations import trained


@pytest.mark.parametrize("by_controller", [False, True])
def test_a_repeat_makes_no_second_request(tmp_path, by_controller):
    with trained(tmp_path / "run", data={"limit": 24}, escrow=True) as client:
        subject, other = client.people.members[:2]
        first = client.request_erasure(subject, by_controller=by_controller, key="k")
        client.settle()
        again = client.request_erasure(subject, by_controller=by_controller, key="k")
        assert again.state == "erased"
        assert first.request_id == again.request_id == request_id_for("k", client.pseudonym(subject))
        client.request_erasure(other, by_controller=by_controller, key="k")
        assert len(client.requests()) == 2
