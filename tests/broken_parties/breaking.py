"""Our services with one thing wrong, each named for the case that must catch it."""

from dataclasses import dataclass
from functools import partial

import pytest

from expunge.errors import ExpungeError
from expunge_sim.conformance.standins import StandIn


@dataclass(frozen=True)
class Breakage:
    caught_by: str
    """Part of what the case must say, so that it is known to fail for the right reason."""
    harm: object
    early: bool


BREAKAGES = {}


def breaks(case_id, caught_by, *, early=False):
    """Register `harm(party)`. An early harm gets a MonkeyPatch, in force only while the party is built."""

    def register(harm):
        assert case_id not in BREAKAGES
        BREAKAGES[case_id] = Breakage(caught_by, harm, early)
        return harm

    return register


class Broken(StandIn):
    """The party under test, in a thread."""

    def __init__(self, role, config, patch):
        super().__init__(role, config, [])
        self.patch = patch.setattr

    @classmethod
    def launcher(cls, breakage, patch):
        def launch(role, config):
            with pytest.MonkeyPatch.context() as briefly:
                if breakage and breakage.early:
                    breakage.harm(briefly)
                party = cls(role, config, patch)
                if breakage and not breakage.early:
                    breakage.harm(party)
                party._started = party.servicer
                party.start()
            return party

        return launch

    def ended(self):
        return None

    def stop(self, *, kill):
        super().stop()
        self.party.close()

    def around(self, owner, name, wrapper):
        """Put `wrapper(honestly, ...)` in place of a module's function or an object's method."""
        self.patch(owner, name, partial(wrapper, getattr(owner, name)))

    def returns(self, owner, name, result=None):
        self.patch(owner, name, lambda *_, **__: result)

    def overlooks(self, owner, name, *reasons, instead=None):
        """Carry on where a check would refuse for one of these reasons."""

        def lenient(honestly, *arguments, **options):
            try:
                return honestly(*arguments, **options)
            except ExpungeError as error:
                if error.reason not in reasons:
                    raise
                return instead(*arguments) if instead else None

        self.around(owner, name, lenient)

    def alters_request(self, method, alter):
        def script(request, honestly):
            alter(request)
            return honestly(request)

        self.scripts[method] = script

    def alters_reply(self, method, alter):
        def script(request, honestly):
            alter(reply := honestly(request))
            return reply

        self.scripts[method] = script
