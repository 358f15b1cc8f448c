"""Signing OpenDSR's responses and callbacks, with the key of an X.509 certificate."""

import base64
import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import NameOID

from expunge.errors import InputError
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import UNREADABLE, certificate_pem
from expunge.runtime.storage.files import replace_file
from expunge_gateway.config import GatewayConfig

# The key and certificates of a gateway that was given none.
OWN = "signing.pem"
# The specification has its earlier name honoured too.
_NAMES = ("OpenDSR", "OpenGDPR")


class ResponseSigner:
    """It uses the signing certificate, or else the TLS one, or else one that it makes for itself."""

    def __init__(self, folder: Path, config: GatewayConfig) -> None:
        self._domain = config.domain
        certificate = folder / (config.signing_certificate or config.tls_certificate or OWN)
        key = folder / (config.signing_key or config.tls_key or OWN)
        if key == folder / OWN and not key.exists():
            replace_file(key, _new_key_and_certificates(config.domain), 0o600)
        try:
            chain = x509.load_pem_x509_certificates(certificate.read_bytes())
            private = serialization.load_pem_private_key(key.read_bytes(), None)
        except UNREADABLE:
            raise InputError(
                f"{certificate} must hold a certificate, and {key} its key, in PEM with no password"
            ) from None
        if not isinstance(private, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise InputError(f"{key} must be an RSA or ECDSA key, as OpenDSR requires")
        if private.public_key() != chain[0].public_key():
            raise InputError(f"{key} is not the key that {certificate} certifies")
        self._key = private
        self.chain = b"".join(map(certificate_pem, chain))
        """In PEM, with the gateway's own certificate first."""

    def sign(self, body: bytes) -> str:
        """In base64, over SHA-256: PKCS #1 v1.5 for an RSA key, and otherwise ECDSA."""
        if isinstance(self._key, rsa.RSAPrivateKey):
            signature = self._key.sign(body, padding.PKCS1v15(), hashes.SHA256())
        else:
            signature = self._key.sign(body, ec.ECDSA(hashes.SHA256()))
        return base64.b64encode(signature).decode()

    def headers(self, body: bytes) -> dict[str, str]:
        """Those that go with this body."""
        values = {"Processor-Domain": self._domain, "Signature": self.sign(body)}
        return {f"X-{name}-{header}": value for name in _NAMES for header, value in values.items()}


def _new_key_and_certificates(domain: str) -> bytes:
    """RSA, which every receiver can verify. The authority's key is not kept."""
    key, authority = rsa.generate_private_key(65_537, 3_072), Authority.create()
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(domain))
    except ValueError:
        name = x509.DNSName(domain)
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(authority.certificate.subject)
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Expunge gateway")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(hours=1))
        .not_valid_after(authority.certificate.not_valid_after_utc)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .sign(authority.key, hashes.SHA256())
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return secret + certificate_pem(certificate) + certificate_pem(authority.certificate)
