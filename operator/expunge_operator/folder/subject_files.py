"""What a folder keeps of its subjects: their kits, the list of pseudonyms, and the seed of their keys.

A person's key is derived from the seed and their id, so losing a kit or the list never gives them a
second pseudonym. Their salt is random, so nothing here opens their commitment once their kit is stripped.
"""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from expunge.client.kits import Kit
from expunge.data.subject_ids import person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.evidence.signing import Signer
from expunge.runtime import worker
from expunge.runtime.keys.identity import Credential
from expunge.runtime.storage.files import file_name, leftovers, replace_file, sync, write_file
from expunge.vocabulary import Role
from expunge_operator.folder import pseudonyms, spares
from expunge_operator.folder.hashed_subjects import keeps_kits
from expunge_operator.folder.locks import Lock
from expunge_operator.folder.pseudonyms import Identity, PseudonymList

SEED = "seed"
ENROLLING = "enrolling.jsonl"
# From this many files on, one flush of the whole disk is quicker than one for each.
MANY_FILES = 32


class SubjectFiles:
    """In a folder without kits it finds no kit and nobody enrolled, and only its lock is used."""

    def __init__(self, folder: Path, damage: dict[Path, str]) -> None:
        self.kits, self._harness, self._damage = folder / "subjects", folder / "harness", damage
        self.wait_seconds = 120.0
        """For how many seconds to wait for another command."""
        self._lock = Lock(self.kits, self._harness)
        self._enrolling, spare = self._harness / ENROLLING, self._harness / spares.FOLDER
        self._enrolled = PseudonymList(self._harness / pseudonyms.NAME, spare / pseudonyms.NAME)
        self._seeds = (self._harness / SEED, spare / SEED)
        self._swept = False
        self._written: list[Identity] = []
        self._flushing: Future[None] | None = None
        self.in_use = keeps_kits(self._harness)

    def create(self) -> None:
        """Lay out the files of a new folder."""
        self._write_seed(secrets.token_bytes(32))
        self._enrolled.rewrite()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands away from these files, after finishing what an interrupted one left."""
        with self._lock.held(self.wait_seconds) as outermost:
            if outermost and self.in_use:
                if not keeps_kits(self._harness):
                    raise InputError(
                        "another command has just dropped this folder's kits; run this one again"
                    )
                self._recover()
            yield

    def lock_wanted(self) -> bool:
        """Whether another command waits for the lock."""
        return self._lock.wanted()

    @property
    def enrolled(self) -> PseudonymList:
        """As the files are now, with those whose enrolment is under way or was interrupted."""
        if self.in_use and (self._enrolled.changed() or self._enrolling.exists()):
            with self.locked():
                self._read_enrolled()
        return self._enrolled

    def path(self, subject: str) -> Path:
        return Path(self._file(subject))

    def _file(self, subject: str) -> str:
        """Making a `Path` would take a quarter as long as signing."""
        return f"{self.kits}/{file_name(subject or ' ')}.json"

    def kit(self, subject: str) -> Kit | None:
        """A subject's kit, or `None` if there is none. Raises `ExpungeError` for a damaged one."""
        if not self.in_use:
            return None
        if not self._enrolling.exists():
            with suppress(ExpungeError):
                if kit := self._read(subject):
                    return kit
        with self.locked():
            return self._read(subject)

    def usable_kit(self, subject: str) -> Kit | None:
        """The same, but a damaged kit is noted and counts as lost."""
        try:
            return self.kit(subject)
        except ExpungeError as error:
            self.note_damage(subject, error)
            return None

    def note_damage(self, subject: str, error: ExpungeError) -> None:
        cause = error.message.removeprefix(f"{self.path(subject)} ")
        self._damage[self.path(subject)] = f"{cause}; subject {subject!r} is treated as having lost their kit"

    def signer(self, subject: str) -> Signer:
        """A person's key, which is the same every time."""
        person = person_of(subject).encode(errors="surrogatepass")
        return Signer("", tagged_hash("subject key", self.seed, person))

    def new_kit(self, subject: str) -> Kit:
        """An empty kit, with that key."""
        return Kit.with_key(subject, self.signer(subject))

    def is_new(self, subject: str) -> bool:
        """Whether the folder has no trace of this person."""
        return not self._enrolled.identities(subject) and not os.access(self._file(subject), os.F_OK)

    def add(self, identities: Iterable[Identity]) -> None:
        """List identities that the controller turns out to know."""
        with self.locked():
            self.enrolled.add(identities)

    def begin(self, kits: Sequence[Kit]) -> None:
        """Make kits durable before the controller hears of them. The caller holds the lock until `commit`.

        It may be called again meanwhile. If no `commit` follows, whoever takes the lock next writes them all.
        """
        lines = "".join(f"{kit.model_dump_json()}\n" for kit in kits)
        if self._enrolling.exists():
            with self._enrolling.open("ab") as file:
                file.write(lines.encode())
            sync(self._enrolling)
        else:
            replace_file(self._enrolling, lines, 0o600)

    def write(self, kits: Sequence[Kit]) -> None:
        """Give each of these, which `begin` was given, its own file."""
        if self._written and (self._flushing is None or self._flushing.done()):
            # The disk takes the earlier ones meanwhile, which leaves little for `commit` to wait for.
            self._flushing = worker.begin(os.sync)
        for kit in kits:
            write_file(self._file(kit.subject), kit.model_dump_json(), 0o600)
        self._written += [Identity(kit.subject, kit.pseudonym) for kit in kits]

    def commit(self) -> None:
        """Make the kits that were written durable, and list them. The rest that `begin` had are dropped."""
        written, self._written = self._written, []
        if len(written) >= MANY_FILES:
            os.sync()
        elif written:
            for path in (*(self.path(each.subject) for each in written), self.kits):
                sync(path)
        self._enrolled.add(written)
        if self._enrolling.exists():
            self._enrolling.unlink()
            sync(self._harness)

    def finish(self, kits: Sequence[Kit]) -> None:
        """Write these, and commit."""
        self.write(kits)
        self.commit()

    def destroy(self) -> None:
        """Delete the kits, the seed and, last of all, the list. The caller holds the lock."""
        for path in self.kits.iterdir():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        sync(self.kits)
        for path in (self._enrolling, *self._seeds, *reversed(self._enrolled.paths)):
            path.unlink(missing_ok=True)

    @cached_property
    def seed(self) -> bytes:
        """A folder without one takes it from its operator's key, so that all its copies get the same."""
        with self.locked():
            first, second = kept = [spares.read_spare(path) for path in self._seeds]
            seed = first or second or tagged_hash("seed", Credential.load(self._harness / Role.OPERATOR).key)
            for path, found in zip(self._seeds, kept, strict=True):
                if found != seed and (any(kept) or path.exists()):
                    self._damage[path] = spares.MADE_AGAIN
            if kept != [seed, seed]:
                self._write_seed(seed)
        return seed

    def _write_seed(self, seed: bytes) -> None:
        for path in self._seeds:
            spares.write_spare(path, seed)

    def _read(self, subject: str) -> Kit | None:
        try:
            kit = Kit.read(path := self.path(subject))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror})") from None
        if kit.subject != subject:
            raise ExpungeError(Reason.RECORDS_MISMATCH, f"{path} is another person's kit")
        return kit

    def _recover(self) -> None:
        partial = [path for path in leftovers(self._harness) if ENROLLING in path.name]
        for path in partial + ([] if self._swept else leftovers(self.kits)):
            path.unlink(missing_ok=True)
        self._swept, self._written = True, []
        self._read_enrolled()
        if self._enrolling.exists():
            kits = []
            for line in self._enrolling.read_bytes().splitlines():
                try:
                    kits.append(self._or_answered(Kit.model_validate_json(line)))
                except ValueError:
                    self._damage[self._enrolling] = "was damaged; run the interrupted enrolment again"
            self.finish(kits)

    def _or_answered(self, kit: Kit) -> Kit:
        """A kit that `begin` was given, or its file if `write` has since put the receipt in that."""
        with suppress(ExpungeError):
            if (found := self._read(kit.subject)) and found.receipts[:-1] == kit.receipts != found.receipts:
                signed = found.model_copy(update={"receipts": kit.receipts, "unanswered": kit.unanswered})
                return found if signed == kit else kit
        return kit

    def _read_enrolled(self) -> None:
        """A kit that has no line, as after a crash, is registered whenever the files are mended."""
        first = not self._enrolled.paths[1].exists()
        if not self._enrolled.changed() and not first:
            return
        if (damaged := self._enrolled.read()) or first:
            if not self._enrolling.exists():
                expected = self._enrolled.paths[1:] * (first and not self._seeds[0].exists())
                self._damage |= {path: spares.MADE_AGAIN for path in damaged if path not in expected}
            listed = {self.path(subject) for subject in self._enrolled.pseudonyms}
            for path in set(self.kits.glob("*.json")) - listed:
                with suppress(ExpungeError, OSError):
                    kit = Kit.read(path)
                    self._enrolled.remember([Identity(kit.subject, kit.pseudonym)])
            self._enrolled.rewrite()
