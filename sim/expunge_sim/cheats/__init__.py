"""Dishonest parties, by role and name. Each is a service with a method overridden."""

from expunge.errors import InputError
from expunge.vocabulary import Role

# The cheats of each module. A cheat's class has its name, in CamelCase.
_PROCESSORS = {
    "erasing": "does-nothing partial-step flips-sign adds-noise erases-another stale-hessian serves-old "
    "ignores-drift",
    "correcting": "ignores-correction only-adds",
    "noise": "omits-noise keeps-noise",
    "calibration": "keeps-calibration lies-about-calibration",
    "training": "false-hessian stops-early trains-on-outsider counts-twice",
    "leading": "reads-site-sums probes-sites steers-training",
    "serving": "rolls-back matches-seen-probes new-for-repeats lies-about-loss serves-retired two-faced "
    "lies-about-single-rows",
    "orders": "denies-membership stale-replica swallows-request forges-answer",
    "retraining": "retrains-with-subject serves-with-subject",
    "custody": "supplies-false-records keeps-records",
}
CHEATS: dict[Role, dict[str, str]] = {
    Role.PROCESSOR: {name: module for module, names in _PROCESSORS.items() for name in names.split()},
    Role.CONTROLLER: {"drops-holder": "controller", "skips-custodian": "controller"},
    Role.AUDITOR: {"rewrites-log": "auditor"},
}
# These do nothing unless a site is a custodian.
OF_CUSTODY = ("supplies-false-records", "keeps-records", "skips-custodian")
# These do nothing unless a subject's records are corrected.
OF_CORRECTIONS = tuple(_PROCESSORS["correcting"].split())
# These do nothing unless a model is retrained.
OF_RETRAINING = tuple(_PROCESSORS["retraining"].split())


def locate(role: Role, cheat: str) -> str:
    """The `module:Class` of a dishonest service. Raises `InputError` if the role has no such cheat."""
    if cheat not in CHEATS[role]:
        raise InputError(f"a {role} has no cheat {cheat!r}; choose from {', '.join(CHEATS[role])}")
    return f"{__name__}.{CHEATS[role][cheat]}:{cheat.title().replace('-', '')}"
