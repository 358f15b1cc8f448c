"""Labelled records that no model is trained on, for measuring models and ranking their subjects."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Encoded, Labels
from expunge.data.labels import respell
from expunge.data.tables import Table, read_table
from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.models.calibration import Scored
from expunge.models.kind import Kind
from expunge_operator.folder.hashed_subjects import PARTS
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.population import read_data


class Examples(NamedTuple):
    """Each array has one row for each record."""

    encoded: Encoded
    labels: Labels
    subjects: Labels

    @classmethod
    def of(cls, table: Table, schema: Schema) -> Self:
        return cls(table.encode(schema), np.array(table.labels, np.str_), np.array(table.subjects, np.str_))

    @classmethod
    def read(cls, folder: OperatorFolder, path: Path | None = None, schema: Schema | None = None) -> Self:
        """From this file, or else the scenario's test file, or else the held-out subjects' kits.

        A folder without kits reads the rows of those who are held out, and not erased, from the data file.
        They are encoded by `schema`, or else by the folder's.
        """
        plan, files, schema = folder.scenario.data, folder.subjects, schema or folder.schema
        if path := path or plan.test:
            return cls.of(read_table(path, label=plan.label, options=plan.read), schema)
        if folder.scenario.custodians:
            raise InputError(
                "the held-out records stay at their sites, so this needs a test file or --examples"
            )
        if (hashed := folder.hashed) and (noted := folder.read_note(PARTS, {})).get("held_out"):
            table, names = read_data(plan), hashed.pseudonyms.keys() & set(noted["held_out"])
            subjects = [subject for subject in table.rows_by_subject() if hashed.name(subject) in names]
            return cls.of(table.of_subjects(subjects), schema)
        with files.locked():
            found = map(files.usable_kit, folder.read_note("held-out", []))
            kits = [kit for kit in found if kit and kit.fits(schema)]
        return cls(
            schema.encode([record for kit in kits for record in kit.records]),
            np.array([label for kit in kits for label in kit.labels], np.str_),
            np.array([kit.subject for kit in kits for _ in kit.labels], np.str_),
        )

    def take(self, chosen: NDArray[np.bool_]) -> "Examples":
        """The rows where this mask is true."""
        return Examples(self.encoded[chosen], self.labels[chosen], self.subjects[chosen])

    def spelled(self, classes: tuple[str, ...]) -> Labels:
        """The labels, written as the model's classes are."""
        return np.array(respell(self.labels.tolist(), set(classes)), dtype=np.str_)

    def quality(self, kind: Kind, given: Scored) -> float:
        """The kind's own measure, usually accuracy, of a model's scores for these records."""
        return kind.quality(given.classes, given.decision_scores, self.spelled(given.classes))
