"""Sites that cheat as custodians."""

from expunge import v1 as pb
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge_sim.cheats.processor import Dishonest


class SuppliesFalseRecords(Dishonest):
    """Changes a subject's labels in what it supplies, so that an erasure would subtract something else."""

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self._encrypt = party.encrypt_to_auditor
        vars(party)["encrypt_to_auditor"] = self._falsified

    def _falsified(self, opening: pb.Opening, context: str) -> pb.Envelope:
        if self.due():
            opening.records.labels[0] += "?"
        return self._encrypt(opening, context)


class KeepsRecords(Dishonest):
    """Destroys nothing, and answers with a statement that it signed about something else."""

    def DestroyRecords(self, request: pb.DestroyRequest, caller: Caller) -> pb.Destructions:
        if not self.due():
            return super().DestroyRecords(request, caller)
        other = self.party.signer.sign(pb.Destruction(scope=self.party.name, destroyed=["records"]))
        return pb.Destructions(destructions=[other] * len(request.requests))
