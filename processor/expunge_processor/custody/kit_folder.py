"""The folder in which a site leaves its subjects' kits. It stands for their own devices."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from expunge.client.site_kits import SiteKit
from expunge.errors import InputError
from expunge.runtime.storage.blobs import shred
from expunge.runtime.storage.files import sync, write_file
from expunge.v1 import Opening


class KitFolder:
    """With no `folder`, it keeps nothing."""

    def __init__(self, site: str, folder: Path | None) -> None:
        self._site, self._folder = site, folder

    def write(self, openings: Iterable[Opening]) -> None:
        """They are not synced until `make_durable`, since the site's store has the records till then."""
        if self._folder:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for opening in openings:
                kit = SiteKit.of(self._site, opening)
                write_file(SiteKit.path(self._folder, kit.pseudonym), kit.model_dump_json(), 0o600)

    def make_durable(self) -> None:
        """Wait until every kit is on the disk."""
        if self._folder:
            os.sync()

    def opening(self, pseudonym: str) -> Opening | None:
        """None if the subject's kit is lost, damaged or handed out."""
        with suppress(OSError, InputError):
            if self._folder and (kit := SiteKit.read(SiteKit.path(self._folder, pseudonym))):
                return kit.opening if kit.pseudonym == pseudonym else None
        return None

    def pseudonyms(self) -> list[str]:
        """Of those whose kits are there."""
        names = (path.stem for path in self._folder.glob("*.json")) if self._folder else ()
        return [name for name in names if re.fullmatch("[0-9a-f]{32}", name)]

    def destroy(self, pseudonyms: Iterable[str]) -> None:
        """Overwrite and remove these subjects' kits."""
        if self._folder and self._folder.exists():
            for pseudonym in pseudonyms:
                with suppress(FileNotFoundError):
                    shred(SiteKit.path(self._folder, pseudonym))
            sync(self._folder)
