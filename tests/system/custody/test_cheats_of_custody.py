"""A custodian or a controller that cheats gets no certificate, and the request ends once it is repaired."""

import pytest

from custodians import BOTH, custodians
from expunge_sim.cheats import OF_CUSTODY

CAUGHT = {
    "supplies-false-records": ("south", "waiting", "what south supplied cannot be used"),
    "keeps-records": ("south", "failed", "south has not signed for destroying the subject's records"),
    "skips-custodian": ("controller", "failed", "the auditor withholds the certificate"),
}


@pytest.mark.parametrize("cheat", OF_CUSTODY)
def test_no_cheat_of_custody_is_certified(tmp_path, cheat):
    party, state, reason = CAUGHT[cheat]
    dishonest = {"name": party, "cheat": cheat}
    plan = (
        {"controller": dishonest} if party == "controller" else {"processors": ("lead", "north", dishonest)}
    )
    with custodians(tmp_path, **plan) as sites:
        sites.set_up()
        request = sites.erase(BOTH)
        assert (request.state, request.certificate, sites.client.log()) == (state, "", [])
        assert reason in request.reason and sites.kit_file("south", BOTH).exists()
        sites.client.fleet.repair(party)
        assert sites.erase(BOTH).state in ("erased", "refused")
        assert sites.outcome(request.request_id).state == "erased"
        assert not sites.kit_file("south", BOTH).exists()
        sites.assert_trained_on(sites.without(BOTH))
