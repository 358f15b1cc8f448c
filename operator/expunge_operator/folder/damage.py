"""Finding the damaged files of a folder, and making again those that can be. Findings go to `folder.damage`.

What a party stores is its own to check. Certificates and the other results are checked as they are written.
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from expunge.client.kits import Kit
from expunge.errors import ExpungeError, InputError
from expunge.runtime.config import DIRECTORY, Directory
from expunge.runtime.journal import read_line
from expunge.runtime.keys.identity import read_public_keys
from expunge.runtime.keys.issuing import TRUST, trust_file
from expunge.runtime.party_folder import JOURNAL
from expunge.runtime.storage.files import leftovers, replace_file
from expunge_operator.folder import hashed_subjects, notes, parts, pseudonyms, spares
from expunge_operator.folder.layout import CLIENT_ROLES, UNDRAFTED, OperatorFolder
from expunge_operator.plan import Plan

NOTES = (
    "accuracy",
    "attacks",
    "draw",
    "held-out",
    "labels",
    "measured",
    "pids",
    "repaired",
    "schemas",
    "setting",
    "unmet",
)
# No write takes this long, so an older partial file has no writer.
PARTIAL_SECONDS = 60


def mend(folder: OperatorFolder) -> None:
    """Check the few files that every command needs. Raises `InputError` if one is beyond repair."""
    checks: dict[Path, spares.Check] = {folder.path / "scenario.toml": _check_scenario}
    checks |= {folder.harness / f"{name}.json": _check_note for name in (*NOTES, *hashed_subjects.NOTES)}
    credentials = {
        folder.harness / role / name: _check_pem
        for role in CLIENT_ROLES
        for name in ("ca.pem", "tls.pem", "tls.key")
    }
    # A deployment's keys are rotated, and a spare would keep an old one.
    if not folder.deployed:
        checks |= credentials | {folder.harness / DIRECTORY: Directory.load}
    had_spares = any(folder.spare(path).exists() for path in checks)
    for path, check in checks.items():
        _mend_from_spare(folder, path, check, had_spares)
    for path in credentials if folder.deployed else ():
        if not spares.usable(path, _check_pem):
            raise InputError(f"{path} is damaged or missing; `expunge keys rotate` asks for new keys")
    if not spares.usable(folder.path / TRUST, read_public_keys):
        make_again(folder, folder.path / TRUST, trust_file(folder.directory))
    if folder.hashed and (folder.harness / pseudonyms.NAME).exists():
        _finish_dropping_kits(folder, folder.hashed)


def _finish_dropping_kits(folder: OperatorFolder, hashed: hashed_subjects.HashedSubjects) -> None:
    """Delete all that may hold an id or a record. The old list goes last, as the sign that work is left."""
    with hashed.locked():
        path = folder.path / "scenario.toml"
        folder.write_scenario(parts.without_ids(folder.scenario))
        del folder.scenario
        old = [path.with_suffix(".damaged.toml"), folder.path / "result.json", folder.harness / JOURNAL]
        old += [
            file
            for name in ("draw", "held-out", "strays", "unmet")
            for file in notes.paths(folder.harness, name)
        ]
        for file in (
            *old,
            *(each for home in (folder.path, folder.harness, folder.spares) for each in leftovers(home)),
        ):
            file.unlink(missing_ok=True)
        folder.subjects.destroy()


def inspect(folder: OperatorFolder) -> None:
    """Check the files that other commands read only when they need them."""
    with folder.subjects.locked():
        _ = folder.hashed.pseudonyms if folder.hashed else folder.subjects.seed
    _inspect_kits(folder)
    # Nothing else depends on these, and nothing can make them again.
    for pattern, check, loss in (
        (
            f"harness/{JOURNAL}",
            _check_lines,
            "has lines that cannot be read, which the report leaves out",
        ),
        ("harness/pictures-*.json", _check_note, "cannot be read, so the report leaves its pictures out"),
        ("certificates/*.revoked-*.json", _check_note, "cannot be read; it was a revoked certificate"),
    ):
        folder.damage |= {path: loss for path in folder.path.glob(pattern) if not spares.usable(path, check)}


def remove_leftovers(folder: OperatorFolder) -> None:
    """Delete the partial files of commands that were killed while they wrote."""
    for directory in (folder.path, folder.path / "certificates", folder.harness, folder.spares):
        for path in leftovers(directory):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - PARTIAL_SECONDS:
                    path.unlink()


def _mend_from_spare(folder: OperatorFolder, path: Path, check: spares.Check, had_spares: bool) -> None:
    kept = spares.read_spare(spare := folder.spare(path))
    if not spares.is_damaged(path, kept, check):
        if (content := path.read_bytes()) != kept:
            if kept is None and (spare.exists() or (had_spares and check is not _check_note)):
                folder.damage[spare] = spares.MADE_AGAIN
            # A full disk must not stop the commands that only read.
            with suppress(OSError):
                spares.write_spare(spare, content)
    elif kept is not None:
        if check is _check_scenario and path.exists():
            path.replace(aside := path.with_suffix(".damaged.toml"))
            make_again(folder, path, kept)
            folder.damage[path] = (
                f"could not be used, so it is now {aside.name}, and its last good copy is back"
            )
        else:
            make_again(folder, path, kept)
    elif check is _check_note:
        if path.exists():
            path.unlink()
            folder.damage[path] = "could not be read, so what it noted is lost"
    elif check == Directory.load and (copies := _directories(folder)):
        make_again(folder, path, max(copies, key=len))
    else:
        try:
            check(path)
        except ValueError as error:
            cause = str(error) if isinstance(error, InputError) else f"{path} is damaged"
            raise InputError(f"{cause}; put it back from a backup") from None


def _directories(folder: OperatorFolder) -> list[bytes]:
    paths = (home / DIRECTORY for home in folder.homes())
    return [path.read_bytes() for path in paths if spares.usable(path, Directory.load)]


def make_again(folder: OperatorFolder, path: Path, content: bytes) -> None:
    """Replace a damaged file, and note that it was."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    replace_file(path, content, 0o600 if path.suffix == ".key" else 0o666)
    folder.damage[path] = spares.MADE_AGAIN


def _inspect_kits(folder: OperatorFolder) -> None:
    """Among a million kits, only those that changed since they were last all sound are read again.

    A kit of an earlier format loses the cells that the schema does not use.
    """
    files, began, since = folder.subjects, time.time_ns(), folder.read_note("inspected", {}).get("since", 0)
    suspects = []
    for subject in list(folder.pseudonyms):
        path = files.path(subject)
        with suppress(ExpungeError, OSError):
            if path.stat().st_ctime_ns < since:
                continue
            if not (_flaw(folder, subject, found := Kit.read(path)) or found.needs_trimming(folder.schema)):
                continue
        suspects.append(subject)
    with files.locked():
        for subject in suspects:
            if not files.path(subject).exists():
                files.note_damage(subject, InputError("is missing"))
            elif (kit := files.usable_kit(subject)) and (flaw := _flaw(folder, subject, kit)):
                files.note_damage(subject, InputError(flaw))
            elif kit and kit.trim(folder.terms):
                kit.write(files.path(subject))
    if not any(files.path(subject).exists() for subject in suspects):
        with suppress(OSError):
            # File times lag the clock a little.
            replace_file(folder.harness / "inspected.json", json.dumps({"since": began - 10**9}))


def _flaw(folder: OperatorFolder, subject: str, kit: Kit) -> str | None:
    if kit.subject != subject or (subject, kit.pseudonym) not in folder.subjects.enrolled.identities(subject):
        return "holds a key that was never enrolled"
    return None if kit.fits(folder.schema) else "has lost part of its records"


def _check_scenario(path: Path) -> None:
    if Plan.load(path).features is None and not (path.parent / "harness" / UNDRAFTED).exists():
        raise InputError(f"{path} has lost its schema")


def _check_note(path: Path) -> None:
    if not isinstance(json.loads(path.read_bytes()), dict | list):
        raise ValueError(path)


def _check_lines(path: Path) -> None:
    with path.open("rb") as file:
        for line in file:
            read_line(line.rstrip(b"\n"))


def _check_pem(path: Path) -> None:
    if path.suffix == ".key":
        load_pem_private_key(path.read_bytes(), None)
    else:
        x509.load_pem_x509_certificate(path.read_bytes())
