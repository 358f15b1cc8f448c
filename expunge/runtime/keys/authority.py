"""The certificate authority, which signs the TLS certificate of each party and client."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from expunge.runtime.keys import identity
from expunge.vocabulary import Role


@dataclass(frozen=True)
class Authority:
    """The key that signs a deployment's TLS certificates and directories, and its own certificate."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> "Authority":
        key, name, now = identity.new_tls_key(), _common_name("Expunge authority"), datetime.now(UTC)
        builder = (
            _builder(name, name, key.public_key(), now - timedelta(hours=1), now + timedelta(days=3650))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(authority=True), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        return cls(key, builder.sign(key, hashes.SHA256()))

    @classmethod
    def load(cls, key: Path, certificate: Path) -> "Authority":
        parsed = identity.load_certificate(certificate)
        return cls(identity.load_key_of(parsed, key, certificate), parsed)

    def certify(
        self,
        owner: identity.Caller,
        key: ec.EllipticCurvePublicKey,
        *,
        days: int = 365,
        generation: int = 0,
        also: Iterable[x509.GeneralName] = (),
    ) -> x509.Certificate:
        """A TLS certificate. Only a party's may be used to serve."""
        names = [x509.UniformResourceIdentifier(owner.uri), *also]
        uses, expires = [ExtendedKeyUsageOID.CLIENT_AUTH], datetime.now(UTC) + timedelta(days=days)
        if owner.role in identity.PARTY_ROLES:
            names += [
                x509.DNSName(identity.host_name(owner.name, earlier)) for earlier in range(generation + 1)
            ]
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        if owner.role is Role.CUSTOMER:
            # Exact dates would link the auditor's customer certificate to its own.
            expires = datetime(expires.year + 1, 1, 1, tzinfo=UTC)
        start, end = self.certificate.not_valid_before_utc, min(expires, self.certificate.not_valid_after_utc)
        builder = _builder(self.certificate.subject, _common_name(owner.role), key, start, end)
        # Every customer of one authority must have the same extensions, or the auditor's would stand out
        # after a rotation. So an authority whose own certificate has no key identifier never adds these.
        with suppress(x509.ExtensionNotFound):
            own = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
            issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
            builder = (
                builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
                .add_extension(_key_usage(authority=False), critical=True)
                .add_extension(issuer, critical=False)
            )
        return (
            builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .sign(self.key, hashes.SHA256())
        )

    def issue(
        self, owner: identity.Caller, folder: Path, *, days: int = 365, also: Iterable[x509.GeneralName] = ()
    ) -> x509.Certificate:
        """Write a new TLS credential, key and all, into the folder."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = identity.save_key(folder / "tls.key", identity.new_tls_key())
        certificate = self.certify(owner, key.public_key(), days=days, also=also)
        (folder / "tls.pem").write_bytes(identity.certificate_pem(certificate))
        (folder / "ca.pem").write_bytes(identity.certificate_pem(self.certificate))
        return certificate


def _builder(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePublicKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), start, end)


def _key_usage(*, authority: bool) -> x509.KeyUsage:
    """An authority signs directories as well as certificates."""
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
