"""One served model under attack, the people in and out of it, and the models that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expunge import v1 as pb
from expunge.arrays import UNIT, Encoded, Floats
from expunge.attacks import Sample, Scorer, model_of
from expunge.attacks.target import with_constant
from expunge.errors import InputError
from expunge.features.layout import design
from expunge.models.capabilities import given_for, privacy_of
from expunge.models.kind import Kind, Rows, State
from expunge.models.training import fit
from expunge.privacy.moments import PrivateMoments
from expunge.protocol import wire
from expunge.vocabulary import ModelState, Right, Verdict
from expunge_operator.inputs.models import provide
from expunge_operator.results import Json
from expunge_sim.attacks.plan import AttackPlan
from expunge_sim.client import Client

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
        self.kind, self.schema = wire.unpack_kind(model.spec), client.population.schema
        members, scenario = _members(client, model), client.folder.scenario
        if outside := set(subjects) - set(members):
            raise InputError(f"subject {min(outside)!r} is not in {self.name}, so there is nothing to attack")
        planned = next(planned for planned in scenario.all_models() if planned.name == self.name)
        _, public = provide(planned, scenario, self.schema, lambda: client.population)
        self.given = given_for(self.kind, self.schema.layout) | public
        self.classes = client.predict(self.name, self._probes[:1])[0]
        self.members = self.sample(members)
        leaving = np.isin(np.asarray(self.members.subjects), subjects)
        self.erased, self.remaining = self.members[leaving], self.members[~leaving]
        self.before = Target(self.kind, self._served, self.classes)
        """To be queried before anyone is erased."""
        self._at_first = self._answers(self._served)

    @cached_property
    def others(self) -> Sample:
        """People who were never trained on."""
        return self.sample(self._client.population.held_out[:MOST_OTHERS])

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

    def rows(self, sample: Sample) -> Rows:
        labels = np.array(self.classes, dtype=np.str_)[sample.labels]
        return Rows(with_constant(sample.features), labels, sample.owners().astype(np.int64))

    def served(self) -> Target | None:
        """The prediction API as it stands, unless the model has been destroyed."""
        if self._client.model(self.name).state != ModelState.SERVING:
            return None
        return Target(self.kind, self._served, self._client.predict(self.name, self._probes[:1])[0])

    def fit(self, sample: Sample) -> State:
        return fit(self.kind, self.rows(sample), self.given)

    def target(self, state: State) -> Target:
        return Target(self.kind, model_of(self.kind, state, self.classes), state.classes)

    @cached_property
    def retrained(self) -> Target:
        return self.target(self.fit(self.remaining))

    @cached_property
    def private(self) -> Target:
        """Trained with noise on everyone, the erased included."""
        kind = PrivateMoments(epsilon=self.plan.epsilon)
        state = fit(kind, self.rows(self.members))
        return Target(kind, model_of(kind, state, self.classes), state.classes)

    @cached_property
    def comparison(self) -> Json | None:
        """How far the served model is from one that never saw the subjects. Fresh noise would swamp it."""
        if privacy_of(self.kind) or not (served := self.served()):
            return None
        never = self._answers(self.retrained.model)
        before, after = (np.abs(seen - never).max() for seen in (self._at_first, self._answers(served.model)))
        return {
            "queries": len(never),
            "gap_before": float(f"{before:.1e}"),
            "gap_after": float(f"{after:.1e}"),
            "classes_before": len(self.classes),
            "classes_after": len(served.classes),
            "same": served.classes == self.retrained.classes and bool(after <= SAME_SCORES),
        }

    @cached_property
    def _probes(self) -> Encoded:
        """More than there are features, so that linear models which agree on them agree everywhere."""
        layout = self.schema.layout
        return layout.synthesise(layout.width + layout.covering_count, np.random.default_rng(0))

    def _answers(self, model: Scorer) -> Floats:
        return model(design(self._probes)[:, :-1])

    def _served(self, features: Floats) -> Floats:
        """As in `model_of`, a class that has gone gets each row's lowest score."""
        classes, scores = self._client.predict(self.name, np.rint(features * UNIT).astype(np.int16))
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
