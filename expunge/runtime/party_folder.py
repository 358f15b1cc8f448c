"""A party's folder from outside: the names of its files, making its keys, and which process has it open."""

import fcntl
import os
import time
from pathlib import Path
from typing import TextIO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge.errors import InputError
from expunge.runtime.config import IDENTITY, Entry
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.bundles import credentials_of
from expunge.runtime.keys.identity import Caller, save_key

JOURNAL = "journal.jsonl"
LOCK = "pid"
CLOCK = "clock"


def create_identity(folder: Path, owner: Caller, address: str, authority: Authority) -> Entry:
    """Write a new party's keys, and return what the others need to know of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for place, caller in credentials_of(owner.role, owner.name).items():
        authority.issue(caller, folder / place)
    signing = save_key(folder / IDENTITY / "signing.key", Ed25519PrivateKey.generate())
    envelope = save_key(folder / IDENTITY / "envelope.key", X25519PrivateKey.generate())
    return Entry(
        name=owner.name,
        role=owner.role,
        address=address,
        signing_keys=(signing.public_key().public_bytes_raw(),),
        envelope_key=envelope.public_key().public_bytes_raw(),
    )


def running_pid(folder: Path) -> int | None:
    """The process that has this folder open, if any. It is 0 while that process is starting."""
    with (folder / LOCK).open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            return int(file.read() or 0)
    return None


def lock_folder(folder: Path) -> TextIO:
    """Lock a folder for this process. `running_pid` holds the lock for an instant, hence the retries."""
    file = (folder / LOCK).open("a")
    for _ in range(10):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            file.truncate(0)
            print(os.getpid(), file=file, flush=True)
            return file
    file.close()
    raise InputError(f"another process is already serving from {folder}")
