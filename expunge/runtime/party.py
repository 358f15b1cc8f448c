"""One party's folder, opened: its keys, store, clock, journal and peers."""

import hashlib
from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Generic

import sqlalchemy as sa
from typing_extensions import TypeVar

from expunge.errors import InputError
from expunge.evidence import envelopes, escrow
from expunge.evidence.grants import verify_chain
from expunge.evidence.signing import Signer
from expunge.models import imports
from expunge.runtime.auditor_envelopes import encrypt_to_auditor
from expunge.runtime.clock import Clock
from expunge.runtime.config import DIRECTORY, IDENTITY, Directory, PartyConfig
from expunge.runtime.journal import Journal
from expunge.runtime.keys.identity import Credential, load_envelope_key, load_signing_key
from expunge.runtime.party_folder import CLOCK, JOURNAL, lock_folder
from expunge.runtime.peers import Peers
from expunge.runtime.storage.store import Store
from expunge.v1 import Chain, Empty, Envelope, Opening, Order, ReleasedEscrow, Signed
from expunge.vocabulary import Action, Role, check_name

Config = TypeVar("Config", bound=PartyConfig, default=PartyConfig, covariant=True)


class Party(Generic[Config]):
    """A party's folder, locked for this process until `close`. Raises `InputError` if a file is damaged."""

    def __init__(self, folder: Path, config: Config, tables: sa.MetaData) -> None:
        self.folder, self.config, self.name = folder, config, config.name
        self._callers: dict[str, Peers] = {}
        imports.allow(config.imports, (folder / each for each in config.import_folders or ()))
        with ExitStack() as opened:
            opened.enter_context(lock_folder(folder))
            self._stamp = self._directory_stamp()
            self._read_keys()
            self._check_keys()
            self.clock = Clock(folder / CLOCK if config.simulated_clock else None)
            self.journal = opened.enter_context(closing(Journal(folder / JOURNAL, self.clock)))
            self.store = opened.enter_context(closing(Store(folder, tables, config.database)))
            self._check_directory()
            self.peers = self.peers_as(IDENTITY)
            self._opened = opened.pop_all()

    def peers_as(self, credential: str) -> Peers:
        """The other parties, as reached with the credential in this folder of the party's."""
        if credential not in self._callers:
            self._callers[credential] = Peers(self.directory, Credential.load(self.folder / credential))
        return self._callers[credential]

    def dial(self) -> closing[Peers]:
        """The other parties on new channels, for a call to one that may not be up yet.

        After a failed connection a channel refuses calls for a moment, which would fail other work too.
        """
        return closing(Peers(self.directory, self.credential))

    def refresh(self) -> None:
        """Take up a changed directory, and the keys that were installed with it."""
        if (stamp := self._directory_stamp()) != self._stamp:
            self._read_keys()
            for credential, peers in self._callers.items():
                peers.renew(self.directory, Credential.load(self.folder / credential))
            self._check_directory()
            self._stamp = stamp
            self.journal.record("directory", serial=self.directory.serial)

    def _directory_stamp(self) -> tuple[int, int]:
        status = (self.folder / DIRECTORY).stat()
        return status.st_ino, status.st_mtime_ns

    def _read_keys(self) -> None:
        directory, identity = Directory.load(self.folder / DIRECTORY), self.folder / IDENTITY
        self.directory, self.keyring = directory, directory.keyring
        self.credential = Credential.load(identity)
        self.signer = Signer(self.name, load_signing_key(identity / "signing.key"))
        self.envelope_key = load_envelope_key(identity / "envelope.key")

    def _check_keys(self) -> None:
        """With a damaged key, a party would blame others for what it cannot open or sign."""
        own = next((entry for entry in self.directory.parties if entry.name == self.name), None)
        if own is None:
            raise InputError(f"{self.folder / DIRECTORY} lists no party called {self.name!r}")
        listed = {
            "signing.key": self.signer.public_key in own.signing_keys,
            "envelope.key": self.envelope_key.public_key().public_bytes_raw() == own.envelope_key,
        }
        for name in (name for name, matches in listed.items() if not matches):
            raise InputError(
                f"{self.folder / IDENTITY / name} is not the key that {DIRECTORY} lists for {self.name}; "
                "restore the damaged file from a backup, or install this host's latest bundle"
            )

    def _check_directory(self) -> None:
        """The authority gives each directory a new serial number, so other keys under it are damage."""
        keys = b"".join(key for e in self.directory.parties for key in (*e.signing_keys, e.envelope_key))
        serial, found = str(self.directory.serial), hashlib.sha256(keys).hexdigest()
        with self.store.transaction() as tx:
            known_serial, _, known = tx.fact("directory").partition(" ")
            if known_serial != serial:
                tx.set_fact("directory", f"{serial} {found}")
            elif known != found and self.directory.serial:
                raise InputError(
                    f"a key in {self.folder / DIRECTORY} is damaged; install the authority's directory again"
                )

    def read_order(self, signed: Signed, *actions: Action) -> Order:
        """The order, if the controller signed it and it is for one of these actions. Raises otherwise."""
        order = self.keyring.verify(signed, Order, Role.CONTROLLER)
        if order.action not in actions:
            raise InputError(f"this call takes an order to {' or '.join(actions)}")
        check_name(order.model.name)
        return order

    def decrypt(self, envelope: Envelope, model: str) -> Opening:
        """The records in an envelope that was encrypted for this party and model."""
        if envelope.keys:
            return escrow.decrypt(envelope, self.envelope_key)
        return envelopes.decrypt(envelope, model=model, recipient=self.name, private_key=self.envelope_key)

    def encrypt_to_auditor(self, opening: Opening, context: str) -> Envelope:
        """A subject's records, for the auditor alone and for one `context`: a request or a change."""
        return encrypt_to_auditor(self.directory, opening, context)

    def escrow(self, opening: Opening, sequence: int) -> escrow.EscrowedPart:
        """A part's escrow for the enrolment with this number. Its key is released only to this party."""
        auditor = self.directory.auditor.envelope_key
        return escrow.encrypt(opening, reader=self.name, sequence=sequence, auditor_key=auditor)

    def read_escrow(self, released: ReleasedEscrow) -> dict[str, Opening]:
        """By pseudonym, the parts that these keys open. Raises `BAD_ENVELOPE` if they are another party's."""
        return escrow.read(released, reader=self.name, private_key=self.envelope_key)

    def revoked_grants(self) -> Collection[str]:
        return self.peers.controller.call(lambda stub: stub.ListRevokedGrants, Empty()).grant_ids

    def check_chain(self, chain: Chain, holder: str, purpose: str | None = None) -> None:
        """Refuse a chain that is not in force now, asking the controller what it has revoked."""
        now, revoked = self.clock.now(), self.revoked_grants()
        verify_chain(chain, self.keyring, now=now, revoked=revoked, holder=holder, purpose=purpose)

    def check_grant(self, order: Order) -> None:
        """Refuse to let data move to an order's holder without a grant for the model's purpose."""
        for chain in order.chains or [Chain()]:
            self.check_chain(chain, order.model.holder, order.model.purpose)

    def close(self) -> None:
        for peers in self._callers.values():
            peers.close()
        self._opened.close()
