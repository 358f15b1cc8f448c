"""For tests of corrections: asking for one, and looking for the records that it replaced."""

from dataclasses import replace
from unittest import mock

from expunge.protocol import wire
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_sim.events.corrections import correct
from mishaps import MODELS, assert_nobody_is_blamed, assert_serves
from oracles import assert_trained_on, everything_at, without
from simulations import bundled, trained, verdicts

# Few columns keep the models small.
NARROW = {"limit": 24, "skip": list(bundled("breast-cancer").columns)[6:-1]}
SETTINGS = {"processors": "ab", "data": NARROW, "recheck_seconds": 3600, "models": MODELS}


def rows_like(client, subject, other, label=None):
    """Another person's rows, as this subject's. Choose an outsider, whose records no party has."""
    rows = client.population.table.of_subjects([str(other)])
    return replace(
        rows, subjects=[subject] * len(rows.labels), labels=[label or each for each in rows.labels]
    )


def outsiders(client):
    """People of the data who are not enrolled."""
    taken = {*client.population.members, *client.population.held_out}
    return [subject for subject in client.population.rows if subject not in taken]


def ask(client, subject, other=None, *, label=None, add=False):
    """Request a correction to another person's rows or a new label, without waiting."""
    return correct(client, subject, rows_like(client, subject, other or subject, label), add=add)


def rectified(client, subject, other=None, **how):
    """The same, and the request once nothing more can be done."""
    request_id = ask(client, subject, other, **how).request_id
    client.settle()
    client.follow_corrections(subject)
    return client.request(request_id)


def encoded(client, subject):
    """A subject's records as the parties store them, while the simulator's data has them."""
    return wire.pack_encoded(client.population.encoded[client.population.rows[subject]])


def holders_of(client, steps):
    """Where a party has these encoded records, in a file or in a blob that it can open."""
    return [where for where, data in everything_at(client.folder.path).items() if steps in data]


def assert_erasable(client, subject):
    """The model and its copy serve the corrected records, which then erase the subject."""
    assert_serves(client, without(client))
    assert verdicts(client.erase(subject)) == {"model": "verified", "copy": "verified"}
    assert_trained_on(client, "model", without(client, subject))
    assert_nobody_is_blamed(client)


def running(path, **settings):
    return trained(path, **SETTINGS | {"models": MODELS[:1]} | settings)


def keys_of(client):
    return client.folder.directory.auditor.signing_keys


def assert_rebuilt(client, *erased, models=("model", "copy")):
    assert_trained_on(client, "model", without(client, *erased))
    assert_serves(client, without(client, *erased), models)


def no_model_changes():
    """Corrections are admitted, and go no further."""
    return mock.patch.object(ModelCorrections, "change", return_value=False)
