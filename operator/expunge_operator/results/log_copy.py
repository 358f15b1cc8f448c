"""The copy of the auditor's log in a run's or an operator's folder, which only ever grows."""

import fcntl
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from expunge.errors import ExpungeError
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.log_file import LOG, LogFile
from expunge.runtime.storage.files import replace_file
from expunge_operator.client import FolderClient

_ENTRY = re.compile(r"[a-z-]+ [0-9a-f]{64}")


@dataclass(frozen=True)
class LogCopy:
    """What is known of the log after an attempt to copy it."""

    revocations: set[str]
    """The entries that revoke a certificate."""
    alarm: str = ""
    """Why the auditor's answer was not taken. An auditor that is down is no cause for alarm."""


def copy_log(client: FolderClient) -> LogCopy:
    """Replace the folder's copy with the auditor's log, if that is signed and extends the copy."""
    path, keys = client.folder.path / LOG, client.folder.directory.auditor.signing_keys
    with (client.folder.harness / "log.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = LogFile.parse(path.read_bytes() if path.exists() else b"")
        try:
            latest = client.signed_log()
        except ExpungeError as error:
            alarm = "" if error.transient else f"the auditor's log was not copied to {LOG}: {error}"
            return LogCopy(_revocations(kept), alarm)
        if not _may_replace(kept, latest, keys):
            alarm = (
                f"the auditor's log, of {len(latest.entries):,} entries, does not extend the copy in {LOG}, "
                "which is kept: the auditor was restored from a backup, or has rewritten its log"
            )
            return LogCopy(_revocations(kept) | _revocations(latest), alarm)
        if latest.entries[: len(kept.entries)] != kept.entries:
            _set_aside(path)
        replace_file(path, latest.text())
    return LogCopy(_revocations(latest))


def _may_replace(kept: LogFile, latest: LogFile, keys: Sequence[bytes]) -> bool:
    """The log must extend the copy's checkpoint or, without a good one, its entries up to any damage."""
    try:
        return latest.extends(Checkpoint.verify(kept.note, keys))
    except ExpungeError:
        whole = tuple(takewhile(_ENTRY.fullmatch, kept.entries))
        return latest.entries[: len(whole)] == whole


def _set_aside(path: Path) -> None:
    data = path.read_bytes()
    path.with_suffix(f".damaged-{hashlib.sha256(data).hexdigest()[:8]}.txt").write_bytes(data)


def _revocations(log: LogFile) -> set[str]:
    return {entry for entry in log.entries if entry.startswith("revocation ")}
