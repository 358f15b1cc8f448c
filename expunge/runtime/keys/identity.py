"""Who a TLS certificate names, and reading and writing keys and certificates as PEM files."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge.errors import InputError
from expunge.runtime.storage.files import write_secret
from expunge.vocabulary import Role

PrivateKey = Ed25519PrivateKey | X25519PrivateKey | ec.EllipticCurvePrivateKey
Key = TypeVar("Key", bound=PrivateKey)

PARTY_ROLES = (Role.CONTROLLER, Role.PROCESSOR, Role.AUDITOR)
_SCHEME = "expunge://"
# What the library raises for bytes that are not the key or certificate that they should be.
UNREADABLE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion)


@dataclass(frozen=True)
class Caller:
    """Who a TLS certificate says its owner is."""

    role: Role
    name: str

    @property
    def uri(self) -> str:
        return f"{_SCHEME}{self.role}/{quote(self.name, safe='')}"

    @classmethod
    def from_uri(cls, uri: str) -> "Caller | None":
        role, _, name = uri.removeprefix(_SCHEME).partition("/")
        return cls(Role(role), unquote(name)) if uri.startswith(_SCHEME) and role in list(Role) else None


def host_name(party: str, generation: int = 0) -> str:
    """The DNS name in a party's certificate, which does not depend on where it runs.

    A certificate has the name of its own generation and of each earlier one. So a caller refuses revoked
    certificates, in the handshake, by asking for the name of the first generation that is not revoked.
    """
    name = f"{hashlib.sha256(party.encode()).hexdigest()[:32]}.expunge.invalid"
    return f"{generation}.{name}" if generation else name


def serial_of(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:x}"


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def new_tls_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def save_key(path: Path, key: Key) -> Key:
    write_secret(path, _key_pem(key))
    return key


def _key_pem(key: PrivateKey) -> bytes:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, form, serialization.NoEncryption())


def _load_key(key_type: type, path: Path) -> Any:
    with suppress(*UNREADABLE):
        if isinstance(key := serialization.load_pem_private_key(path.read_bytes(), None), key_type):
            return key
    raise InputError(f"{path} does not hold an {key_type.__name__} in PEM form")


load_tls_key: Callable[[Path], ec.EllipticCurvePrivateKey] = partial(_load_key, ec.EllipticCurvePrivateKey)
load_signing_key: Callable[[Path], Ed25519PrivateKey] = partial(_load_key, Ed25519PrivateKey)
load_envelope_key: Callable[[Path], X25519PrivateKey] = partial(_load_key, X25519PrivateKey)


def load_certificate(path: Path, issuer: x509.Certificate | None = None) -> x509.Certificate:
    """The certificate in a file, if the issuer signed it. With no issuer, it must be an authority's own."""
    with suppress(*UNREADABLE):
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        certificate.verify_directly_issued_by(issuer or certificate)
        return certificate
    expected = (
        "a certificate from the authority in the ca.pem beside it" if issuer else "an authority's certificate"
    )
    raise InputError(f"{path} is damaged: it does not hold {expected}")


def load_key_of(
    certificate: x509.Certificate, path: Path, certificate_path: Path
) -> ec.EllipticCurvePrivateKey:
    """The TLS key in a file. Raises `InputError` unless it is the one that the certificate is for."""
    if (key := load_tls_key(path)).public_key() != certificate.public_key():
        raise InputError(f"{path} is not the key that {certificate_path} certifies")
    return key


def public_key_pem(public_key: bytes) -> bytes:
    key = Ed25519PublicKey.from_public_bytes(public_key)
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def read_public_keys(path: Path) -> list[bytes]:
    """Every Ed25519 key in a PEM file."""
    marker = b"-----BEGIN"
    with suppress(*UNREADABLE):
        blocks = path.read_bytes().split(marker)[1:]
        keys = [serialization.load_pem_public_key(marker + block) for block in blocks]
        if raw := [key.public_bytes_raw() for key in keys if isinstance(key, Ed25519PublicKey)]:
            return raw
    raise InputError(f"{path} is not an Ed25519 public key in PEM form, such as a run's auditor.pub")


@dataclass(frozen=True)
class Credential:
    """What one side of a mutual TLS connection needs, in PEM."""

    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def load(cls, folder: Path) -> "Credential":
        """Read the folder's three files. One that is damaged, or does not fit the others, is named."""
        authority = load_certificate(folder / "ca.pem")
        certificate = load_certificate(folder / "tls.pem", authority)
        key = load_key_of(certificate, folder / "tls.key", folder / "tls.pem")
        return cls(certificate_pem(authority), certificate_pem(certificate), _key_pem(key))

    @property
    def authority_key(self) -> bytes:
        """The authority's public key, as a DER SubjectPublicKeyInfo."""
        key = x509.load_pem_x509_certificate(self.authority).public_key()
        return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)

    @property
    def expires(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc
