"""Whether a model's training is masked, and what its lead can read all the same."""

from expunge.errors import ExpungeError, Reason
from expunge.v1 import ModelSpec


def is_masked(spec: ModelSpec) -> bool:
    """Whether the sites mask and check their rounds. A lead that is the only site has nobody to do it for."""
    declined = spec.HasField("masked") and not spec.masked
    return not declined and list(spec.sites) != [spec.holder]


def exposure(spec: ModelSpec) -> str:
    """In words, whose own sums the lead of a trained model can read. Empty if it can read no other site's."""
    lead, others = spec.holder, [site for site in spec.sites if site != spec.holder]
    if not others:
        return f"{lead} is its only site, so there is nothing for masks to hide" * bool(spec.sites)
    if not spec.HasField("masked"):
        return f"it was ordered before sites masked their sums, so {lead} may have read each site's"
    if not spec.masked:
        return f"masking is off, so {lead} can read each site's sums"
    if len(others) == 1:
        how = "subtract its own sums from the total, and so " * (lead in spec.sites)
        return f"it has too few sites for masks to hide anything: {lead} can {how}read those of {others[0]}"
    return ""


def refusal_of(site: str, lead: str, why: str) -> ExpungeError:
    """The error that ends a training for good, since a site takes its lead to be probing."""
    return ExpungeError(Reason.LEAD_REFUSED, f"{site} refuses the lead, {lead}: {why}")
