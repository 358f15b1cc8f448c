"""Giving each site what it trains on: records that the controller has, or the leaves of the site's own."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping

from expunge import limits
from expunge import v1 as pb
from expunge.models.cohort import trainable_classes
from expunge.protocol import wire
from expunge.runtime.storage.store import batches
from expunge_controller.grants import Grants
from expunge_controller.models import cohorts
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, escrow_keys, sources


def deliver(
    party: ControllerParty, grants: Grants, model: TrackedModel, order: pb.Signed, sites: Mapping[str, str]
) -> tuple[tuple[str, ...], int]:
    """Deliver a cohort, given each subject's site, and return its classes and its number of records."""
    chains = {site: grants.require(site, model.spec.purpose)[0] for site in model.spec.sites}
    kind, layout = wire.unpack_kind(model.spec), wire.unpack_layout(model.spec.layout)
    sent, reading = dict.fromkeys(chains, 0), pb.EscrowOrder(model=model.spec)
    with party.store.transaction() as tx:
        parts, rows = custody.leaves_by_site(tx, sites), custody.count_records(tx, sites)
    own = sites.keys() - {leaf.pseudonym for leaves in parts.values() for leaf in leaves}
    deliveries = deque(_deliveries(party, model.spec, own, sites))
    rows += sum(len(delivery.records.labels) for _, delivery in deliveries)
    # Labels that the model cannot take are refused before any record moves.
    labels = {label for _, delivery in deliveries for label in delivery.records.labels}
    classes = set(trainable_classes(kind, layout, labels) if own else ())

    def send(site: str, delivery: pb.Delivery) -> None:
        delivery.MergeFrom(pb.Delivery(order=order, chain=chains[site], part=sent[site]))
        classes.update(
            party.peers.processor(site).bulk(lambda stub: stub.Deliver, delivery, pb.Delivered).classes
        )
        sent[site] += 1

    while deliveries:
        send(*deliveries.popleft())
    for site in chains:
        escrow = sources.escrow_for(party, reading, site, parts.get(site, ()))
        for leaves in batches(parts.get(site, ()), limits.COMMITTED_SUBJECTS):
            wanted = {leaf.pseudonym: escrow[leaf.pseudonym] for leaf in leaves if leaf.pseudonym in escrow}
            released = escrow_keys.release(party, reading, site, wanted)
            send(site, pb.Delivery(parts=leaves, escrow=released if wanted else None))
        send(site, pb.Delivery(last=True))
    return trainable_classes(kind, layout, classes), rows


def _deliveries(
    party: ControllerParty, spec: pb.ModelSpec, cohort: Collection[str], sites: Mapping[str, str]
) -> Iterator[tuple[str, pb.Delivery]]:
    """Each site's share of each batch of these subjects' records, which the controller has."""
    for openings in sources.openings(party, spec, cohort):
        shares: defaultdict[str, list[pb.Opening]] = defaultdict(list)
        for opening in openings:
            shares[sites[opening.pseudonym]].append(opening)
        for site, share in shares.items():
            records, owned = cohorts.pooled(share)
            yield site, pb.Delivery(records=records, owned=owned)
