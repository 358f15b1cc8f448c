"""A site drafts each column once, and keeps the result.

A second draft would let a caller average the noise away, or compare two sets of people that differ by one.
"""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import InputError
from expunge.features.choices import ColumnType, column_type
from expunge.features.names import column_key
from expunge.runtime.storage.files import replace_file
from expunge.site_drafts.drafting import HOLDS, draft_site
from expunge.site_drafts.format import ColumnDraft, Holds, SiteDraft
from expunge.v1 import DraftRequest
from expunge_processor.custody.site_file import SiteFile

FILE = "draft.json"


class KeptDraft:
    """The file in a site's folder that has all that the site has drafted. It holds no personal data."""

    def __init__(self, site: str, folder: Path, file: SiteFile, holdout: float = 0) -> None:
        """`holdout` is the share of the counted subjects that is yet to be held out."""
        self._site, self._path, self._file, self._holdout = site, folder / FILE, file, holdout
        self._lock = threading.Lock()

    def answer(self, request: DraftRequest, is_erased: Callable[[str], bool] = lambda _: False) -> SiteDraft:
        """The draft of the columns that the site's file has now. Raises `InputError`, quoting no cell."""
        with self._lock:
            table, skip = self._file.table(), set(map(column_key, request.skip))
            names = [] if request.labels_only else table.columns
            # The size of images is nobody's, so it is not kept.
            wanted = {column_key(name) for name in names if name not in table.images} - skip
            types = {column_key(name): column_type(name, given) for name, given in request.types.items()}
            kept = self._without_unshown(self._read(), types)
            new = wanted - {column_key(column.name) for column in (kept.columns if kept else ())}
            if kept is None or new:
                kept = self._add(kept, self._draft(table, kept, wanted, types, request, is_erased), new)
        drafts = {column_key(column.name): column for column in kept.columns}

        def shown(name: str) -> ColumnDraft:
            if (key := column_key(name)) in wanted:
                return drafts[key].model_copy(update={"name": name})
            if key in skip:
                return ColumnDraft(name=name, holds=Holds.SKIPPED)
            return ColumnDraft(name=name, holds=Holds.IMAGES, size=table.images[name])

        return kept.model_copy(
            update={"columns": tuple(map(shown, names)), "trials": kept.trials if names else ()}
        )

    def _read(self) -> SiteDraft | None:
        """A damaged file is an error, since drafting again is for the site's own people to decide."""
        if not self._path.exists():
            return None
        return SiteDraft.parse(self._path.read_bytes(), f"{FILE} in {self._site}'s folder")

    def _without_unshown(self, kept: SiteDraft | None, types: Mapping[str, ColumnType]) -> SiteDraft | None:
        """A column that was left out has shown nothing, so a type can still be given to it. No other can."""
        if kept is None:
            return None
        columns = []
        for column in kept.columns:
            given = types.get(column_key(column.name))
            if given is None or column.holds in (HOLDS[given], Holds.LITTLE):
                columns.append(column)
            elif column.holds not in (Holds.IDS, Holds.PERSONAL):
                raise InputError(
                    f"{self._site} has drafted column {column.name!r} as {column.holds}, and drafts a column "
                    f"once; to make it a {given} column, delete {FILE} in {self._site}'s folder"
                )
        return kept.model_copy(update={"columns": tuple(columns)})

    def _draft(
        self,
        table: Table,
        kept: SiteDraft | None,
        wanted: set[str],
        types: Mapping[str, ColumnType],
        request: DraftRequest,
        is_erased: Callable[[str], bool],
    ) -> SiteDraft:
        table = table.taken([row for row, subject in enumerate(table.subjects) if not is_erased(subject)])
        named = set(map(person_of, request.subjects.ids))
        subjects = [s for s in table.subjects if person_of(s) in named or not request.HasField("subjects")]
        if named and not subjects:
            raise InputError(f"{self._site}'s file {table.name} has none of the subjects to draft from")
        skip = [name for name in table.columns if column_key(name) not in wanted]
        with self._file.discreet():
            return draft_site(
                self._site,
                table,
                skip,
                subjects,
                types=types,
                label=self._file.data.label,
                apart=request.apart,
                holdout=self._holdout,
                earlier=kept.columns if kept else (),
            )

    def _add(self, kept: SiteDraft | None, fresh: SiteDraft, new: set[str]) -> SiteDraft:
        columns = [*(kept.columns if kept else ()), *(c for c in fresh.columns if column_key(c.name) in new)]
        apart = fresh.apart and (kept or fresh).apart
        # A trial is kept only if it has a new column, so none is ever repeated.
        trials = (*(kept.trials if kept else ()), *(trial for trial in fresh.trials if trial.keys & new))
        kept = (kept or fresh).model_copy(
            update={"columns": tuple(columns), "trials": trials, "apart": apart}
        )
        replace_file(self._path, kept.text())
        return kept
