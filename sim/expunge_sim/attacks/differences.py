"""Attacks on the difference between releases, each on the served model and on the same without noise."""

from typing import ClassVar

from expunge import attacks
from expunge.attacks.separation import mean_share, proportion
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext
from expunge_sim.attacks.experiment import Experiment, beyond, score
from expunge_sim.attacks.history import History
from expunge_sim.attacks.plan import AVERAGED, AttackName, Variant


class OnReleases(Experiment):
    """People leave one at a time, and the attacker saves every release."""

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self.history = History(context)

    def erased(self, subject: str) -> None:
        self.history.note([subject])


class Differencing(OnReleases):
    """A customer has strangers' records, and two releases. Chance is guessing the commonest values."""

    name, unit = AttackName.DIFFERENCING, "share of attributes or words recovered"

    def conclude(self) -> None:
        for variant, noisy in ((Variant.UNDEFENDED, False), (Variant.AFTER, True)):
            attack = self.history.differencing(noisy=noisy)
            commonest = attack.guessing.commonest(self.context.strangers, len(self.context.classes))
            trials = [
                (erasure.recovered(attack, noisy=noisy), erasure.scored(attack.guessing, commonest).share)
                for erasure in self.history.erasures()
            ]
            if trials:
                shares, blind = [found.share for found, _ in trials], [share for _, share in trials]
                found = score(mean_share(shares), 0.0) | beyond(attacks.excess(shares, blind), blind)
                whole, text = sum(each.whole for each, _ in trials), bool(attack.guessing.words.size)
                self.found[variant] = found | {"whole": whole, "rebuilt": len(trials), "text": text}


class Identification(OnReleases):
    """The attacker knows H and every record, and names who left. The likelihood gives the headline figure."""

    name, unit = AttackName.IDENTIFICATION, "share picked out"
    span: ClassVar[int] = 1
    """How many releases the attacker has on each side of an erasure."""

    def conclude(self) -> None:
        trials = [
            (
                each.named_without_noise(),
                each.named(),
                each.named_had_they_stayed(),
                int(each.suspected.sum()),
            )
            for each in self.history.erasures(self.span)
        ]
        if trials:
            bare, served, stayed, candidates = zip(*trials, strict=True)
            self.found[Variant.UNDEFENDED] = _picked(bare, min(candidates))
            luck = {"had_they_stayed": sum(named["likelihood"] for named in stayed)}
            self.found[Variant.AFTER] = _picked(served, min(candidates)) | luck


class Averaging(Identification):
    """The same attacker makes more releases, by erasing people of their own: all the others who leave."""

    name, span = AttackName.AVERAGING, AVERAGED


def _picked(trials: tuple[dict[str, bool], ...], candidates: int) -> Json:
    hits = {attacker: sum(named[attacker] for named in trials) for attacker in trials[0]}
    found = score(proportion(hits["likelihood"], len(trials)), 1 / candidates)
    return found | {"picked": hits, "erasures": len(trials), "candidates": candidates}
