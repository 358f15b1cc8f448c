"""Looking into parties' folders, and rebuilding models without the product's mathematics."""

import sqlite3
from contextlib import closing

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sklearn.linear_model import Ridge

from expunge.protocol import wire
from expunge.v1.processor_pb2 import Shown


def openable(home):
    """Every blob in a party's folder that any of its remaining keys can open, by id."""
    keys, found = [path.read_bytes() for path in (home / "keys").iterdir()], {}
    for path in (home / "blobs").iterdir():
        for key in keys:
            try:
                found[path.name] = AESGCM(key).decrypt(bytes(12), path.read_bytes(), path.name.encode())
            except (InvalidTag, ValueError):
                continue
    return found


def everything_at(folder):
    """All the bytes that the parties of a run hold or can open, by where they are."""
    found = {str(p): p.read_bytes() for p in (folder / "parties").rglob("*") if p.is_file()}
    for home in (folder / "parties").iterdir():
        found |= {f"{home.name} opens {name}": data for name, data in openable(home).items()}
    return found


def query(home, sql, *values):
    with closing(sqlite3.connect(f"file:{home / 'store.sqlite'}?mode=ro", uri=True)) as database:
        return database.execute(sql, values).fetchall()


def _held(client, model):
    return stored_at(client.folder.party(client.model(model).spec.holder), model)


def stored_at(home, model):
    """The state, salt and draws in a holder's folder."""
    [(blob,)] = query(home, "select blob from holdings where model = ?", model)
    return Shown.FromString(openable(home)[blob])


def held_state(client, model):
    """The state that a model's holder has on disk."""
    return wire.unpack_state(_held(client, model).state)


def held_draws(client, model):
    """The draws of the release that a model's holder has on disk."""
    return np.frombuffer(_held(client, model).draws.data, "<f8")


def _steps(client, encoded, plain):
    """φ in whole numbers: an exact model's, or that of a kind that sees the `plain` record."""
    expanded = encoded if plain else client.population.schema.layout.expand(encoded)
    return np.column_stack([expanded.astype(np.int64), np.full(len(encoded), 1024)])


def rows_of(client, subjects, *, plain=False):
    """Whole-number features with the constant, and labels."""
    population = client.population
    rows = [row for subject in subjects for row in population.rows[subject]]
    return _steps(client, population.encoded[rows], plain), np.array(population.table.labels)[rows]


def rebuilt_sums(client, subjects):
    encoded, labels = rows_of(client, subjects)
    targets = (labels[:, None] == np.unique(labels)).astype(np.int64)
    # Doubles hold these sums exactly, and are far quicker than integers.
    gram = ((floats := encoded.astype(float)).T @ floats)[np.tril_indices(encoded.shape[1])]
    return {"gram": gram, "moments": encoded.T @ targets, "counts": targets.sum(axis=0)}


def rebuilt_weights(client, subjects):
    encoded, labels = rows_of(client, subjects)
    targets = (labels[:, None] == np.unique(labels)).astype(float)
    return (
        Ridge(alpha=1, fit_intercept=False).fit(encoded / 1024, targets).coef_.T.reshape(encoded.shape[1], -1)
    )


def rebuilt_release(client, model, subjects):
    """The weights that an exact model of these subjects must serve, given the draws that its holder has."""
    sums, draws = with_offsets(client, model, rebuilt_sums(client, subjects)), held_draws(client, model)
    hessian = np.eye(len(sums["moments"]))
    hessian[np.tril_indices_from(hessian)] += sums["gram"] / 1024**2
    lower = np.linalg.cholesky(hessian + np.tril(hessian, -1).T)
    noise = np.linalg.solve(lower.T, draws.reshape(len(lower), -1)) if draws.size else 0
    if model in client.offsets:
        return np.linalg.solve(lower @ lower.T, sums["moments"] / 1024) + noise
    return rebuilt_weights(client, subjects) + noise


def with_offsets(client, model, sums):
    """The sums plus the offsets that the model had when `note_offsets` first saw it, if it had any."""
    offsets = client.offsets[model].arrays if model in client.offsets else {}
    return sums | {name: sums.get(name, 0) + array for name, array in offsets.items()}


def assert_trained_on(client, model, subjects):
    """The exact model's stored sums are, byte for byte, those of these subjects alone, and its offsets."""
    held = held_state(client, model).arrays
    assert {name: a.tobytes() for name, a in held.items()} == {
        name: a.astype(float).tobytes()
        for name, a in with_offsets(client, model, rebuilt_sums(client, subjects)).items()
    }


def without(client, *erased):
    return [subject for subject in client.population.members if subject not in erased]


def probes(client, count=40, *, plain=False):
    """Encoded records, and their φ."""
    encoded = client.population.encoded[:count]
    return encoded, _steps(client, encoded, plain) / 1024
