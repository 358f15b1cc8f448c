"""Copies of the parties' folders, and putting one back."""

import shutil
from enum import StrEnum
from pathlib import Path

from expunge.runtime.party_folder import CLOCK
from expunge_sim.folder import RunFolder

BLOB_FOLDERS = ("keys", "blobs")


class RestoreMethod(StrEnum):
    WHOLE = "whole"
    """The folder is replaced by its copy, as when a disk's snapshot is rolled back."""
    DOCUMENTED = "documented"
    """As docs/guides/recovery.md says: remove the database, and put back all but `keys/` and `blobs/`."""


class Backups:
    """Numbered backups. They hold the keys to erased state, so they are removed when their fleet closes."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._home = folder, folder.harness / "backups"
        self.count = 0

    def take(self) -> None:
        """Copy every party's folder. None of them may be writing."""
        shutil.copytree(self._folder.path / "parties", self._home / str(self.count + 1))
        self.count += 1

    def restore(self, name: str, number: int, method: RestoreMethod) -> None:
        """Put a stopped party back as it was in a backup, counted from 1. The time does not go back."""
        home = self._folder.party(name)
        kept = (CLOCK, *BLOB_FOLDERS) if method is RestoreMethod.DOCUMENTED else (CLOCK,)
        for path in list(home.glob("store.sqlite*" if method is RestoreMethod.DOCUMENTED else "*")):
            if path.name not in kept:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        copy, ignore = self._home / str(number) / home.name, shutil.ignore_patterns(*kept)
        shutil.copytree(copy, home, ignore=ignore, dirs_exist_ok=True)

    def remove(self) -> None:
        """Delete them all."""
        if self.count:
            shutil.rmtree(self._home)
            self.count = 0
