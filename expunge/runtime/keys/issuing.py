"""The certificate authority's folder: its key, and all that it has issued and revoked."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from cryptography import x509

from expunge.errors import InputError, Reason
from expunge.runtime.config import Directory, Entry, Settings
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.bundles import Bundle, KeyRequest, credentials_of, tls_public_key
from expunge.runtime.keys.identity import UNREADABLE, certificate_pem, public_key_pem, save_key, serial_of
from expunge.runtime.storage.files import replace_secret
from expunge.vocabulary import Role

KEY = "ca.key"
CERTIFICATE = "ca.pem"
ISSUED = "ledger.toml"
PUBLIC_BUNDLE = "directory.bundle.toml"
TRUST = "auditor.pub"


class Generation(Settings):
    """One generation of a host's keys."""

    request: KeyRequest
    certificates: dict[str, str]
    state: Literal["valid", "revoked", "stolen"] = "valid"
    """A revoked generation cannot connect. Nothing that a stolen one signed is believed either."""

    def parsed(self) -> list[x509.Certificate]:
        return [x509.load_pem_x509_certificate(pem.encode()) for pem in self.certificates.values()]


class IssuedKeys(Settings):
    format: Literal[1] = 1
    serial: int = 0
    issues: tuple[Generation, ...] = ()


def trust_file(directory: Directory) -> bytes:
    """Every key of the auditor's that is still believed, for `expunge verify --trust`."""
    auditors = [entry for entry in directory.parties if entry.role is Role.AUDITOR]
    return b"".join(public_key_pem(key) for entry in auditors for key in entry.signing_keys)


def _keys_in(directory: Directory) -> object:
    return directory.serial, directory.revoked, [entry.signing_keys for entry in directory.parties]


def create_authority(folder: Path) -> Authority:
    """Write a new authority's files. Raises `ALREADY_EXISTS` unless the folder is new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use; an authority needs a new folder", Reason.ALREADY_EXISTS)
    authority = Authority.create()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    save_key(folder / KEY, authority.key)
    (folder / CERTIFICATE).write_bytes(certificate_pem(authority.certificate))
    replace_secret(folder / ISSUED, IssuedKeys().toml().encode())
    return authority


@contextmanager
def open_authority(folder: Path) -> Iterator["Issuer"]:
    """Lock and open an authority's folder. Changes are kept only if the block ends without an error."""
    if not (folder / ISSUED).is_file():
        raise InputError(
            f"{folder} is not an authority's folder; `expunge ca init` makes one", Reason.NOT_FOUND
        )
    with (folder / KEY).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        issuer = Issuer(Authority.load(folder / KEY, folder / CERTIFICATE), IssuedKeys.load(folder / ISSUED))
        issuer.check(folder)
        yield issuer
        replace_secret(folder / ISSUED, issuer.issued().toml().encode())
        (folder / PUBLIC_BUNDLE).write_text(issuer.bundle().toml(), encoding="utf-8")
        (folder / TRUST).write_bytes(trust_file(issuer.directory()))


class Issuer:
    """Certifies and revokes hosts' keys, and makes the directory that follows from them."""

    def __init__(self, authority: Authority, issued: IssuedKeys) -> None:
        self._authority, self._opened = authority, issued
        self.issues = list(issued.issues)

    def check(self, folder: Path) -> None:
        """Raises `InputError` if the issued keys are damaged, or behind the last directory published."""
        try:
            for made in (made for issue in self.issues for made in issue.parsed()):
                made.verify_directly_issued_by(self._authority.certificate)
        except UNREADABLE:
            raise InputError(
                f"{folder / ISSUED} is damaged: a certificate in it is not the authority's"
            ) from None
        own = published = self.directory()
        with suppress(InputError, FileNotFoundError):
            published = Bundle.load(folder / PUBLIC_BUNDLE).verify()
        # After a crash between the two writes, that file is ahead.
        if published.serial >= own.serial and _keys_in(published) != _keys_in(own):
            raise InputError(
                f"{folder / ISSUED} is damaged or out of date: it does not give directory "
                f"{published.serial}, which is in {folder / PUBLIC_BUNDLE}"
            )

    def issued(self) -> IssuedKeys:
        issues = tuple(self.issues)
        return IssuedKeys(serial=self._opened.serial + (issues != self._opened.issues), issues=issues)

    def generations(self, name: str) -> list[Generation]:
        return [issue for issue in self.issues if issue.request.name == name]

    def issue(self, request: KeyRequest, *, rotation: bool, days: int) -> Generation:
        """Certify a new host, or a known host's new keys. A repeat gets the first answer."""
        earlier = self.generations(request.name)
        if earlier and earlier[-1].request == request and earlier[-1].state == "valid":
            return earlier[-1]
        self._check(request, earlier, rotation=rotation)
        pems = {}
        for folder, owner in credentials_of(request.role, request.name).items():
            key = tls_public_key(request.tls_keys[folder])
            certificate = self._authority.certify(owner, key, days=days, generation=len(earlier))
            pems[folder] = certificate_pem(certificate).decode()
        self.issues.append(Generation(request=request, certificates=pems))
        return self.issues[-1]

    def revoke(self, name: str, *, superseded: bool, stolen: bool) -> int:
        """Revoke every generation of a host, or all but its newest. Returns how many that changed."""
        if not (generations := self.generations(name)):
            raise InputError(
                f"nothing was issued to {name!r}; `expunge ca list` shows the names", Reason.NOT_FOUND
            )
        state = "stolen" if stolen else "revoked"
        candidates = generations[:-1] if superseded else generations
        chosen = [issue for issue in candidates if issue.state not in (state, "stolen")]
        self.issues = [i.model_copy(update={"state": state}) if i in chosen else i for i in self.issues]
        return len(chosen)

    def directory(self) -> Directory:
        names = dict.fromkeys(issue.request.name for issue in self.issues if issue.request.address)
        revoked = [
            serial_of(made) for issue in self.issues if issue.state != "valid" for made in issue.parsed()
        ]
        return Directory(
            serial=self.issued().serial,
            revoked=tuple(sorted(revoked)),
            parties=tuple(map(self._entry, names)),
        )

    def bundle(self, answering: Generation | None = None) -> Bundle:
        return Bundle.sign(self._authority, self.directory(), answering.certificates if answering else {})

    def _entry(self, name: str) -> Entry:
        generations = self.generations(name)
        latest = generations[-1].request
        values = latest.model_dump(include={"name", "role", "address", "envelope_key"}) | {
            "signing_keys": [issue.request.signing_key for issue in generations if issue.state != "stolen"],
            "generation": sum(issue.state != "valid" for issue in generations),
        }
        return Entry.model_validate(values)

    def _check(self, request: KeyRequest, earlier: list[Generation], *, rotation: bool) -> None:
        name, role = request.name, request.role
        offered = {*request.tls_keys.values(), request.signing_key} - {None}
        if rotation and not (earlier and earlier[-1].request.role is role):
            raise InputError(f"there is no {role} called {name!r} yet; `expunge ca issue` adds one")
        for known in (issue.request for issue in self.issues):
            if offered & {*known.tls_keys.values(), known.signing_key}:
                raise InputError(
                    f"the keys of {name} were certified before; `expunge keys rotate` makes new ones"
                )
            if not rotation and known.name.casefold() == name.casefold():
                raise InputError(f"the name {name!r} is taken; `expunge ca rotate` gives its owner new keys")
            if not rotation and known.role is role and role in (Role.CONTROLLER, Role.AUDITOR):
                raise InputError(f"a deployment has one {role}, and this one's is {known.name}")
