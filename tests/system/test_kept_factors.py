"""Holders and auditors that keep a Hessian's factor from one erasure to the next."""

import gc

import pytest

from expunge.models.predictor import Erasure
from expunge.models.summation import downdates
from expunge_auditor import snapshots
from expunge_processor import holdings
from tests.mishaps import eventually
from tests.simulations import trained, verdicts


@pytest.fixture
def downdated(monkeypatch):
    """The number of records in each downdate, by any party, of a model however narrow."""
    calls, downdate = [], downdates.downdate

    def counted(lower, rows):
        calls.append(len(rows))
        return downdate(lower, rows)

    monkeypatch.setattr(downdates, "LEAST_WIDTH", 1)
    monkeypatch.setattr(downdates, "COLUMNS_A_RECORD", 1)
    monkeypatch.setattr(downdates, "downdate", counted)
    return calls


def test_parties_agree_whichever_has_restarted(tmp_path, downdated, monkeypatch):
    monkeypatch.setattr(holdings, "_LARGE_STATE", 0)
    models = [
        {"name": "m", "settings": {"l2": 100}},
        {"name": "copy", "source": "m", "relation": "replica", "holder": "a"},
        {"name": "bare", "settings": {"l2": 100, "noise": 0}},
        {"name": "hidden", "settings": {"l2": 100}, "audit": "q2"},
    ]
    with trained(tmp_path, models=models) as client:
        hashed, commit_state = [], snapshots.commit_state
        monkeypatch.setattr(snapshots, "commit_state", lambda *both: hashed.append(1) or commit_state(*both))
        for subject, (restarted, parties) in enumerate([("", 0), ("", 2), ("auditor", 1), ("a", 1), ("", 2)]):
            if restarted:
                client.fleet.stop(restarted)
                client.fleet.start(restarted)
            downdated.clear()
            hashed.clear()
            request = client.erase(client.population.members[subject])
            assert verdicts(request) == dict.fromkeys(("m", "copy", "bare", "hidden"), "verified")
            assert downdated == [1] * parties
            assert [finding.relative_error for finding in request.findings if finding.model == "m"] == [0]
            # The auditor had the hash of m ready.
            assert len(hashed) == 2
            # Nobody still has the records that were taken out of a factor.
            eventually(lambda: not any(type(each) is Erasure for each in gc.get_objects()))
