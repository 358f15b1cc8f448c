"""Taking a model to a seal that its sites answer, as the controller would, and asking them as the auditor."""

from collections.abc import Sequence
from typing import Any, Self

from expunge import v1 as pb
from expunge.aggregation.masks import MOST_NUMBERS, total_of
from expunge.arrays import Arrays
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.vocabulary import Action
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import setting_up
from expunge_sim.conformance.people import Person


class SiteSealedModel(ProcessorModel):
    """West leads, and is no site. North and south share the records."""

    def __init__(self, env: Environment, people: Sequence[Person] = (), **spec: Any) -> None:
        usual: dict[str, Any] = {"path": [WEST], "sites": [NORTH, SOUTH]}
        super().__init__(env, people, **usual | spec)
        self.rounds: dict[str, bytes] = {}
        self.terms = pb.SiteSeal(classes=self.classes, given=wire.pack_arrays(self.given))
        self.terms.rows = sum(len(person.labels) for person in self.people)

    def train(self) -> pb.Signed:
        """Train, have the sites close their rounds, and release them."""
        self._share_out(self.training)
        first = self.fit()
        for site in self.spec.sites:
            self.rounds[site] = self.end_rounds(site)
            self.env.client(site).call("Release", pb.ModelName(model=self.name), pb.Signed)
        return first

    def end_rounds(self, site: str) -> bytes:
        training = pb.TrainingName(model=self.name, change_id=peek(self.training, pb.Order).change_id)
        return self.env.client(site).call("EndRounds", training, pb.ClosedRounds).rounds

    def opened(self) -> Self:
        """As set-up, deliver to the sites again, and prepare them for a seal."""
        with setting_up():
            self._share_out(order := self.order(Action.TRAIN))
            self.terms.ClearField("mask_keys")
            self.terms.mask_keys.extend(self.prepare_seal(site, order) for site in self.spec.sites)
        return self

    def prepare_seal(self, site: str, order: pb.Signed) -> pb.Signed:
        """The site's key."""
        self.terms.change_id = peek(order, pb.Order).change_id
        self.terms.parts.get_or_create(site)
        terms = pb.TrainingTerms(model=self.name, change_id=self.terms.change_id, classes=self.classes)
        terms.rows, terms.rounds = self.terms.rows, self.rounds[site]
        return self.env.client(site).call("Prepare", terms, pb.Signed)

    def ask(self, site: str, directions: Arrays | None = None, **fields: Any) -> pb.SealSums:
        """One site's answer to the auditor."""
        usual: dict[str, Any] = {"model": self.name, "change_id": self.terms.change_id, "count": MOST_NUMBERS}
        usual |= {"mask_keys": self.terms.mask_keys, "directions": wire.pack_arrays(directions or {})}
        challenge = pb.SumsChallenge(**usual | fields)
        return self.env.client(site, AUDITOR).call("AnswerSums", challenge, pb.SealSums)

    def total(self, directions: Arrays | None = None, **fields: Any) -> Arrays:
        """The total of every site's answer."""
        return total_of(self.ask(site, directions, **fields).sums for site in self.spec.sites)

    def seal(self) -> pb.Signed:
        request = pb.SealRequest(order=self.training, manifest=self.manifest, sites=self.terms)
        return self.env.client(AUDITOR).call("SealModel", request, pb.Signed)

    def _share_out(self, order: pb.Signed) -> None:
        for place, site in enumerate(sites := self.spec.sites):
            self.deliver(self.people[place :: len(sites)], site, order=order)
