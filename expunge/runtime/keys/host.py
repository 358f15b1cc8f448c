"""A host's own keys. They are made where they are used, and wait in `pending/` until they are certified."""

import shutil
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from expunge.errors import InputError, Reason
from expunge.runtime.config import CONFIG, DIRECTORY, IDENTITY, Directory
from expunge.runtime.keys import identity
from expunge.runtime.keys.bundles import Bundle, KeyRequest, credentials_of, tls_public_key
from expunge.runtime.storage.files import replace_secret
from expunge.vocabulary import Role

REQUEST = "request.toml"
PENDING = "pending"


def make_keys(home: Path, role: Role, name: str, address: str | None, *, new_envelope: bool) -> KeyRequest:
    """Write new keys and the request for them. The keys in use are left as they are."""
    tls = {folder: identity.new_tls_key() for folder in credentials_of(role, name)}
    points = {
        folder: key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
        for folder, key in tls.items()
    }
    keys: dict[Path, identity.PrivateKey] = {Path(folder, "tls.key"): key for folder, key in tls.items()}
    values: dict[str, object] = {"role": role, "name": name, "address": address, "tls_keys": points}
    if role in identity.PARTY_ROLES:
        in_use = home / IDENTITY / "envelope.key"
        reuse = in_use.exists() and not new_envelope
        envelope = identity.load_envelope_key(in_use) if reuse else X25519PrivateKey.generate()
        for use, key in (("signing", Ed25519PrivateKey.generate()), ("envelope", envelope)):
            keys[Path(IDENTITY, f"{use}.key")] = key
            values[f"{use}_key"] = key.public_key().public_bytes_raw()
    request = KeyRequest.parse(values, "the request")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.rmtree(home / PENDING, ignore_errors=True)
    for place, private in keys.items():
        (home / PENDING / place).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        identity.save_key(home / PENDING / place, private)
    (home / REQUEST).write_text(request.toml(), encoding="utf-8")
    return request


def install(home: Path, bundle: Bundle) -> Directory:
    """Take up a bundle, and return the directory now in force. After a crash, install it again."""
    request, directory = KeyRequest.load(home / REQUEST), bundle.verify()
    pinned = home / min(request.tls_keys) / "ca.pem"
    if (
        pinned.exists()
        and identity.certificate_pem(identity.load_certificate(pinned)).decode() != bundle.authority
    ):
        raise InputError(f"the bundle is from another authority than {pinned}", Reason.BAD_SIGNATURE)
    known = Directory.load(home / DIRECTORY) if (home / DIRECTORY).exists() else None
    if bundle.certificates:
        _install_keys(home, request, bundle)
    elif known is None:
        raise InputError(f"{home} has no certificate yet; first install the bundle that answers its request")
    elif directory.serial < known.serial:
        raise InputError(
            f"the bundle has directory {directory.serial}, and {home} has {known.serial} already"
        )
    if known and known.serial > directory.serial:
        directory = known
    # A running party watches this file, so it comes last.
    replace_secret(home / DIRECTORY, directory.toml().encode())
    if bundle.certificates:
        shutil.rmtree(home / PENDING, ignore_errors=True)
    return directory


def check_folder(config: Path, role: Role) -> None:
    """Refuse to serve from a folder that is not yet certified, or is another role's."""
    if not config.is_file():
        raise InputError(f"{config} is not a file; give the {CONFIG} in a party's folder", Reason.NOT_FOUND)
    if not (path := config.parent / IDENTITY / "tls.pem").exists():
        raise InputError(f"{config.parent} has no certificate yet; `expunge keys install` gives it one")
    names = identity.load_certificate(path, identity.load_certificate(path.with_name("ca.pem"))).extensions
    uris = names.get_extension_for_class(x509.SubjectAlternativeName).value
    owner = identity.Caller.from_uri(uris.get_values_for_type(x509.UniformResourceIdentifier)[0])
    if owner is None or owner.role is not role:
        raise InputError(f"{config.parent} holds the keys of the {owner and owner.role}, not of the {role}")


def _install_keys(home: Path, request: KeyRequest, bundle: Bundle) -> None:
    certified = {
        folder: x509.load_pem_x509_certificate(pem.encode()).public_key()
        for folder, pem in bundle.certificates.items()
    }
    if certified != {folder: tls_public_key(point) for folder, point in request.tls_keys.items()}:
        raise InputError(f"the bundle answers another request than {home / REQUEST}")
    _check_keys(home, request)
    for folder, pem in bundle.certificates.items():
        (home / folder).mkdir(mode=0o700, exist_ok=True)
        for key in (home / PENDING / folder).glob("*.key"):
            replace_secret(home / folder / key.name, key.read_bytes())
        replace_secret(home / folder / "tls.pem", pem.encode())
        replace_secret(home / folder / "ca.pem", bundle.authority.encode())


def _check_keys(home: Path, request: KeyRequest) -> None:
    """Refuse to put a key that was not certified in place of one that works."""

    def newest(folder: str, name: str) -> Path:
        return pending if (pending := home / PENDING / folder / name).exists() else home / folder / name

    fits = {}
    for folder, point in request.tls_keys.items():
        path = newest(folder, "tls.key")
        fits[path] = identity.load_tls_key(path).public_key() == tls_public_key(point)
    if request.role in identity.PARTY_ROLES:
        signing, envelope = newest(IDENTITY, "signing.key"), newest(IDENTITY, "envelope.key")
        fits[signing] = (
            identity.load_signing_key(signing).public_key().public_bytes_raw() == request.signing_key
        )
        fits[envelope] = (
            identity.load_envelope_key(envelope).public_key().public_bytes_raw() == request.envelope_key
        )
    if wrong := [path for path, good in fits.items() if not good]:
        raise InputError(
            f"{wrong[0]} is not the key in {home / REQUEST}; `expunge keys rotate` makes new ones"
        )
