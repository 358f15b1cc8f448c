"""A party is restored from a backup that is older than a retraining, or was made in the middle of one."""

import pytest

from expunge.vocabulary import Right
from mishaps import MODELS, SMALL, assert_certified, assert_nobody_is_blamed, assert_serves, back_up, restore
from oracles import assert_trained_on, query, without
from simulations import trained, verdicts

PARTIES = ["controller", "auditor", "a", "b"]
PLAIN = [MODELS[0] | {"kind": "naive-bayes"}, MODELS[1]]


@pytest.mark.parametrize("moment", ["before", "sealed"])
@pytest.mark.parametrize("party", PARTIES)
def test_nothing_is_lost_and_nobody_comes_back(tmp_path, party, moment):
    with trained(tmp_path / "run", models=PLAIN, keep_records=True, **SMALL) as client:
        first, restricted, waiting, after, last = client.population.members[:5]
        backup, retrainings = (
            tmp_path / "backup",
            client.fleet.servers["controller"].servicer.engine.retrainings,
        )
        replace = retrainings.replace

        def back_up_and_replace(model):
            retrainings.replace = replace
            back_up(client, party, backup)
            replace(model)

        if moment == "before":
            back_up(client, party, backup)
        else:
            retrainings.replace = back_up_and_replace
        requests = [client.erase(first)]
        for subject, changes in ((restricted, {"kind": "exact", "settings": {"noise": 0}}), (waiting, {})):
            client.exercise(subject, Right.RESTRICT)
            client.retrain("model", **changes)
            client.settle()
        requests += [client.erase(restricted), client.erase(after)]
        restore(client, party, backup)
        members = without(client, first, restricted, waiting, after)
        assert_serves(client, members)
        assert_nobody_is_blamed(client)
        assert_certified(client, requests)
        assert [(m.spec.kind, m.spec.generation) for m in client.register().models] == [("exact", 2)] * 2
        assert client.exercise(waiting, Right.ACCESS).restricted
        assert verdicts(client.erase(waiting)) == {"model": "retrained", "copy": "retrained"}
        assert verdicts(client.erase(last)) == {"model": "verified", "copy": "verified"}
        assert_trained_on(client, "model", members[1:])
        assert [len(list((client.folder.party(name) / "keys").iterdir())) for name in PARTIES[1:]] == [
            1,
            1,
            1,
        ]
        for name in PARTIES[:2]:
            assert sorted(query(client.folder.party(name), "select name from models")) == [
                ("copy",),
                ("model",),
            ]
