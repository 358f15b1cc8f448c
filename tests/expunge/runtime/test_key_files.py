"""TLS certificates follow RFC 5280, and a damaged key or certificate is named."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from expunge.errors import InputError
from expunge.runtime.keys import host as host_keys
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller, Credential
from expunge.runtime.keys.issuing import create_authority, open_authority
from expunge.vocabulary import Role

CUSTOMER = Caller(Role.CUSTOMER, "customer")


def openssl_verify(folder, *options):
    command = ["openssl", "verify", *options, "-CAfile", folder / "ca.pem", folder / "tls.pem"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("role", Role)
def test_openssl_accepts_every_roles_certificate_strictly(role, tmp_path):
    Authority.create().issue(Caller(role, "a"), tmp_path)
    openssl_verify(tmp_path, "-x509_strict", "-check_ss_sig", "-purpose", "sslclient")
    if role is Role.PROCESSOR:
        openssl_verify(tmp_path, "-x509_strict", "-purpose", "sslserver")


def test_an_authority_with_no_key_identifier_issues_customers_that_look_like_its_earlier_ones(tmp_path):
    made = Authority.create()
    own = made.certificate
    bare = x509.CertificateBuilder(
        own.issuer, own.subject, own.public_key(), 1, own.not_valid_before_utc, own.not_valid_after_utc
    ).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    issued = replace(made, certificate=bare.sign(made.key, hashes.SHA256())).issue(CUSTOMER, tmp_path)
    assert [type(e.value) for e in issued.extensions] == [x509.SubjectAlternativeName, x509.ExtendedKeyUsage]
    openssl_verify(tmp_path)


def certify(root, *, rotation):
    request = host_keys.make_keys(root / "host", Role.AUDITOR, "a", "127.0.0.1:1", new_envelope=False)
    with open_authority(root / "ca") as issuer:
        made = issuer.issue(request, rotation=rotation, days=1)
    return issuer.bundle(made)


@pytest.fixture
def root(tmp_path):
    """An authority, and an auditor that it has certified."""
    create_authority(tmp_path / "ca")
    host_keys.install(tmp_path / "host", certify(tmp_path, rotation=False))
    (tmp_path / "host/party.toml").touch()
    return tmp_path


def damaged(data):
    """Empty, torn, not text, and with one letter changed near the end, where the key or signature is."""
    at = data.rindex(b"-----END") - 14
    while not data[at - 1 : at + 1].isalnum():
        at -= 1
    changed = data[:at] + (b"B" if data[at : at + 1] == b"A" else b"A") + data[at + 1 :]
    return b"", data[: len(data) // 2], b"\xff" * 300, changed


def reopen_authority(root):
    with open_authority(root / "ca"):
        pass


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("host/identity/ca.pem", lambda root: Credential.load(root / "host/identity")),
        ("host/identity/tls.pem", lambda root: Credential.load(root / "host/identity")),
        ("host/identity/tls.key", lambda root: Credential.load(root / "host/identity")),
        (
            "host/identity/tls.pem",
            lambda root: host_keys.check_folder(root / "host/party.toml", Role.AUDITOR),
        ),
        ("host/customer/ca.pem", lambda root: host_keys.install(root / "host", certify(root, rotation=True))),
        ("ca/ca.pem", reopen_authority),
        ("ca/ca.key", reopen_authority),
        ("ca/ledger.toml", reopen_authority),
    ],
)
def test_a_damaged_file_is_named(root, name, use):
    published = (root / "ca/auditor.pub").read_bytes()
    for data in damaged((root / name).read_bytes()):
        (root / name).write_bytes(data)
        with pytest.raises(InputError, match=f"^{root / name}"):
            use(root)
        assert (root / "ca/auditor.pub").read_bytes().startswith(published)


def test_a_key_that_its_certificate_does_not_certify_is_named(root):
    shutil.copy(root / "host/customer/tls.key", root / "host/identity")
    with pytest.raises(InputError, match=r"identity/tls\.key is not the key that .*tls\.pem certifies"):
        Credential.load(root / "host/identity")


@pytest.mark.parametrize("name", ["identity/tls.key", "identity/signing.key", "identity/envelope.key"])
def test_a_damaged_new_key_never_replaces_one_that_works(root, name):
    bundle, working = certify(root, rotation=True), (root / "host" / name).read_bytes()
    for data in damaged((pending := root / "host/pending" / name).read_bytes()):
        pending.write_bytes(data)
        with pytest.raises(InputError, match=f"^{pending}"):
            host_keys.install(root / "host", bundle)
        assert (root / "host" / name).read_bytes() == working
