"""Signed statements: protocol messages under an Ed25519 signature."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from google.protobuf.message import Message

from expunge.errors import ExpungeError, Reason
from expunge.evidence.dsse import pae
from expunge.protocol.wire import M, decode
from expunge.v1 import PartyKey, Signed
from expunge.vocabulary import Role


def payload_type(message_type: type[Message]) -> str:
    return f"application/vnd.{message_type.DESCRIPTOR.full_name}+protobuf"


def digest(signed: Signed) -> bytes:
    """The name by which one statement refers to another."""
    return hashlib.sha256(signed.payload).digest()


def is_valid(public_key: bytes, signature: bytes, data: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, data)
    except (InvalidSignature, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Signer:
    """A party's signing key, or a subject's, whose name is empty."""

    name: str
    key: Ed25519PrivateKey

    @property
    def public_key(self) -> bytes:
        return self.key.public_key().public_bytes_raw()

    def sign(self, statement: Message) -> Signed:
        label, payload = payload_type(type(statement)), statement.SerializeToString(deterministic=True)
        signature = self.key.sign(pae(label, payload))
        return Signed(payload_type=label, payload=payload, signer=self.name, signature=signature)


def peek(signed: Signed, message_type: type[M]) -> M:
    """The statement, with its signature unchecked."""
    if signed.payload_type != payload_type(message_type):
        raise ExpungeError(Reason.BAD_SIGNATURE, f"this is not a signed {message_type.__name__}")
    return decode(message_type, signed.payload)


def verify(signed: Signed, message_type: type[M], public_keys: Iterable[bytes]) -> M:
    """The statement, if one of these keys signed it. Raises `BAD_SIGNATURE` otherwise."""
    statement, data = peek(signed, message_type), pae(signed.payload_type, signed.payload)
    if not any(is_valid(key, signed.signature, data) for key in public_keys):
        raise ExpungeError(Reason.BAD_SIGNATURE, f"the signature on a {message_type.__name__} is not valid")
    return statement


class Keyring:
    """The parties' public keys and roles."""

    def __init__(self, parties: Iterable[PartyKey]) -> None:
        self.parties = {party.name: party for party in parties}

    def has(self, name: str, role: Role) -> bool:
        return name in self.parties and self.parties[name].role == role

    def verify(self, signed: Signed, message_type: type[M], role: Role, name: str | None = None) -> M:
        """The statement, if it was signed by a party in this role (and of this name)."""
        if not self.has(signed.signer, role) or name not in (None, signed.signer):
            expected = name or f"the {role}"
            raise ExpungeError(Reason.BAD_SIGNATURE, f"a {message_type.__name__} is not signed by {expected}")
        return verify(signed, message_type, self.parties[signed.signer].signing_keys)
