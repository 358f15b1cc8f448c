"""Backing parties up, restoring and damaging them, and checking that nothing false came of it."""

import shutil
import time

import numpy as np

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from oracles import probes, rebuilt_release

MODELS = [
    {"name": "model", "holder": "a"},
    {"name": "copy", "holder": "b", "source": "model", "relation": "replica"},
]
SMALL = {"processors": "ab", "data": {"limit": 24}, "recheck_seconds": 3600}


def back_up(client, party, to):
    """A copy of the whole folder. Between calls it is what a crash would leave."""
    with client.fleet.servers[party].party.store.transaction():
        shutil.copytree(client.folder.party(party), to)
    return to


def restore(client, party, backup, *, leaving=(), start=True):
    """Put a backup in place of a party's folder, but for the folders that are left as they are."""
    client.fleet.stop(party)
    home = client.folder.party(party)
    for path in home.iterdir():
        if path.name not in leaving:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(backup, home, ignore=shutil.ignore_patterns(*leaving), dirs_exist_ok=True)
    if start:
        client.fleet.start(party)


def spoil(path):
    path.write_bytes(path.read_bytes()[:-1])


def eventually(found):
    """Wait for something that the parties do by themselves."""
    deadline = time.monotonic() + 60
    while True:
        try:
            if result := found():
                return result
        except ExpungeError as error:
            assert error.transient and time.monotonic() < deadline, error
        assert time.monotonic() < deadline
        time.sleep(0.05)


def troubles(client):
    client.settle()
    return {trouble.party: trouble for trouble in client.register().troubles}


def assert_serves(client, subjects, models=("model", "copy")):
    encoded, features = probes(client)
    for model in models:
        np.testing.assert_allclose(
            eventually(lambda name=model: client.predict(name, encoded, check=False))[1],
            features @ rebuilt_release(client, client.model(model).spec.source or model, subjects),
            atol=1e-8,
        )


def assert_nobody_is_blamed(client):
    client.recheck()
    client.settle()
    register = client.register()
    assert ([model.failure for model in register.models if model.failure], register.log_alarm) == ([], "")
    assert [request.reason for request in client.requests() if request.state == "failed"] == []
    assert [entry for entry in client.log() if entry.startswith("revocation")] == []


def assert_certified(client, requests):
    """These requests are still erased, under the very certificates that they first got."""
    keys, log = client.folder.directory.auditor.signing_keys, client.log()
    for request in requests:
        now = client.request(request.request_id)
        assert (now.state, now.started_by, now.purposes) == ("erased", request.started_by, request.purposes)
        digests = {certificates.verify(r.certificate, keys).digest for r in (request, now)}
        assert [f"certificate {digest}" in log for digest in digests] == [True]
