"""Sending orders to processors, signed with the controller's key."""

import secrets
from collections.abc import Sequence
from typing import Any, Self

from expunge import v1 as pb
from expunge.aggregation.exposure import is_masked
from expunge.evidence.commitments import leaf_of
from expunge.evidence.grants import path_of
from expunge.evidence.signing import peek
from expunge.features.layout import Layout
from expunge.models.capabilities import given_for
from expunge.models.catalogue import KINDS, kind_named
from expunge.protocol import wire
from expunge.vocabulary import Action, Relation
from expunge_sim.conformance.chains import PURPOSE, granted
from expunge_sim.conformance.drivers.model import EXACT, RemoteModel
from expunge_sim.conformance.environment import CONTROLLER, NORTH, Environment
from expunge_sim.conformance.expectations import expect, setting_up
from expunge_sim.conformance.people import LAYOUT, Person, new_people, records_of


class ProcessorModel(RemoteModel):
    """A new model, not yet trained. `path` is its chain of processors, from the first to the holder."""

    def __init__(
        self,
        env: Environment,
        people: Sequence[Person] = (),
        *,
        path: Sequence[str] = (NORTH,),
        layout: Layout = LAYOUT,
        **spec: Any,
    ) -> None:
        usual: dict[str, Any] = EXACT | {"purpose": PURPOSE, "layout": wire.pack_layout(layout)}
        usual |= {"holder": path[-1], "sites": path[-1:]}
        super().__init__(env, pb.ModelSpec(name=env.unique("model"), **usual | spec))
        self.people = list(people or new_people(env.rng, layout=layout))
        self.chains = [granted(env, path, purposes=[self.spec.purpose])]
        self.training = self.order(Action.TRAIN)
        self.given = given_for(kind_named(self.spec.kind, {}), layout) if self.spec.kind in KINDS else {}

    @property
    def manifest(self) -> list[pb.Leaf]:
        return sorted((leaf_of(person.opening) for person in self.people), key=lambda leaf: leaf.pseudonym)

    def order(self, action: Action, people: Sequence[Person] = (), **fields: Any) -> pb.Signed:
        fields = {"change_id": secrets.token_hex(16), "model": self.spec, "chains": self.chains, **fields}
        order = pb.Order(action=action, pseudonyms=[person.pseudonym for person in people], **fields)
        return self.env.signers[CONTROLLER].sign(order)

    def derived(self, relation: Relation, *path: str) -> Self:
        inherited = {key: getattr(self.spec, key) for key in ("purpose", "kind", "audit", "settings")}
        inherited |= {"sites": [], "source": self.name, "source_holder": self.holder, "layout": self.layout}
        return type(self)(self.env, self.people, path=path, relation=relation, **inherited)

    def deliver(self, people: Sequence[Person], site: str = "", **fields: Any) -> None:
        site = site or self.holder
        usual: dict[str, Any] = {
            "order": self.training,
            "chain": granted(self.env, [site], purposes=[self.spec.purpose]),
            "last": True,
            "records": records_of(people),
            "owned": [len(person.labels) for person in people],
        }
        self.env.client(site).call("Deliver", pb.Delivery(**usual | fields), pb.Empty)

    @property
    def classes(self) -> list[str]:
        return sorted({label for person in self.people for label in person.labels})

    def prepare(self, order: pb.Signed | None = None) -> list[pb.Signed]:
        """Give each site the terms of a training, and return their keys. There are none unless they mask."""
        terms = pb.TrainingTerms(
            model=self.name,
            change_id=peek(order or self.training, pb.Order).change_id,
            classes=self.classes,
            rows=sum(len(person.labels) for person in self.people),
        )
        sites = self.spec.sites if is_masked(self.spec) else ()
        return [self.env.client(site).call("Prepare", terms, pb.Signed) for site in sites]

    def fit(self, order: pb.Signed | None = None, *, at: str = "") -> pb.Signed:
        request = pb.TrainRequest(
            order=order or self.training,
            classes=self.classes,
            manifest=self.manifest,
            mask_keys=self.prepare(order),
            given=wire.pack_arrays(self.given),
        )
        return self.env.client(at or self.holder).call("Train", request, pb.Signed)

    def train(self) -> pb.Signed:
        """Share the records out among the sites, train, and release them."""
        sites = self.spec.sites
        for place, site in enumerate(sites):
            self.deliver(self.people[place :: len(sites)], site, last=False)
            self.deliver([], site, part=1)
        first = self.fit()
        for site in sites:
            self.env.client(site).call("Release", pb.ModelName(model=self.name), pb.Signed)
        return first

    def served(self) -> Self:
        """As set-up, train the model and order it to serve. `first` is then its signed version 0."""
        with setting_up():
            self.first = self.train()
            self.apply(self.order(Action.SERVE))
        return self

    def envelopes(self, order: pb.Signed, people: Sequence[Person]) -> list[pb.Envelope]:
        holder, change = self.env.entry(self.holder), peek(order, pb.Order).change_id
        return [person.envelope(holder, change, self.name) for person in people]

    def apply(self, order: pb.Signed, envelopes: Sequence[pb.Envelope] = ()) -> pb.Signed:
        instruction = pb.Instruction(order=order, route=0, envelopes=envelopes)
        return self.env.client(path_of(self.chains[0])[0]).call("Apply", instruction, pb.Signed)

    def change(self, action: Action, *people: Person) -> pb.Signed:
        """Order an erasure or a join, with the people's records. Returns the holder's signed version."""
        order = self.order(action, people)
        return self.apply(order, self.envelopes(order, people))

    def expect_untouched(self) -> None:
        """Expect the model that `served` left, as after a refused call."""
        expect(self.show().version == self.first, "the refused call changed the model's version")
        self.expect_holds(self.people)
