"""One served model under attack, the people in and out of it, and the models that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expunge import v1 as pb
from expunge.arrays import UNIT, Encoded, Floats
from expunge.attacks import Sample, Scorer, Train, model_of, trainer
from expunge.attacks.target import design_of, fresh_draws
from expunge.errors import InputError
from expunge.features.blocks import placed
from expunge.features.layout import design
from expunge.features.text import TextColumn
from expunge.models.capabilities import Regresses, given_for, layout_for, privacy_of
from expunge.models.kind import Kind, Rows, State
from expunge.models.offsets import MARKS
from expunge.models.training import fit
from expunge.privacy.moments import PrivateMoments
from expunge.protocol import wire
from expunge.vocabulary import ModelState, Right, Verdict
from expunge_operator.inputs.models import provide
from expunge_operator.results import Json
from expunge_sim.attacks.plan import AttackPlan
from expunge_sim.client import Client
from expunge_sim.holders import held_by
from expunge_sim.offsets import as_given, offsets_between

# Enough for a true-positive rate at 0.1% false positives.
MOST_OTHERS = 5_000
# Scores this close are those of one model. It is the accuracy to which weights follow from the sums.
SAME_SCORES = 1e-9


@dataclass(frozen=True)
class Target:
    """A model under attack. `classes` are the ones that it still has."""

    kind: Kind
    model: Scorer
    classes: tuple[str, ...]


class AttackContext:
    """Made before the erasure. Every model here has a column for each class that there was then."""

    def __init__(self, client: Client, model: pb.Model, subjects: Sequence[str], plan: AttackPlan) -> None:
        self._client, self.plan, self.name = client, plan, model.spec.name
        members, scenario = _members(client, model), client.folder.scenario
        planned = next(planned for planned in scenario.all_models() if planned.name == self.name)
        # The harness trains models of this kind itself, so it needs the code that the scenario names.
        if isinstance(scenario.kind_of(planned), Regresses):
            raise InputError(f"the attacks need a classifier, and {self.name} ({planned.kind}) is not one")
        self.kind, self.schema = wire.unpack_kind(model.spec), client.population.schema
        self.layout = layout_for(self.kind, self.schema.layout)
        """The model's own. A sample holds encoded records, which it may expand."""
        if outside := set(subjects) - set(members):
            raise InputError(f"subject {min(outside)!r} is not in {self.name}, so there is nothing to attack")
        _, public = provide(planned, scenario, self.schema, lambda: client.population)
        self.public = given_for(self.kind, self.layout) | public
        self._model = model
        self.classes = self._ask(self._probes[:1])[0]
        self.members = self.sample(members)
        leaving = np.isin(np.asarray(self.members.subjects), subjects)
        self.erased, self.remaining = self.members[leaving], self.members[~leaving]
        self.before = Target(self.kind, self._served, self.classes)
        """To be queried before anyone is erased."""
        self.stored_before = self.stored()
        self._offsets = State(self.classes, {})
        if MARKS & self.stored_before.arrays.keys():
            self._offsets = offsets_between(self.stored_before, self.fit(self.members))
        self._rng = np.random.default_rng(scenario.seed)

    @cached_property
    def others(self) -> Sample:
        """People who were never trained on."""
        return self.sample(self._client.population.held_out[:MOST_OTHERS])

    @cached_property
    def strangers(self) -> Sample:
        """Those, and then any whom a `limit` left out. A customer might have records like these."""
        population = self._client.population
        outside = [*population.held_out, *(s for s in population.rows if s not in population.sites)]
        return self.sample(list(dict.fromkeys(outside))[:MOST_OTHERS])

    def sample(self, subjects: Sequence[str]) -> Sample:
        """These subjects' records, without those of a class that the model lacks."""
        population, places = self._client.population, {name: i for i, name in enumerate(self.classes)}
        table = population.table
        rows = [row for s in subjects for row in population.rows[s] if table.labels[row] in places]
        if not rows:
            raise InputError(f"nobody who is held out has one of the classes of {self.name} to compare with")
        labels = np.array([places[table.labels[row]] for row in rows])
        return Sample(
            design(population.encoded[rows])[:, :-1], labels, np.array([table.subjects[row] for row in rows])
        )

    def rows(self, sample: Sample, kind: Kind | None = None) -> Rows:
        """As the served model sees them, or as one of another kind would."""
        features = design_of(sample.features, layout_for(kind or self.kind, self.schema.layout))
        labels = np.array(self.classes, dtype=np.str_)[sample.labels]
        return Rows(features, labels, sample.owners().astype(np.int64))

    def served(self) -> Target | None:
        """The prediction API as it stands, unless the model has been destroyed."""
        if self._client.model(self.name).state != ModelState.SERVING:
            return None
        return Target(self.kind, self._served, self._ask(self._probes[:1])[0])

    def stored(self) -> State:
        """The state that the holder has stored. Raises `InputError` if it has none."""
        if (state := held_by(self._client, self._model)[0]) is None:
            raise InputError(f"the holder of {self.name} has stored nothing that can be read")
        return state

    def fit(self, sample: Sample) -> State:
        """Train as the served model was trained, with the same offsets if it has any."""
        rows = self.rows(sample)
        offsets = as_given(self._offsets, self.kind, self.kind.classes_of(rows.labels.tolist()))
        return fit(self.kind, rows, self.public | offsets)

    def trainer(self, kind: Kind) -> Train:
        """How an attacker trains shadow models of a kind. They get offsets of their own."""
        if kind is not self.kind:
            return trainer(kind, self.classes, layout=layout_for(kind, self.schema.layout))
        text = np.zeros(self.layout.design_width, np.bool_)
        for column, (block, start) in zip(
            self.schema.columns, placed(self.layout.design_blocks), strict=False
        ):
            text[start : start + block.size] = isinstance(column, TextColumn)
        return trainer(kind, self.classes, self.public, text, layout=self.layout)

    def target(self, state: State, draws: Floats | None = None) -> Target:
        """A state as it is, or as it is released with these draws."""
        return Target(
            self.kind, model_of(self.kind, state, self.classes, draws, layout=self.layout), state.classes
        )

    def released(self, state: State) -> Target:
        """A state with the draws of the version that is served now, so that noise tells neither apart."""
        own, served = fresh_draws(self.kind, state, self._rng), held_by(self._client, self._model)[1]
        return self.target(state, served if served is not None and served.shape == own.shape else own)

    @cached_property
    def retrained(self) -> Target:
        return self.released(self._never_saw)

    @cached_property
    def _never_saw(self) -> State:
        return self.fit(self.remaining)

    @cached_property
    def private(self) -> Target:
        """Trained with noise on everyone, the erased included."""
        kind = PrivateMoments(epsilon=self.plan.epsilon)
        state = fit(kind, self.rows(self.members, kind))
        return Target(
            kind, model_of(kind, state, self.classes, fresh_draws(kind, state, self._rng)), state.classes
        )

    @cached_property
    def comparison(self) -> Json | None:
        """How far the served model is from one that never saw the subjects. None for a private one."""
        if privacy_of(self.kind) or not (served := self.served()):
            return None
        before = self._gap(self.target(self.stored_before), self.target(self._never_saw))
        after = self._gap(served, self.retrained)
        return {
            "queries": len(self._probes),
            "gap_before": float(f"{before:.1e}"),
            "gap_after": float(f"{after:.1e}"),
            "classes_before": len(self.classes),
            "classes_after": len(served.classes),
            "same": served.classes == self.retrained.classes and bool(after <= SAME_SCORES),
        }

    @cached_property
    def _probes(self) -> Encoded:
        """More than there are features, so that linear models which agree on them agree everywhere."""
        layout = self.layout
        return layout.synthesise(layout.design_width + layout.covering_count, np.random.default_rng(0))

    def _gap(self, one: Target, other: Target) -> float:
        features = design(self._probes)[:, :-1]
        return float(np.abs(one.model(features) - other.model(features)).max())

    def _ask(self, encoded: Encoded) -> tuple[tuple[str, ...], Floats]:
        """An attacker takes whatever the holder answers, and has the auditor check none of it."""
        return self._client.predict(self.name, encoded, check=False)

    def _served(self, features: Floats) -> Floats:
        """As in `model_of`, a class that has gone gets each row's lowest score."""
        classes, scores = self._ask(np.rint(features * UNIT).astype(np.int16))
        columns = [classes.index(name) if name in classes else -1 for name in self.classes]
        return np.column_stack([scores, scores.min(axis=1)])[:, columns]


def _members(client: Client, model: pb.Model) -> list[str]:
    """Everyone enrolled and not erased, if that is as many as the model has. Otherwise each is looked up."""
    name, population = model.spec.name, client.population
    gone = {
        request.pseudonym
        for request in client.requests()
        if any(found.model == name and found.verdict != Verdict.FAILED for found in request.findings)
    }
    enrolled = [subject for subject in population.sites if subject in client.folder.pseudonyms]
    likely = [subject for subject in enrolled if client.pseudonym(subject) not in gone]
    if len(likely) == model.subjects:
        return likely
    return [
        subject
        for subject in enrolled
        if any(held.model == name and held.present for held in client.exercise(subject, Right.ACCESS).models)
    ]
