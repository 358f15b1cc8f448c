"""Whatever has happened, no served model holds someone whose request is erased."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import Ground, Right
from expunge_operator.plan import GrantPlan, ModelPlan
from oracles import probes, rebuilt_release
from simulations import trained

PEOPLE = [str(number) for number in (1, 2, 3, 60, 61, 110)]
PURPOSES = ("x", "y")
people, purposes, picks = st.sampled_from(PEOPLE), st.sampled_from(PURPOSES), st.integers(0, 9)


@seed(20270131)
class History(RuleBasedStateMachine):
    """It keeps its own account of who should be in each model, and compares what is served with a rebuild."""

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.client = self.stack.enter_context(
            trained(
                Path(self.stack.enter_context(tempfile.TemporaryDirectory())),
                processors="abc",
                data={"bundled": "iris", "limit": 30, "late": PEOPLE},
                purposes=[{"name": name} for name in PURPOSES],
                grants=[{"to": "a", "sub_processors": ["b", "c"]}],
                models=[],
                keep_records=True,
            )
        )
        self.consenting = {name: set(self.client.population.members) for name in PURPOSES}
        self.enrolled, self.restricted, self.granted = set(), set(), ["a"]
        self.members, self.purpose_of, self.root_of = {}, {}, {}
        for subject in PEOPLE[::2]:
            self.enrol(subject, PURPOSES)
        self.train("x", "q1")

    def teardown(self):
        self.stack.close()

    def pick(self, choices, place):
        return sorted(choices)[place % len(choices)]

    @rule(subject=people, chosen=st.sets(purposes, min_size=1))
    def enrol(self, subject, chosen):
        self.client.consent([subject], sorted(chosen))
        self.enrolled.add(subject)
        for purpose in chosen:
            self.consenting[purpose].add(subject)

    @precondition(lambda self: len(self.members) < 3)
    @rule(purpose=purposes, audit=st.sampled_from(["q1", "q2"]))
    def train(self, purpose, audit):
        name = f"m{len(self.root_of)}"
        self.client.create_model(ModelPlan(name=name, purpose=purpose, audit=audit))
        self.members[name] = self.consenting[purpose] - self.restricted
        self.purpose_of[name], self.root_of[name] = purpose, name
        self.client.settle()

    @rule(place=picks)
    def join(self, place):
        self.client.change_model(name := self.pick(self.members, place), "join")
        self.members[name] |= self.consenting[self.purpose_of[name]] - self.restricted

    @precondition(lambda self: len(self.root_of) < 6)
    @rule(place=picks)
    def delegate_a_replica(self, place):
        if len(self.granted) < 3:
            self.client.grant(
                GrantPlan.model_validate({"from": self.granted[-1], "to": "abc"[len(self.granted)]})
            )
            self.granted.append("abc"[len(self.granted)])
        name, source = f"m{len(self.root_of)}", self.pick(self.root_of, place)
        try:
            self.client.create_model(
                ModelPlan(name=name, source=source, relation="replica", holder=self.granted[-1])
            )
        except ExpungeError as error:
            assert error.reason is Reason.NOT_ALLOWED
            assert self.restricted & self.members[self.root_of[source]]
        else:
            self.root_of[name] = self.root_of[source]

    @rule(place=picks, restrict=st.booleans())
    def restrict(self, place, restrict):
        subject = self.pick(self.enrolled, place)
        self.client.exercise(subject, Right.RESTRICT if restrict else Right.UNRESTRICT)
        (self.restricted.add if restrict else self.restricted.discard)(subject)

    @rule(place=picks, purpose=purposes)
    def withdraw(self, place, purpose):
        self.request(
            self.pick(self.enrolled, place), Ground.CONSENT_WITHDRAWN, [purpose], by_controller=False
        )

    @rule(place=picks, by_controller=st.booleans())
    def erase(self, place, by_controller):
        self.request(self.pick(self.enrolled, place), Ground.UNLAWFUL, [], by_controller)

    def request(self, subject, ground, named, by_controller):
        ending = [purpose for purpose in named or PURPOSES if subject in self.consenting[purpose]]
        request = self.client.erase(subject, ground, named, by_controller=by_controller)
        if ending and by_controller and subject in self.restricted:
            assert "Art. 18(2)" in request.reason
            self.client.exercise(subject, Right.UNRESTRICT)
            self.restricted.discard(subject)
            self.client.settle()
            request = self.client.request(request.request_id)
        assert request.state == ("erased" if ending else "refused")
        for purpose in ending:
            self.consenting[purpose].discard(subject)
        for name, members in self.members.items():
            if self.purpose_of[name] in ending:
                members.discard(subject)

    @invariant()
    def every_served_model_equals_a_rebuild(self):
        self.client.settle()
        encoded, features = probes(self.client, 150)
        for name, root in self.root_of.items():
            expected = features @ rebuilt_release(self.client, root, self.members[root])
            np.testing.assert_allclose(self.client.predict(name, encoded)[1], expected, atol=1e-9)


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=5,
    stateful_step_count=25,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
