"""The folder in which a site leaves the exports that it is to hand to their subjects."""

from collections.abc import Iterable
from pathlib import Path

from expunge.client.exports import Export
from expunge.runtime.storage.blobs import shred
from expunge.runtime.storage.files import sync, write_secret

NAME = "exports"


class ExportFolder:
    """Each subject has a JSON and a CSV file, named by their pseudonym."""

    def __init__(self, home: Path) -> None:
        self._folder = home / NAME

    def write(self, pseudonym: str, export: Export) -> str:
        """In place of any earlier one. Returns the JSON file's path within the site's folder."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.destroy([pseudonym])
        for suffix, text in (("csv", export.csv()), ("json", export.json())):
            write_secret(self._folder / f"{pseudonym}.{suffix}", text.encode())
        return f"{NAME}/{pseudonym}.json"

    def pseudonyms(self) -> set[str]:
        """Of those whose exports are there."""
        return {path.stem for path in self._files()}

    def destroy(self, pseudonyms: Iterable[str]) -> None:
        """Overwrite and remove these subjects' exports."""
        whose = set(pseudonyms)
        if paths := [path for path in self._files() if path.stem in whose]:
            for path in paths:
                shred(path)
            sync(self._folder)

    def _files(self) -> list[Path]:
        return [path for path in self._folder.glob(f"{'[0-9a-f]' * 32}.*") if path.is_file()]
