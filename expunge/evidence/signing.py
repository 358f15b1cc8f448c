"""Signed statements: protocol messages under an Ed25519 signature, which libsodium makes and checks."""

import hashlib
from collections.abc import Iterable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import Message
from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_seed_keypair
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from expunge.errors import ExpungeError, Reason
from expunge.evidence.dsse import pae
from expunge.protocol.messages import M, decode
from expunge.v1 import PartyKey, Signed
from expunge.vocabulary import Role

_KEY_BYTES = 32
# Grants, orders and checkpoints are checked again and again, so the latest valid signatures are remembered.
_valid: set[tuple[bytes, bytes, bytes]] = set()
_REMEMBERED = 1_024


def payload_type(message_type: type[Message]) -> str:
    return f"application/vnd.{message_type.DESCRIPTOR.full_name}+protobuf"


def digest(signed: Signed) -> bytes:
    """The name by which one statement refers to another."""
    return hashlib.sha256(signed.payload).digest()


def is_valid(public_key: bytes, signature: bytes, data: bytes) -> bool:
    """Whether this key signed the data. No signature is valid under a key for which anyone could sign."""
    if (checked := (public_key, signature, hashlib.sha256(data).digest())) in _valid:
        return True
    try:
        VerifyKey(public_key).verify(data, signature)
    except CryptoError:
        return False
    if len(_valid) >= _REMEMBERED:
        _valid.clear()
    _valid.add(checked)
    return True


class Signer:
    """A party's signing key, or a subject's, whose name is empty. `key` may be the key's 32 bytes."""

    __slots__ = ("_pair", "name")

    def __init__(self, name: str, key: Ed25519PrivateKey | bytes) -> None:
        self.name = name
        self._pair = crypto_sign_seed_keypair(key if isinstance(key, bytes) else key.private_bytes_raw())[1]

    @property
    def private_key(self) -> bytes:
        """The 32 bytes that a kit stores."""
        return self._pair[:_KEY_BYTES]

    @property
    def public_key(self) -> bytes:
        return self._pair[_KEY_BYTES:]

    @property
    def key(self) -> Ed25519PrivateKey:
        """The key as the `cryptography` package has it."""
        return Ed25519PrivateKey.from_private_bytes(self.private_key)

    def signature(self, data: bytes) -> bytes:
        """The bare signature of these bytes."""
        return crypto_sign(data, self._pair)[:crypto_sign_BYTES]

    def sign(self, statement: Message) -> Signed:
        label, payload = payload_type(type(statement)), statement.SerializeToString(deterministic=True)
        signature = self.signature(pae(label, payload))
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
