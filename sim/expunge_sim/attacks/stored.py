"""Reading records out of the state that a holder has stored, after the erasures."""

from expunge import attacks
from expunge.attacks.separation import proportion
from expunge.features.text import TextColumn
from expunge.models.capabilities import changed
from expunge.models.kind import State
from expunge.models.training import fit
from expunge.models.users import USERS
from expunge_operator.results import Json
from expunge_sim.attacks.experiment import Experiment, score
from expunge_sim.attacks.plan import AttackName, Variant


class Stored(Experiment):
    """The attacker has the state and nothing else. Chance is how often a guess fits a stranger's record."""

    name, unit = AttackName.STORED, "share of records read"

    def conclude(self) -> None:
        context = self.context
        self.found[Variant.UNDEFENDED] = self._read(self.undefended())
        if context.served():
            self.found[Variant.AFTER] = self._read(context.stored())

    def undefended(self) -> State:
        """With no offsets in the sums, and no count of each feature's users to clear its row by."""
        context, owners = self.context, self.context.erased.owners()
        trained = fit(context.kind, context.rows(context.members), context.public)
        state = State(trained.classes, {name: a for name, a in trained.arrays.items() if name != USERS})
        for owner in range(owners.max() + 1):
            state = changed(context.kind, state, context.rows(context.erased[owners == owner]))
            if context.kind.must_retire(state):
                break
        return state

    def _read(self, state: State) -> Json:
        """A text counts as read if most of its words are. A row of a table must be read whole."""
        context = self.context
        guesses = attacks.read_stored(context.kind, state, context.layout)
        text = any(isinstance(column, TextColumn) for column in context.schema.columns)
        found = [
            attacks.recovery(guesses, attacks.as_decoded(context.layout, s.encoded))
            for s in (context.members, context.erased, context.others)
        ]
        members, erased, others = (each.most if text else each.whole for each in found)
        figure = score(proportion(members, len(context.members)), others / len(context.others))
        return figure | {"read": members, "read_of_erased": erased, "records": len(context.members)}
