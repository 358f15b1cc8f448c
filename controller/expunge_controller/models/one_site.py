"""Where a model is trained whose kind needs every record at one site."""

import sqlalchemy as sa

from expunge.v1 import ModelSpec
from expunge_controller.models.refusals import several_custodians
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import LIVE
from expunge_controller.tables import PartRow


def narrow(party: ControllerParty, spec: ModelSpec) -> None:
    """Leave a new spec one site, which gets the subjects of all. Raises `InputError` for several custodians.

    A custodian's records never leave it, so it is that site. Otherwise the holder is, if it is a site.
    """
    query = sa.select(PartRow.site).where(LIVE, PartRow.site.in_(spec.sites)).distinct()
    if len(custodians := sorted(party.store.read(query))) > 1:
        raise several_custodians(spec.kind, custodians)
    site = custodians[0] if custodians else spec.holder if spec.holder in spec.sites else spec.sites[0]
    spec.subjects_of[:], spec.sites[:], spec.masked = list(spec.subjects_of or spec.sites), [site], False
