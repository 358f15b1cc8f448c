"""What customers are served has the auditor's noise in it, through the services."""

import numpy as np
import pytest

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.signing import peek
from expunge.models.releases import DEFAULT_NOISE
from expunge.protocol import wire
from expunge.v1 import Draws, Order
from expunge_operator import actions
from expunge_processor import changes, lead
from mishaps import MODELS, SMALL, assert_nobody_is_blamed, assert_serves, back_up, eventually, restore
from oracles import everything_at, held_draws, probes, rebuilt_weights, without
from simulations import expunge, started, trained, verdicts

BOTH_AUDITS = [{"name": "q1"}, {"name": "q2", "audit": "q2"}]


def stated_noise(client, request):
    keys = client.folder.directory.auditor.signing_keys
    findings = certificates.verify(request.certificate, keys).erasure.findings
    return {f.model: f.noise if f.HasField("noise") else None for f in findings}


def test_each_version_has_new_draws_which_outlast_a_restart_and_end_with_it(tmp_path):
    with trained(tmp_path, models=MODELS, **SMALL) as client:
        encoded, features = probes(client)
        first, served = held_draws(client, "model"), client.predict("model", encoded)[1]
        assert first.std() == pytest.approx(DEFAULT_NOISE, rel=0.3)
        assert np.abs(served - features @ rebuilt_weights(client, without(client))).max() > 0.05
        holders = {
            where.split()[0] for where, data in everything_at(tmp_path).items() if first.tobytes() in data
        }
        assert holders == {client.folder.party(name).name for name in ("a", "auditor")}
        for party in ("a", "auditor"):
            client.fleet.stop(party)
            client.fleet.start(party)
        np.testing.assert_array_equal(eventually(lambda: client.predict("model", encoded))[1], served)

        request = client.erase(gone := client.population.members[0])
        assert stated_noise(client, request) == {"model": DEFAULT_NOISE, "copy": DEFAULT_NOISE}
        assert_serves(client, without(client, gone))
        assert not (held_draws(client, "model") == first).any()
        assert not any(first[:2].tobytes() in data for data in everything_at(tmp_path).values())


def test_the_draws_of_neighbouring_versions_are_correlated(tmp_path):
    with trained(tmp_path, data={"limit": 40}) as client:
        series = [held_draws(client, "model")]
        for subject in client.population.members[:12]:
            client.erase(subject)
            series.append(held_draws(client, "model"))
        assert np.mean(np.array(series[1:]) * series[:-1]) / DEFAULT_NOISE**2 == pytest.approx(0.36, abs=0.2)


def test_with_no_noise_the_exact_model_is_served_and_the_certificate_says_so(tmp_path):
    models = [{"name": "bare", "settings": {"noise": 0}}, {"name": "usual"}]
    with trained(tmp_path, models=models, data={"limit": 24}) as client:
        request, (encoded, features) = client.erase(gone := client.population.members[0]), probes(client)
        exact = features @ rebuilt_weights(client, without(client, gone))
        np.testing.assert_allclose(client.predict("bare", encoded)[1], exact, atol=1e-9)
        assert stated_noise(client, request) == {"bare": 0, "usual": DEFAULT_NOISE}
        (file := tmp_path / "certificate.json").write_text(request.certificate)
    said = " ".join(expunge("verify", file, "--trust", tmp_path / "auditor.pub", code=3).stdout.split())
    assert "noise 0.35" in said and "bare is served without noise" in said and "usual is served" not in said


def _none(honest):
    return None


def _own(honest):
    return Draws(values=wire.pack_array(wire.unpack_array(honest.values) / 100), statement=honest.statement)


@pytest.mark.parametrize("choice", [_none, _own, "earlier"])
def test_a_holder_that_chooses_its_draws_fails_the_audit(tmp_path, monkeypatch, choice):
    fetch, given = changes.fetch_draws, {}

    def fetch_falsely(party, order, kind, state):
        honest = fetch(party, order, kind, state)
        first = given.setdefault(peek(order, Order).model.name, honest)
        return first if choice == "earlier" or first is honest else choice(honest)

    monkeypatch.setattr(changes, "fetch_draws", fetch_falsely)
    monkeypatch.setattr(lead, "fetch_draws", fetch_falsely)
    with trained(tmp_path, models=BOTH_AUDITS, data={"limit": 24}) as client:
        request = client.erase(client.population.members[0])
        assert (request.state, verdicts(request)) == ("failed", {"q1": "failed", "q2": "failed"})
        assert all("noise that the auditor drew" in finding.reason for finding in request.findings)


def test_a_model_without_the_auditors_draws_is_not_sealed(tmp_path, monkeypatch):
    monkeypatch.setattr(lead, "fetch_draws", lambda *_: None)
    with started(tmp_path, data={"limit": 24}) as stage:
        actions.set_up(stage)
        assert "noise that the auditor drew" in stage.client.model("model").reason


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_auditor_restored_as_the_holder_fetches_its_draws_blames_nobody(tmp_path, monkeypatch, moment):
    fetch, struck = changes.fetch_draws, []

    with trained(tmp_path / "run", models=MODELS, **SMALL) as client:
        backup = back_up(client, "auditor", tmp_path / "backup")

        def fetch_across_a_restore(*arguments):
            draws = fetch(*arguments) if struck or moment == "after" else None
            if not struck:
                struck.append(restore(client, "auditor", backup))
            if draws is None:
                raise ExpungeError(Reason.UNAVAILABLE, "the auditor is down")
            return draws

        monkeypatch.setattr(changes, "fetch_draws", fetch_across_a_restore)
        request_id = client.erase(gone := client.population.members[0]).request_id
        eventually(lambda: client.request(request_id).state == "erased")
        assert_serves(client, without(client, gone))
        assert_nobody_is_blamed(client)
