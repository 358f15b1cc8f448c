"""A kind that another package adds: the example, installed by pip, from its contract to a certificate."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from sklearn.datasets import load_wine

from checkout import ROOT
from expunge.errors import ExpungeError
from expunge.models import catalogue
from expunge.models.contract import check_kind
from expunge_operator.plan import ModelPlan
from mishaps import assert_certified, assert_nobody_is_blamed, eventually
from simulations import expunge, result_in, trained, verdicts

EXAMPLE = ROOT / "examples" / "nearest_median"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that the example is installed in. It is built from a copy, since building leaves files."""
    home = tmp_path_factory.mktemp("added")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet"
    source = shutil.copytree(EXAMPLE, home / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", home / "site", source], check=True
    )
    return home / "site"


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    catalogue._added.cache_clear()
    yield
    catalogue._added.cache_clear()


def test_the_example_is_short_and_keeps_the_contract(installed):
    assert sum(len(path.read_text().splitlines()) for path in EXAMPLE.glob("*.*") if path.is_file()) < 80
    check_kind(catalogue.kind_named("nearest-median", {"distance": "euclidean"}))


def test_an_erasure_from_it_is_certified_across_processes(site, tmp_path):
    load_wine(as_frame=True).frame.to_csv(tmp_path / "wine.csv", index=False)
    run, with_package = tmp_path / "run", os.environ | {"PYTHONPATH": str(site)}
    arguments = "run", tmp_path / "wine.csv", "--label", "target", "--erase", 17, "--out", run
    arguments += "--model", "nearest-median", "--set", "distance=euclidean", "--set", "levels=9"
    assert "install its package" in expunge(*arguments, code=2).stderr
    expunge(*arguments, env=with_package)
    result = result_in(run)
    (model,), (request,) = result["models"], result["requests"]
    assert (model["kind"], model["guarantee"]) == ("nearest-median", "exact") and model[
        "accuracy_after"
    ] > 0.8
    assert len({party["pid"] for party in result["parties"]}) == 5
    # Whoever checks a certificate needs no package.
    said = expunge("verify", run / request["certificate"], "--trust", run / "auditor.pub").stdout
    assert "(nearest-median) at site-1, verified" in " ".join(said.split())


def test_a_party_without_the_package_holds_up_erasure_and_blames_nobody(
    site, installed, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(site))
    model = {"name": "model", "kind": "nearest-median", "settings": {"distance": "euclidean"}}
    with trained(tmp_path, processes=True, models=[model]) as client:
        assert client.model("model").spec.text_settings == {"distance": "euclidean"}
        with pytest.raises(ExpungeError, match="a different model"):
            client.create_model(ModelPlan(**model | {"settings": {"distance": "cityblock"}}))
        requests, client.wait_seconds = [client.erase(client.population.members[9])], 1
        for party, subject in zip(("auditor", "a", "controller"), client.population.members, strict=False):
            client.fleet.stop(party)
            with monkeypatch.context() as patch:
                patch.delenv("PYTHONPATH")
                client.fleet.start(party)
            with suppress(ExpungeError):
                client.recheck()
            waiting = client.erase(subject)
            assert (party, waiting.state, waiting.certificate) == (party, "waiting", "")
            assert "no model kind 'nearest-median'" in waiting.reason
            client.fleet.stop(party)
            client.fleet.start(party)
            requests.append(
                eventually(lambda r=waiting: (now := client.request(r.request_id)).certificate and now)
            )
            assert verdicts(requests[-1]) == {"model": "verified"}
        assert_nobody_is_blamed(client)
        assert_certified(client, requests)
