"""Dishonest parties, by role and name. Each is a service with a method overridden."""

from expunge.errors import InputError
from expunge.vocabulary import Role

CHEATS: dict[Role, dict[str, str]] = {
    Role.PROCESSOR: {
        "does-nothing": "erasing:DoesNothing",
        "partial-step": "erasing:PartialStep",
        "flips-sign": "erasing:FlipsSign",
        "adds-noise": "erasing:AddsNoise",
        "erases-another": "erasing:ErasesAnother",
        "stale-hessian": "erasing:StaleHessian",
        "serves-old": "erasing:ServesOld",
        "ignores-drift": "erasing:IgnoresDrift",
        "false-hessian": "training:FalseHessian",
        "stops-early": "training:StopsEarly",
        "trains-on-outsider": "training:TrainsOnOutsider",
        "counts-twice": "training:CountsTwice",
        "rolls-back": "serving:RollsBack",
        "matches-seen-probes": "serving:MatchesSeenProbes",
        "new-for-repeats": "serving:NewForRepeats",
        "lies-about-loss": "serving:LiesAboutLoss",
        "serves-retired": "serving:ServesRetired",
        "denies-membership": "orders:DeniesMembership",
        "stale-replica": "orders:StaleReplica",
        "swallows-request": "orders:SwallowsRequest",
        "forges-answer": "orders:ForgesAnswer",
    },
    Role.CONTROLLER: {"drops-holder": "controller:DropsHolder"},
    Role.AUDITOR: {"rewrites-log": "auditor:RewritesLog"},
}


def locate(role: Role, cheat: str) -> str:
    """The `module:Class` of a dishonest service. Raises `InputError` if the role has no such cheat."""
    if cheat not in CHEATS[role]:
        raise InputError(f"a {role} has no cheat {cheat!r}; choose from {', '.join(CHEATS[role])}")
    return f"{__name__}.{CHEATS[role][cheat]}"
