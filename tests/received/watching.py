"""Watching who is sent escrow, its keys or its contents, among parties that run in threads."""

from contextlib import contextmanager
from unittest import mock

from expunge import v1 as pb
from expunge.evidence import escrow
from expunge.runtime.server import Server
from expunge_controller.subjects.record_store import ESCROW


@contextmanager
def watching():
    """Every message from now on, as who got it, its method and its bytes."""
    received, dispatch = [], Server.dispatch

    def recording(server, method, request, caller):
        received.append((server.party.name, method, request.SerializeToString()))
        reply = dispatch(server, method, request, caller)
        received.append((caller.name, method, reply.SerializeToString()))
        return reply

    with mock.patch.object(Server, "dispatch", recording):
        yield received


def who_got(received, secrets):
    return {who for who, _, data in received if any(secret in data for secret in secrets)}


def party(client, name="controller"):
    return client.fleet.servers[name].party


def stored(client):
    """By pseudonym, all the escrow that the controller has."""
    with party(client).store.transaction() as tx:
        items = ESCROW.get(tx, set(tx.scalars(ESCROW.pseudonyms)))
    return {pseudonym: pb.Envelope.FromString(data) for pseudonym, data in items.items()}


def secrets_in(client):
    """The ciphertexts of all escrow, its keys, and the records and salts inside."""
    auditor, ciphertexts, keys, inside = party(client, "auditor").envelope_key, [], [], []
    for pseudonym, envelope in stored(client).items():
        for part in escrow.parts_of(envelope):
            opening = escrow.decrypt(escrow.envelope_of(pseudonym, [part]), auditor)
            ciphertexts.append(part.ciphertext)
            keys.append(escrow.unwrap(pseudonym, part.key, auditor))
            inside += [opening.salt, opening.records.steps]
    return ciphertexts, keys, inside
