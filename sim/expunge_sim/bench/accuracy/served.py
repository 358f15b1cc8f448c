"""The default model of a table as the services would serve it, worked out in one process."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from expunge import noise
from expunge.arrays import Floats
from expunge.data.tables import Table
from expunge.features.layout import Layout
from expunge.features.schema import Schema
from expunge.models.capabilities import layout_for, require, settings_for
from expunge.models.cohort import Cohort, SubjectRecords, trainable_classes
from expunge.models.kind import Kind, State
from expunge.models.offsets import all_offsets
from expunge.models.predictor import Predictor, Release
from expunge.models.releases import Noisy, ScalesToLabels
from expunge.models.settings import Setting
from expunge.models.training import train
from expunge.privacy.draws import normal
from expunge_operator.party_settings import declared_kind, text_features
from expunge_operator.plan import Plan

# The subjects whose records a site gets in one message, roughly.
_PART = 1_000


@dataclass(frozen=True)
class Served:
    """A model whose subjects have a row each, as its holder stores it."""

    kind: Kind
    layout: Layout
    state: State

    @classmethod
    def trained(cls, table: Table, schema: Schema, name: str, settings: Mapping[str, Setting]) -> Self:
        """With the settings that a controller drafts, and any offsets that it gives."""
        plan = Plan.parse({"data": {"path": table.name}}, "the benchmark's scenario")
        encoded, labels = table.encode(schema), np.array(table.labels)
        asked = declared_kind(name, settings, plan, schema)
        drafted = asked.settings_from(labels) if isinstance(asked, ScalesToLabels) else {}
        kind = declared_kind(
            name, {**settings_for(asked, schema.layout), **drafted, **settings}, plan, schema
        )
        cohort = Cohort(layout := layout_for(kind, schema.layout))
        for start in range(0, len(labels), _PART):
            own = labels[start : start + _PART]
            cohort.parts.append(
                SubjectRecords(encoded[start : start + _PART], own, np.ones(len(own), np.int64))
            )
        classes, text = trainable_classes(kind, layout, table.labels), text_features(plan, schema)
        offsets = all_offsets(kind, layout, text, classes, noise.source(), len(labels))
        state = train(kind, layout.design_width, classes, offsets, partial(cohort.summarise, kind, classes))
        return cls(kind, layout, state)

    def draws(self) -> Floats:
        """New draws, such as an auditor gives a first version."""
        kind = require(self.kind, Noisy)
        return kind.draw_size(State((), {}), None) * normal(noise.source(), kind.draw_count(self.state))

    def release(self, draws: Floats) -> Predictor:
        """What customers get."""
        return Release.of(self.kind, self.layout, self.state, draws).served
