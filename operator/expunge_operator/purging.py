"""Erasing the subjects who harm a model. Trusted examples go to the controller, and only names come back."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from expunge.errors import InputError
from expunge.models.capabilities import Rankable, require
from expunge.models.predictor import Predictor
from expunge.models.training import fit
from expunge.protocol import wire
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Ranking, RankOrder, Records
from expunge.vocabulary import Ground, ModelState, RequestState
from expunge_operator.client import FolderClient
from expunge_operator.inputs.examples import Examples
from expunge_operator.output import listed
from expunge_operator.session import Session


@dataclass(frozen=True)
class TrustedExamples:
    """Records with trusted labels, in two halves, so that a purge is not measured on what chose it."""

    ranking: Examples
    measuring: Examples

    @classmethod
    def of(cls, client: FolderClient, path: Path | None = None) -> Self:
        """From this file, the scenario's test file, or the kits of the held-out subjects."""
        examples = Examples.read(client.folder, path)
        distinct, numbers = np.unique(examples.subjects, return_inverse=True)
        if len(distinct) < 2:
            raise InputError("a purge needs examples with trusted labels: held-out subjects, or a file")
        first = (
            np.random.default_rng(client.folder.scenario.seed).permutation(len(distinct))[numbers] % 2 == 0
        )
        return cls(*(Examples(*(array[half] for array in examples)) for half in (first, ~first)))

    def quality(self, client: FolderClient, model: str) -> float:
        """What a served model scores on the half that the ranking did not see.

        The answer is not checked, since one that failed would be saved in the folder with these records.
        """
        kind = wire.described_kind(client.model(model).spec)
        given = client.as_customer.answers(
            client.holder_of(model), model, self.measuring.encoded, check=False
        )
        return self.measuring.quality(kind, given)


def rank_subjects(
    client: FolderClient,
    model: str,
    examples: Examples,
    count: int,
    say: Callable[[str], object] = lambda text: None,
) -> list[str]:
    """Up to `count` subjects, the most harmful first. Each member's custodian reads their records for it.

    Someone whose id cannot be told is given by their pseudonym. `say` is told if anyone could not be ranked.
    """
    kind = require(wire.described_kind(client.model(model).spec), Rankable)
    classes = client.predict(model, examples.encoded[:1], check=False)[0]
    labels = examples.spelled(classes)
    usable = np.flatnonzero([set(kind.classes_of([label])) <= set(classes) for label in labels.tolist()])
    records = Records(steps=wire.pack_encoded(examples.encoded[usable]), labels=labels[usable].tolist())
    order = RankOrder(model=model, examples=records, count=count)
    ranking = client.peers.controller.bulk(lambda stub: stub.RankSubjects, order, Ranking, LONG_TIMEOUT)
    if ranking.unread:
        say(f"The records of {ranking.unread:,} subjects are missing, so they were not ranked.")
    ids = client.ids_of(ranking.pseudonyms)
    return [ids.get(pseudonym, pseudonym) for pseudonym in ranking.pseudonyms]


def unpoisoned_quality(client: FolderClient, model: str, trusted: TrustedExamples) -> float | None:
    """Of the same model trained without the scenario's poisoners, if it planted any."""
    if client.folder.scenario.data.poison is None:
        return None
    population, spec = client.population, client.model(model).spec
    kind, layout = wire.described_kind(spec), wire.unpack_layout(spec.layout)
    honest = sorted(set(population.members) - set(population.poisoners))
    predictor = Predictor.of(kind, layout, fit(kind, population.records_of(honest, layout)))
    return trusted.measuring.quality(kind, predictor.scored(trusted.measuring.encoded))


@dataclass(frozen=True)
class PurgeOutcome:
    """Who was erased, and the model's quality before and after."""

    states: dict[str, str]
    """Each ranked subject's request, the most harmful first."""
    before: float
    after: float | None
    """None if the model is retired."""
    unpoisoned: float | None
    """What training without the planted poisoners gives, which only a simulation knows."""

    @property
    def recovered(self) -> float | None:
        """The share of the poison's cost that was won back."""
        if self.after is None or self.unpoisoned is None or self.unpoisoned <= self.before:
            return None
        return (self.after - self.before) / (self.unpoisoned - self.before)


def purge(session: Session, model: str, count: int, trusted: TrustedExamples) -> PurgeOutcome:
    """Rank the model's subjects, erase up to `count` of them through escrow, and tell what that won."""
    client, spec = session.client, session.client.model(model).spec
    session.say(f"The operator orders the escrow opened, to rank the subjects of {model} by harm.")
    subjects = rank_subjects(client, model, trusted.ranking, count, session.say)
    before, unpoisoned = trusted.quality(client, model), unpoisoned_quality(client, model, trusted)
    session.say(f"Erasure of {listed(subjects)}, through escrow." if subjects else "Nobody harms it.")
    with session.working("Erasing and auditing"):
        ids = [
            client.request_erasure(
                subject, Ground.NO_LONGER_NECESSARY, [spec.purpose], by_controller=True
            ).request_id
            for subject in subjects
        ]
        client.wait_for(request_ids=ids)
    states = {subject: client.request(i).state for subject, i in zip(subjects, ids, strict=True)}
    serving = client.model(model).state == ModelState.SERVING
    outcome = PurgeOutcome(states, before, trusted.quality(client, model) if serving else None, unpoisoned)
    _tell(session, outcome, len(trusted.measuring.labels))
    return outcome


def _tell(session: Session, outcome: PurgeOutcome, examples: int) -> None:
    for subject, state in outcome.states.items():
        session.expect(f"the request of subject {subject}", RequestState.ERASED, state)
    for state, count in Counter(outcome.states.values()).most_common():
        session.say(f"  {count:,} {state}.")
    after = "nothing: it is retired" if outcome.after is None else f"{outcome.after:.3f}"
    session.say(
        f"  On {examples:,} records that the ranking did not see, "
        f"its score goes from {outcome.before:.3f} to {after}."
    )
    if outcome.unpoisoned is not None:
        planted = session.client.population.poisoners
        found = len(outcome.states.keys() & planted)
        session.say(f"  It found {found:,} of the {len(planted):,} poisoners.")
        won = "" if outcome.recovered is None else f", so {outcome.recovered:.0%} of the loss is won back"
        session.say(f"  Training without them gives {outcome.unpoisoned:.3f}{won}.")
