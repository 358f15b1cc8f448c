"""The two files that pass between a host and the certificate authority. Neither holds a private key."""

import hashlib
import tomllib
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AfterValidator, Field, model_validator

from expunge.errors import InputError, Reason
from expunge.evidence.dsse import Base64, pae
from expunge.runtime.config import CUSTOMER, IDENTITY, Address, Directory, Name, Settings
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import PARTY_ROLES, UNREADABLE, Caller, certificate_pem
from expunge.vocabulary import Role

_DIRECTORY_TYPE = "application/vnd.expunge.directory+toml"


def tls_public_key(point: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)


def _on_curve(point: bytes) -> bytes:
    tls_public_key(point)
    return point


RawKey = Annotated[Base64, Field(min_length=32, max_length=32)]


def fingerprint(text: str) -> str:
    """For two people to compare aloud."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    return " ".join(digest[start : start + 4] for start in range(0, 32, 4))


def credentials_of(role: Role, name: str) -> dict[str, Caller]:
    """The TLS credentials that a host needs, by folder. Customers, the auditor among them, share a name."""
    subject, customer = Caller(Role.SUBJECT, Role.SUBJECT), Caller(Role.CUSTOMER, Role.CUSTOMER)
    others: dict[Role, dict[str, Caller]] = {
        Role.AUDITOR: {IDENTITY: Caller(role, name), CUSTOMER: customer},
        Role.OPERATOR: {Role.OPERATOR: Caller(role, name), Role.SUBJECT: subject, Role.CUSTOMER: customer},
        Role.SUBJECT: {IDENTITY: subject},
        Role.CUSTOMER: {IDENTITY: customer},
    }
    return others.get(role, {IDENTITY: Caller(role, name)})


class KeyRequest(Settings):
    """A host's public keys, and who it says it is."""

    format: Literal[1] = 1
    role: Role
    name: Name
    address: Address | None = None
    signing_key: RawKey | None = None
    envelope_key: RawKey | None = None
    tls_keys: dict[str, Annotated[Base64, AfterValidator(_on_curve)]]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = {part is not None for part in (self.address, self.signing_key, self.envelope_key)}
        if given != {self.role in PARTY_ROLES}:
            raise ValueError(
                "a party has an address, a signing key and an envelope key, and a client has none"
            )
        if self.tls_keys.keys() != credentials_of(self.role, self.name).keys():
            raise ValueError(f"these are not the TLS keys that the role {self.role} needs")
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.toml())


class Bundle(Settings):
    """The signed directory. A bundle that answers a request also has that host's certificates."""

    format: Literal[1] = 1
    authority: str
    directory: str
    signature: Base64
    certificates: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def sign(cls, authority: Authority, directory: Directory, certificates: dict[str, str]) -> Self:
        text = directory.toml()
        return cls(
            authority=certificate_pem(authority.certificate).decode(),
            directory=text,
            signature=authority.key.sign(pae(_DIRECTORY_TYPE, text.encode()), ec.ECDSA(hashes.SHA256())),
            certificates=certificates,
        )

    def verify(self) -> Directory:
        """The directory, if all in the bundle is from the authority that it names."""
        try:
            authority = x509.load_pem_x509_certificate(self.authority.encode())
            if not isinstance(key := authority.public_key(), ec.EllipticCurvePublicKey):
                raise InvalidSignature
            signed = pae(_DIRECTORY_TYPE, self.directory.encode())
            key.verify(self.signature, signed, ec.ECDSA(hashes.SHA256()))
            for pem in (self.authority, *self.certificates.values()):
                x509.load_pem_x509_certificate(pem.encode()).verify_directly_issued_by(authority)
        except UNREADABLE:
            message = "the bundle was changed after the authority signed it"
            raise InputError(message, Reason.BAD_SIGNATURE) from None
        return Directory.parse(tomllib.loads(self.directory), "the bundle's directory")
