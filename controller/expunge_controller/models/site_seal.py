"""The controller's part in a seal that the sites answer, since some members' records never leave them.

No site keeps anything between the training and the seal. The controller keeps each one's note of the rounds
that it accepted, which only that site can read, and delivers to them again.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.protocol import wire
from expunge.vocabulary import Action
from expunge_controller.grants import Grants
from expunge_controller.models import cohorts, delivery, given, masking
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.models.orders import Orders
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody
from expunge_controller.tables import PartRow


def answering_sites(party: ControllerParty, model: TrackedModel, cohort: Collection[str] = ()) -> set[str]:
    """Every site that has records of the members, or of a cohort of them, if any has a custodian."""
    if not party.store.read(sa.select(PartRow.pseudonym).limit(1)):
        return set()
    sites = {
        member: site
        for member, site in cohorts.sites_of_members(party, model).items()
        if not cohort or member in cohort
    }
    with party.store.transaction() as tx:
        custodians = custody.leaves_by_site(tx, sites).keys()
    return custodians | sites.values() if custodians else set()


def end_rounds(
    party: ControllerParty, order: pb.Order, model: str, sites: Collection[str]
) -> dict[str, bytes]:
    """Each site's note of the rounds that it has accepted."""
    training = pb.TrainingName(model=model, change_id=order.change_id)
    peers = {site: party.peers.processor(site) for site in sites}
    return {
        site: peer.bulk(lambda stub: stub.EndRounds, training, pb.ClosedRounds).rounds
        for site, peer in peers.items()
    }


def at_sites(model: TrackedModel, sites: Collection[str]) -> TrackedModel:
    """The model as if these were its only sites. One that has no records is not asked, and so not trusted."""
    spec = deepcopy(model.spec)
    spec.sites[:] = [site for site in model.spec.sites if site in sites]
    return replace(model, spec=spec)


def prepare(
    party: ControllerParty,
    grants: Grants,
    orders: Orders,
    model: TrackedModel,
    rounds: Mapping[str, bytes],
    request: pb.SealRequest,
) -> None:
    """Deliver again under a new order, and add to a request with a manifest what the auditor needs."""
    order, members = (
        pb.Order(change_id=secrets.token_hex(16), action=Action.TRAIN),
        cohorts.sites_of_members(party, model),
    )
    signed = orders.sign(model, order)
    classes, rows = delivery.deliver(party, grants, model, signed, members)
    sites = request.sites
    sites.MergeFrom(pb.SiteSeal(change_id=order.change_id, classes=classes, rows=rows))
    sites.MergeFrom(pb.SiteSeal(given=wire.pack_arrays(given.with_marker(party, model))))
    for site, terms in masking.terms_by_site(party, model, signed, classes, rows):
        terms.rounds = rounds[site]
        sites.mask_keys.append(masking.key_of(party, site, terms))
    with party.store.transaction() as tx:
        parts = custody.leaves_by_site(tx, members)
    places = {leaf.pseudonym: place for place, leaf in enumerate(request.manifest)}
    shared = Counter(leaf.pseudonym for leaves in parts.values() for leaf in leaves)
    for site in model.spec.sites:
        own = sites.parts.get_or_create(site)
        for leaf in parts.get(site, ()):
            own.members.append(places[leaf.pseudonym])
            if shared[leaf.pseudonym] > 1:
                own.commitments[places[leaf.pseudonym]] = leaf.commitment
