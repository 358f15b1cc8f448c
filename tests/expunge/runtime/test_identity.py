import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from expunge.errors import InputError
from expunge.runtime.config import PartyConfig, join_address, split_address
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import (
    PARTY_ROLES,
    Caller,
    load_envelope_key,
    load_signing_key,
    new_tls_key,
    public_key_pem,
    read_public_keys,
)
from expunge.vocabulary import Role


@pytest.mark.parametrize("name", ["a", "St. Mary's / Zürich", "100%2F", "../auditor"])
def test_a_name_survives_a_certificate(name):
    owner = Caller(Role.PROCESSOR, name)
    made = Authority.create().certify(owner, new_tls_key().public_key())
    names = made.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [*map(Caller.from_uri, names.get_values_for_type(x509.UniformResourceIdentifier))] == [owner]


@pytest.mark.parametrize("uri", ["expunge://king/a", "spiffe://auditor/a", "auditor/a"])
def test_another_uri_names_nobody(uri):
    assert Caller.from_uri(uri) is None


@pytest.mark.parametrize("role", Role)
def test_only_a_party_can_serve(role):
    made = Authority.create().certify(Caller(role, "a"), new_tls_key().public_key())
    uses = made.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert (ExtendedKeyUsageOID.SERVER_AUTH in uses) == (role in PARTY_ROLES)


def test_the_auditors_customer_certificate_looks_like_any_other(network):
    own = x509.load_pem_x509_certificate((network.folder / "auditor/customer/tls.pem").read_bytes())
    other = network.authority.certify(Caller(Role.CUSTOMER, "customer"), new_tls_key().public_key())
    for part in ("subject", "not_valid_before_utc", "not_valid_after_utc"):
        assert getattr(own, part) == getattr(other, part)
    assert list(own.extensions) == list(other.extensions)


def test_private_keys_are_private_and_of_their_own_kind(network):
    identity = network.home / "identity"
    assert {path.stat().st_mode & 0o777 for path in identity.glob("*.key")} == {0o600}
    entry = network.directory.parties[-1]
    assert load_envelope_key(identity / "envelope.key").public_key().public_bytes_raw() == entry.envelope_key
    for wrong in ("envelope.key", "tls.pem"):
        with pytest.raises(InputError, match="Ed25519"):
            load_signing_key(identity / wrong)


def test_a_trust_file_holds_any_number_of_keys(network, tmp_path):
    keys = [entry.signing_keys[0] for entry in network.directory.parties]
    (path := tmp_path / "keys.pub").write_bytes(b"".join(map(public_key_pem, keys)))
    assert read_public_keys(path) == keys
    with pytest.raises(InputError, match="not an Ed25519 public key"):
        read_public_keys(network.home / "identity" / "signing.key")


def test_addresses():
    for address in ("[::1]:80", "host.example:65535"):
        assert join_address(*split_address(address)) == address
    for address in ("host", "::1:80", "host:65536", "unix:/tmp/socket", "a b:1"):
        with pytest.raises(InputError, match="listen"):
            PartyConfig.parse({"name": "a", "listen": address}, "party.toml")
    assert PartyConfig(name="a").listen.startswith("127.0.0.1:")
