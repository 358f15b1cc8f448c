"""A model as the services would train and serve it, worked out in one process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from expunge import noise
from expunge.arrays import Arrays, Floats
from expunge.data.tables import Table
from expunge.features.layout import Layout
from expunge.features.schema import Schema
from expunge.models import capabilities
from expunge.models.cohort import Cohort, SubjectRecords, trainable_classes
from expunge.models.kind import Kind, Rows, State
from expunge.models.offsets import all_offsets
from expunge.models.predictor import Predictor, Release
from expunge.models.releases import Noisy, ScalesToLabels
from expunge.models.seeds import SEED, fresh_seed
from expunge.models.settings import Setting
from expunge.models.training import train
from expunge.privacy.draws import normal
from expunge.privacy.reports import randomise
from expunge.protocol import wire
from expunge.v1 import ModelSpec
from expunge.vocabulary import Role
from expunge_controller.config import ControllerConfig
from expunge_controller.models import drafted_settings
from expunge_operator.inputs.models import provide
from expunge_operator.inputs.population import Population
from expunge_operator.party_settings import declared_kind, party_config
from expunge_operator.plan import ModelPlan, Plan

# The subjects whose records a site gets in one message, roughly.
_PART = 1_000


@dataclass(frozen=True)
class Served:
    """A model as its holder stores it."""

    kind: Kind
    layout: Layout
    state: State

    @classmethod
    def trained(cls, table: Table, schema: Schema, name: str, settings: Mapping[str, Setting]) -> "Served":
        """On everyone in the table."""
        model = ModelPlan(name="model", kind=name, settings=dict(settings))
        plan = Plan.parse({"data": {"path": table.name}, "models": [model]}, "the benchmark's scenario")
        population = Population(table, schema, members=list(table.rows_by_subject()))
        return Ordered.of(plan, model, population).train(population.members)

    def draws(self) -> Floats:
        """New draws, such as an auditor gives a first version. A kind without noise has none."""
        if not (isinstance(kind := self.kind, Noisy) and kind.noise):
            return np.zeros(0)
        return kind.draw_size(State((), {}), None) * normal(noise.source(), kind.draw_count(self.state))

    def release(self, draws: Floats) -> Predictor:
        """What customers get."""
        return Release.of(self.kind, self.layout, self.state, draws).served


@dataclass(frozen=True)
class Ordered:
    """A model that is ordered, with the settings that a controller drafts, and its subjects' records."""

    kind: Kind
    layout: Layout
    given: Arrays
    text: NDArray[np.bool_]
    """Which features of φ are words."""
    enrolled: Mapping[str, SubjectRecords]
    """By subject. Under local privacy, each has one randomised report."""

    @classmethod
    def of(cls, scenario: Plan, model: ModelPlan, population: Population) -> Self:
        """For the population's members. Raises `InputError` for what the controller would refuse."""
        terms = scenario.with_draft(schema := population.schema, ())
        config = cast(ControllerConfig, party_config(Role.CONTROLLER, terms, name=terms.controller.name))
        settings, given = provide(model, scenario, schema, lambda: population)
        asked = declared_kind(model.kind, settings, scenario, schema)
        enrolled = _enrolled(asked, population)
        if isinstance(asked, ScalesToLabels) and asked.noise:
            settings = asked.settings_from(np.array([own.labels[0] for own in enrolled.values()])) | settings
        settings = {**capabilities.settings_for(asked, schema.layout), **settings}
        spec = ModelSpec(kind=model.kind, **wire.pack_settings(settings))
        settings |= drafted_settings.penalty(config, spec, len(enrolled))
        kind = declared_kind(model.kind, settings, scenario, schema)
        layout = capabilities.layout_for(kind, schema.layout)
        given = capabilities.given_for(kind, layout) | given
        return cls(kind, layout, given, config.text_features(layout), enrolled)

    def rows_of(self, subject: str) -> Rows:
        """What an erasure of this subject takes out."""
        own = self.enrolled[subject]
        return Rows(self.layout.design(own.encoded), own.labels)

    def train(self, subjects: Sequence[str]) -> Served:
        """On these of its subjects. Any offsets, seed and noise come from `expunge.noise.source`."""
        kind, cohort = self.kind, Cohort(self.layout)
        for start in range(0, len(subjects), _PART):
            own = [self.enrolled[subject] for subject in subjects[start : start + _PART]]
            parts = zip(*((each.encoded, each.labels, each.owned) for each in own), strict=True)
            cohort.parts.append(SubjectRecords(*map(np.concatenate, parts)))
        labels = {label for part in cohort.parts for label in part.labels.tolist()}
        classes = trainable_classes(kind, self.layout, labels)
        given = self.given | all_offsets(
            kind, self.layout, self.text, classes, noise.source(), len(self.enrolled)
        )
        if isinstance(kind, capabilities.Retrains):
            given[SEED] = fresh_seed()
        state = train(
            kind, self.layout.design_width, classes, given, partial(cohort.summarise, kind, classes)
        )
        return Served(kind, self.layout, state)


def _enrolled(kind: Kind, population: Population) -> dict[str, SubjectRecords]:
    members, rows, schema = population.members, population.rows, population.schema
    encoded, labels = population.encoded, np.array(population.table.labels)
    if isinstance(kind, capabilities.LearnsFromReports):
        taken = [row for subject in members for row in rows[subject]]
        owners = np.repeat(np.arange(len(members)), [len(rows[subject]) for subject in members])
        encoded, labels = randomise(
            schema.layout,
            encoded[taken],
            labels[taken],
            schema.classes or (),
            kind.privacy[0],
            subjects=owners,
        )
        rows = {subject: [place] for place, subject in enumerate(members)}
    return {
        subject: SubjectRecords(encoded[own], labels[own], np.array([len(own)], np.int64))
        for subject in members
        if (own := rows[subject])
    }
