"""What a folder without kits keeps of its subjects: no record and no id.

It knows a person by a *name*, which is a keyed hash of their id. Their key and salt are derived from the
key tree and the id itself, so the folder alone gives nobody's. A person's erasure takes their name out of
every file and their leaf out of the tree, after which nothing here leads from their id to their pseudonym.
"""

import base64
import itertools
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.client.kits import KeptRecords, Kit
from expunge.data.subject_ids import person_of
from expunge.errors import InputError
from expunge.evidence.commitments import tagged_hash
from expunge.runtime.storage.files import leftovers
from expunge_operator.folder import notes, pseudonyms, spares
from expunge_operator.folder.key_tree import KeyTree
from expunge_operator.folder.pseudonyms import Identity, PseudonymList

TREE = "key-tree"
PSEUDONYMS = "pseudonyms.jsonl"
# Notes. By part, the names of those who are held out, late and so on. By name, a check of the row of a
# subject who is a row number. By name, the encrypted key and salt of a kit that the folder once had.
PARTS, ROW_CHECKS, EARLIER_KEYS = NOTES = ("parts", "row-checks", "earlier-keys")
_NONCE_BYTES = 12


def keeps_kits(harness: Path) -> bool:
    """Whether a folder has kits. Losing both copies of its key tree does not make it seem to."""

    def has(file: str) -> bool:
        return (harness / file).exists() or (harness / spares.FOLDER / file).exists()

    return not has(TREE) and (has(pseudonyms.NAME) or not has(PSEUDONYMS))


class HashedSubjects:
    """`lock` keeps other commands away from the folder."""

    def __init__(
        self, harness: Path, damage: dict[Path, str], lock: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._harness, self._damage, self._lock = harness, damage, lock
        self._homes = (harness, harness / spares.FOLDER)
        self._trees = [home / TREE for home in self._homes]
        self._list = PseudonymList(*(home / PSEUDONYMS for home in self._homes))
        self._tree, self._read = KeyTree.create(), list[object]()
        self._earlier: dict[str, Any] | None = None

    def create(self, tree: KeyTree, enrolled: Iterable[Identity], noted: Mapping[str, object]) -> None:
        """Write all the files. The tree comes last, since it is what makes this a folder without kits."""
        self._list.remember(enrolled)
        self._list.rewrite()
        for name in NOTES:
            notes.write(self._harness, name, noted.get(name, {}))
        self._write_tree(tree)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, with the files read as they now are and any damaged copy made again."""
        with self._lock():
            if self._stamps() != self._read:
                self._read_tree()
            if self._list.changed() and (damaged := self._list.read()):
                self._damage |= dict.fromkeys(damaged, spares.MADE_AGAIN)
                self._list.rewrite()
            yield

    @property
    def tree(self) -> KeyTree:
        """As it was when the lock was last taken."""
        if not self._read:
            with self.locked():
                pass
        return self._tree

    @property
    def pseudonyms(self) -> dict[str, str]:
        """By name, of those who are enrolled and not yet forgotten."""
        with self.locked():
            return self._list.pseudonyms

    def name(self, subject: str, generation: int = 0) -> str:
        """A person has the same name however their id is spelt."""
        return self.tree.name(person_of(subject), generation)

    def names(self, subject: str) -> Iterator[str]:
        """A person's name in each generation, without end."""
        return (self.name(subject, generation) for generation in itertools.count())

    def listed_name(self, subject: str, listed: Collection[str]) -> str | None:
        """The one of a person's names that is among these, up to the first that is not forgotten."""
        name = next(name for name in self.names(subject) if name in listed or self.tree.leaf(name))
        return name if name in listed else None

    def kit(self, subject: str, name: str) -> Kit | None:
        """A kit with this name's key and salt, and no records. `None` if the name is forgotten."""
        if (secret := secret_of(self.tree, subject, name)) is None:
            return None
        if self._earlier is None:
            self._earlier = notes.read(self._harness, EARLIER_KEYS, {})
        if name in self._earlier:
            with suppress(InvalidTag, ValueError, TypeError):
                data = base64.b64decode(self._earlier[name])
                text = _cipher(secret).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
                return Kit.model_validate_json(text).model_copy(update={"subject": subject})
        key, salt = (tagged_hash(f"subject {use}", secret) for use in ("key", "salt"))
        return Kit(subject=subject, key=key, salt=salt)

    def add(self, identities: Iterable[Identity]) -> None:
        """Durably list these names with their pseudonyms."""
        with self.locked():
            self._list.add(identities)

    def drop_row_check(self, pseudonym: str) -> None:
        """A subject whose records are corrected no longer has the row of the data file."""
        with self.locked():
            names = {name for name, listed in self._list.pseudonyms.items() if listed == pseudonym}
            if names & (checks := notes.read(self._harness, ROW_CHECKS, {})).keys():
                notes.write(self._harness, ROW_CHECKS, without(checks, names))

    def forget(self, names: Collection[str]) -> None:
        """Take names out of every file. The list comes last, so that an interruption leaves work to find."""
        with self.locked():
            for name in names:
                self._tree.remove(name)
            self._write_tree(self._tree)
            for note in NOTES:
                noted = notes.read(self._harness, note, {})
                notes.write(self._harness, note, without(noted, set(names)))
            for path in (path for home in self._homes for path in leftovers(home)):
                if path.name.startswith(tuple(f".{file}." for file in (TREE, PSEUDONYMS, *NOTES))):
                    path.unlink(missing_ok=True)
            self._list.remove(names)

    def _read_tree(self) -> None:
        copies = [KeyTree.unpack(spares.read_spare(path) or b"") for path in self._trees]
        if not (whole := [copy for copy in copies if copy]):
            raise InputError(
                f"{self._trees[0]} and its spare are damaged or missing; put one back from any backup"
            )
        self._damage |= {
            path: spares.MADE_AGAIN for path, copy in zip(self._trees, copies, strict=True) if not copy
        }
        self._tree, self._read = max(whole, key=lambda copy: copy.removals), self._stamps()
        if copies[0] != copies[1]:
            self._write_tree(self._tree)

    def _write_tree(self, tree: KeyTree) -> None:
        self._read = []
        for path in self._trees:
            spares.write_spare(path, tree.pack())
        self._tree, self._read = tree, self._stamps()

    def _stamps(self) -> list[object]:
        found = (path.stat() if path.exists() else None for path in self._trees)
        return [status and (status.st_ino, status.st_size, status.st_mtime_ns) for status in found]


def secret_of(tree: KeyTree, subject: str, name: str) -> bytes | None:
    """What a person's keys are derived from. It takes their id as well as the tree."""
    leaf = tree.leaf(name)
    return leaf and tagged_hash("subject secret", leaf, person_of(subject).encode(errors="surrogatepass"))


def encrypt_keys(secret: bytes, kit: Kit) -> str:
    """A kit's key and salt, as `EARLIER_KEYS` holds them."""
    kept = Kit(subject="", key=kit.key, salt=kit.salt, salt_correction=kit.salt_correction)
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return base64.b64encode(
        nonce + _cipher(secret).encrypt(nonce, kept.model_dump_json().encode(), None)
    ).decode()


def row_check(kit: KeptRecords) -> str:
    """16 salted bits of a kit's records: enough to notice another row, and too few to rebuild one."""
    return tagged_hash("row check", kit.salt, json.dumps([kit.records, kit.labels], sort_keys=True).encode())[
        :2
    ].hex()


def _cipher(secret: bytes) -> AESGCM:
    return AESGCM(tagged_hash("earlier keys", secret))


def without(noted: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """A note with these names in none of its keys and lists."""
    return {
        key: [name for name in value if name not in names] if isinstance(value, list) else value
        for key, value in noted.items()
        if key not in names
    }
