"""Training a model again for its seal, from the records that the controller has."""

from collections import defaultdict
from contextlib import ExitStack, closing

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.aggregation.totals import plain_total
from expunge.arrays import Arrays
from expunge.models.cohort import Cohort
from expunge.models.kind import State
from expunge.models.local_training import ALONE, Place, TrainsLocally, check_maskable
from expunge.models.seal_sums import check_repeaters
from expunge.models.training import train
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge_controller.models import cohorts, given
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import sources
from expunge_controller.subjects.custody import LIVE
from expunge_controller.subjects.eligibility import trainable
from expunge_controller.tables import PartRow, SubjectRow


def check_order(tx: Transaction, spec: pb.ModelSpec, now: int) -> None:
    """Refuse a new model that its holder would help to repeat, or whose masks would hide nothing."""
    kind, own = wire.unpack_kind(spec), sa.select(PartRow.pseudonym).where(LIVE, PartRow.site == spec.holder)
    if tx.scalar(trainable(spec, now).where(SubjectRow.pseudonym.in_(own)).limit(1)):
        check_repeaters(kind, spec.holder, [spec.holder])
    if spec.masked:
        check_maskable(kind)


def trained_again(party: ControllerParty, model: TrackedModel, attested: Arrays) -> State:
    """The state that its members' records give. A kind that trains locally gets each site's apart."""
    spec, kind, layout = model.spec, wire.unpack_kind(model.spec), wire.unpack_layout(model.spec.layout)
    sites = cohorts.sites_of_members(party, model)
    apart = isinstance(kind, TrainsLocally)
    places = {site: Place.of(site, spec.sites) if apart else ALONE for site in spec.sites}
    with ExitStack() as stack:
        at = {place: stack.enter_context(closing(Cohort(layout, place))) for place in set(places.values())}
        for openings in sources.openings(party, spec, sites.keys()):
            shares: defaultdict[Place, list[pb.Opening]] = defaultdict(list)
            for opening in openings:
                shares[places[sites[opening.pseudonym]] if apart else ALONE].append(opening)
            for place, share in shares.items():
                at[place].parts.append(wire.unpack_subjects([each.records for each in share], layout))
        parts = [part for cohort in at.values() for part in cohort.parts]
        classes = kind.classes_of({label for part in parts for label in part.labels.tolist()})

        def collect(broadcast: Arrays) -> Arrays:
            return plain_total(kind, (cohort.summarise(kind, classes, broadcast) for cohort in at.values()))

        arrays = attested | given.without_offsets(party, model) | given.offsets(party, model, classes)
        return train(kind, layout.design_width, classes, arrays, collect)
