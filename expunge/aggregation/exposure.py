"""Whether a model's training is masked, and what its lead can read all the same."""

from collections.abc import Mapping

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import LearnsWithNoise, TrustedWeights, round_checks
from expunge.models.rounds import Terms
from expunge.models.text_noise import KeepsPairs
from expunge.protocol import wire
from expunge.v1 import ModelSpec

TOO_FEW_SITES = "it has too few sites for masks to hide anything"


def is_masked(spec: ModelSpec) -> bool:
    """Whether the sites mask and check their rounds. A lead that is the only site has nobody to do it for."""
    declined = spec.HasField("masked") and not spec.masked
    return not declined and list(spec.sites) != [spec.holder]


def exposure(spec: ModelSpec, subjects: Mapping[str, int], *, text: bool = False) -> str:
    """In words, what masks do not hide from the lead of a trained model, if anything.

    `subjects` is how many each site has. It may stop counting above the number of features, and is empty
    until they are chosen. `text` says that there are words among the features, which offsets hide.
    """
    lead, others = spec.holder, [site for site in spec.sites if site != spec.holder and subjects.get(site, 1)]
    if not others:
        return f"only {lead} has its records, so there is nothing for masks to hide" * bool(spec.sites)
    if not spec.HasField("masked"):
        return f"it was ordered before sites masked their sums, so {lead} may have read each site's"
    if not spec.masked:
        return f"masking is off, so {lead} can read each site's sums, and can probe them for records"
    if len(others) == 1:
        how = "subtract its own sums from the total, and so " * (lead in spec.sites)
        return f"{TOO_FEW_SITES}: {lead} can {how}read those of {others[0]}"
    few = subjects and sum(subjects[site] for site in others) < wire.unpack_layout(spec.layout).design_width
    if few and not text and isinstance(wire.unpack_kind(spec), KeepsPairs):
        return "the other sites have no more subjects than it has features, so the total may give them away"
    return _steering(spec)


def _steering(spec: ModelSpec) -> str:
    lead, kind = spec.holder, wire.unpack_kind(spec)
    if isinstance(kind, LearnsWithNoise):
        return (
            f"{lead} adds the noise, so it sees the totals without it, and the sites cannot check every step"
        )
    checks = round_checks(kind, Terms(wire.unpack_layout(spec.layout).design_width, ("", ""), {}))
    # Adopted weights are not trained.
    if checks.most_rounds == 1 or (spec.adopted and isinstance(kind, TrustedWeights)):
        return ""
    if not checks.has_evidence:
        return f"the sites cannot check this kind's steps, so {lead} could steer them to read records"
    if lead in spec.sites:
        return f"{lead} is a site too, so it could steer the rounds to read records; a lead with none cannot"
    return ""


def refusal_of(site: str, lead: str, why: str) -> ExpungeError:
    """The error that ends a training for good, since a site takes its lead to be probing."""
    return ExpungeError(Reason.LEAD_REFUSED, f"{site} refuses the lead, {lead}: {why}")
