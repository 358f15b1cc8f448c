"""Measuring each served model for result.json, so that no figure gives away a held-out subject who left.

Figures are exact while the held-out subjects are those of the first measurement. Two exact results that
differ by one subject would give their label. So from then on every figure has noise, and the first figures
are replaced by copies with noise that were made with them.
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence.commitments import tagged_hash
from expunge.features.schema import Schema
from expunge.models.measurement import Measurement, measure
from expunge.protocol import wire
from expunge.vocabulary import RequestState
from expunge_operator.client import FolderClient
from expunge_operator.inputs.examples import Examples
from expunge_operator.plan import EVALUATION
from expunge_operator.results import Json
from expunge_operator.results.figures import first_figures, latest_figures

# Notes. The first has each model's first accuracy. The second has the noise's `key`, whether figures are
# `noisy` yet, the first number of `subjects`, and each model's first `metrics` and `noisy_copies`.
ACCURACY, MEASURED = "accuracy", "measured"


class Measuring:
    """Measures a folder's models through their prediction API, or has the sites do it."""

    def __init__(self, client: FolderClient) -> None:
        self._client, self._folder = client, client.folder
        self._examples: dict[str, Examples | None] = {}

    @property
    def examples(self) -> Examples | None:
        """The test file if it is still there, or else the held-out subjects' records, if they are."""
        return self._encoded_by(self._folder.schema)

    @examples.setter
    def examples(self, examples: Examples | None) -> None:
        self._examples[self._folder.schema.digest] = examples

    def _encoded_by(self, schema: Schema) -> Examples | None:
        if (digest := schema.digest) not in self._examples:
            self._examples[digest] = self._read(schema)
        return self._examples[digest]

    def _read(self, schema: Schema) -> Examples | None:
        test = self._folder.scenario.data.test
        if self._folder.hashed or self._client.sites or schema != self._folder.schema:
            with suppress(ExpungeError, OSError):
                return Examples.read(self._folder, schema=schema)
            return None
        return None if test and not test.exists() else Examples.read(self._folder)

    def first(self, name: str) -> None:
        """Note a model's figures before any erasure, unless they are noted already."""
        if name in self._folder.read_note(ACCURACY, {}):
            return
        spec = self._client.model(name).spec
        found = self._measure(spec, self._remaining(spec, self._client.requests()))
        with self._folder.subjects.locked():
            note, accuracy = self._note([(spec, found)] if found else []), None
            if found:
                kind = wire.described_kind(spec)
                copy = first_figures(kind, found.with_noise(secrets.token_bytes(32), name))
                accuracy, note["metrics"][name] = copy if note["noisy"] else first_figures(kind, found)
                note["noisy_copies"] |= {} if note["noisy"] else {name: copy}
                self._folder.write_note(MEASURED, note)
            self._folder.add_to_note(ACCURACY, {name: accuracy})

    def figures(self, specs: Sequence[pb.ModelSpec], requests: Sequence[pb.Request]) -> dict[str, Json]:
        """By model, its keys of result.json that say how good it was at first, and is now."""
        measured = [
            (spec, self._measure(spec, self._remaining(spec, requests)) if self._can_be_asked(spec) else None)
            for spec in specs
        ]
        with self._folder.subjects.locked():
            note = self._note([(spec, found) for spec, found in measured if found])
            accuracies = self._folder.read_note(ACCURACY, {})
        figures = {}
        for spec, found in measured:
            if found and note["noisy"]:
                key = tagged_hash("figures", note["key"].encode(), found.subjects.to_bytes(8))
                found = found.with_noise(key, spec.name)
            figures[spec.name] = {
                "accuracy_before": accuracies.get(spec.name),
                "metrics_before": note["metrics"].get(spec.name),
                **latest_figures(wire.described_kind(spec), found, noisy=note["noisy"]),
            }
        return figures

    def _can_be_asked(self, spec: pb.ModelSpec) -> bool:
        """A frozen processor must not hold up the commands that do not concern it."""
        sites, plan = self._client.sites, self._folder.scenario.data
        measuring = sites.names if sites and plan.test is None and plan.holdout else ()
        return all(map(self._client.parties.answering, (spec.holder, *measuring)))

    def _remaining(self, spec: pb.ModelSpec, requests: Sequence[pb.Request]) -> Examples | None:
        """The examples as this model takes them, less those of anyone corrected, or erased meanwhile."""
        examples = self._encoded_by(self._client.schema_of(spec))
        if examples is None or self._folder.scenario.data.test:
            return examples
        erased = [
            each.pseudonym
            for each in requests
            if each.state == RequestState.ERASED and (each.complete or EVALUATION in each.purposes)
        ]
        corrected = [each.pseudonym for each in self._client.corrections()]
        ids = self._client.ids_of(erased, read=False) | self._client.ids_of(corrected, read=bool(corrected))
        kept = ~np.isin(examples.subjects, np.array(list(ids.values()), np.str_))
        return examples if kept.all() else examples.take(kept)

    def _measure(self, spec: pb.ModelSpec, examples: Examples | None) -> Measurement | None:
        """None if the model does not answer, or there is nothing to measure it on."""
        client = self._client
        try:
            if not client.parties.running(spec.holder):
                return None
            if client.sites and self._folder.scenario.data.test is None:
                return client.sites.measure(spec.name)
            if not (examples and len(examples.labels)):
                return None
            # A model that has failed is measured too, as it is served.
            answers = client.as_customer.answers(spec.holder, spec.name, examples.encoded, check=False)
        except ExpungeError:
            return None
        labels, subjects = examples.spelled(answers.classes), len(set(examples.subjects.tolist()))
        return measure(wire.described_kind(spec), answers, labels, subjects)

    def _note(self, measured: Sequence[tuple[pb.ModelSpec, Measurement]]) -> Json:
        """The note, which turns to noise if these are not of the first subjects. Needs the folder's lock."""
        folder = self._folder
        note: Json = {"key": secrets.token_hex(32), "noisy": False, "subjects": {}, "metrics": {}}
        note |= {"noisy_copies": {}} | folder.read_note(MEASURED, {})
        for spec, found in measured if folder.scenario.data.test is None else ():
            # Only the sites with a grant for its purpose measure a model.
            scope = spec.purpose if self._client.sites else ""
            note["noisy"] |= note["subjects"].setdefault(scope, found.subjects) != found.subjects
        if note["noisy"] and (copies := note["noisy_copies"]):
            folder.add_to_note(ACCURACY, {name: accuracy for name, (accuracy, _) in copies.items()})
            note["metrics"] |= {name: metrics for name, (_, metrics) in copies.items()}
            note["noisy_copies"] = {}
        if measured and note != folder.read_note(MEASURED, {}):
            folder.write_note(MEASURED, note)
        return note
