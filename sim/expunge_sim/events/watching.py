"""The event after which every step of a scenario is compared with a rebuild."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

from expunge.vocabulary import Relation, RequestState
from expunge_sim.events.base import Event
from expunge_sim.invariants.rebuilding import differences
from expunge_sim.session import RunSession


class WatchEvent(Event):
    """The model must hold everyone from set-up, and all who consented before its last join or retraining."""

    do: Literal["watch"]
    model: str

    def act(self, session: RunSession) -> None:
        session.say(f"From now on, {self.model} is compared with a rebuild after every event.")
        session.after_each_event.append(_Watch(session, self.model).check)


class _Watch:
    def __init__(self, session: RunSession, name: str) -> None:
        self._session, self._name = session, name
        self._consented = list(session.client.people.members)
        self._taken_in = list(self._consented)
        # Finding a pseudonym reads a kit, and only a consent can give someone another.
        self._pseudonym = cache(session.client.pseudonym)

    def check(self, event: Event, place: int) -> None:
        session, do = self._session, getattr(event, "do", "")
        if do == "consent":
            self._consented += event.named_subjects()
            self._pseudonym.cache_clear()
        elif do in ("join", "retrain") and getattr(event, "model", "") == self._name:
            self._taken_in = list(self._consented)
        if all(map(session.client.fleet.running, session.client.fleet.names)):
            session.unmet += [f"after event {place}, {text}" for text in self._differences()]

    def _differences(self) -> Iterator[str]:
        client = self._session.client
        client.settle()
        erased = {each.pseudonym for each in client.requests() if each.state == RequestState.ERASED}
        members = [each for each in dict.fromkeys(self._taken_in) if self._pseudonym(each) not in erased]
        for model in client.register().models:
            spec = model.spec
            if spec.name == self._name and spec.kind != "exact":
                yield f"{spec.name} is a {spec.kind} model, and only an exact one can be rebuilt"
            elif spec.name == self._name or (spec.relation, spec.source) == (Relation.REPLICA, self._name):
                yield from differences(client, model, members, f"its {len(members):,} subjects")
