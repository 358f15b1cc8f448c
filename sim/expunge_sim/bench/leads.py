"""How many of the other sites' records a curious lead reads, with and without masks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from expunge.attacks import as_decoded
from expunge.protocol import wire
from expunge.vocabulary import Role
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.cheats import CHEATS
from expunge_sim.cheats.leading import Curious
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.scenario import Scenario

CURIOUS = tuple(name for name, module in CHEATS[Role.PROCESSOR].items() if module == "leading")


@dataclass(frozen=True)
class Reading:
    """What came of one training. Of the other sites' `records`, the lead `read` so many whole."""

    cheat: str
    kind: str
    masked: bool
    lead_is_site: bool
    features: int
    records: int
    read: int
    state: str
    reason: str


def try_lead(
    cheat: str, data: dict[str, Any], model: dict[str, Any], *, lead_is_site: bool = True, **more: Any
) -> Reading:
    """Train one model over three sites, through the services. `more` is the rest of the scenario."""
    sites = ["lead" if lead_is_site else "north", "south", "west"]
    processors = [{"name": "lead", "cheat": cheat}, *({"name": name} for name in sites if name != "lead")]
    model = {"name": "model", "holder": "lead", "sites": sites} | model
    plan = {"data": data, "processors": processors, "models": [model], "recheck_seconds": 86_400} | more
    with harness.temporary(Scenario.parse(plan, "the benchmark"), None, ThreadFleet) as session:
        client, population = session.client, session.client.population
        population.sites.update({s: sites[place % 3] for place, s in enumerate(population.members)})
        actions.set_up(session)
        guesses = cast(Curious, cast(ThreadFleet, client.fleet).servers["lead"].servicer).guesses
        known, made = {row.tobytes() for rows in guesses for row in rows}, client.model("model")
        theirs = [
            row for s in population.members if population.sites[s] != "lead" for row in population.rows[s]
        ]
        layout = wire.unpack_layout(made.spec.layout)
        records = as_decoded(layout, population.encoded[theirs])
    read = sum(record.tobytes() in known for record in records)
    facts = (
        cheat,
        made.spec.kind,
        made.spec.masked,
        lead_is_site,
        layout.design_width - 1,
        len(records),
        read,
    )
    return Reading(*facts, made.state, made.reason)


def readings(folder: Path) -> Iterator[tuple[str, Reading]]:
    """Each cheat on the data that suits it, by that data's name. `folder` has sms-spam.tsv and adult.csv."""
    sms = {"path": folder / "sms-spam.tsv", "label": "label", "read": {"columns": ["label", "text"]}}
    cancer, logistic = {"bundled": "breast-cancer", "limit": 150}, {"kind": "logistic"}
    adult = {"path": folder / "adult.csv", "label": "outcome", "limit": 6_000}
    for masked in (False, True):
        yield "SMS", try_lead("reads-site-sums", sms | {"limit": 1_000}, {"masked": masked})
        yield "Breast cancer", try_lead("probes-sites", cancer, logistic | {"masked": masked})
    yield "Breast cancer", try_lead("reads-site-sums", cancer | {"limit": 60}, logistic)
    yield "Adult", try_lead("reads-site-sums", adult, logistic)
    for lead_is_site in (True, False):
        yield "Adult", try_lead("steers-training", adult, logistic, lead_is_site=lead_is_site)
