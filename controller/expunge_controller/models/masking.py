"""The controller's part in a masked training: it gives the sites the terms, and hears of any refusal."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from expunge import v1 as pb
from expunge.aggregation.exposure import is_masked, refusal_of
from expunge.arrays import Arrays
from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Role
from expunge_controller.models import given
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.eligibility import count
from expunge_controller.tables import MemberRow, PartRow


def prepare(
    party: ControllerParty, model: TrackedModel, order: pb.Signed, classes: Sequence[str], rows: int
) -> pb.TrainRequest:
    """The request for the lead, without its manifest. If the sites mask, each is first given the terms.

    Offsets then go to one site that is not the lead, so that the lead cannot take them off the total.
    """
    request = pb.TrainRequest(order=order, classes=classes)
    if not is_masked(model.spec):
        return _with_given(
            request, given.without_offsets(party, model) | given.offsets(party, model, classes)
        )
    for site, terms in terms_by_site(party, model, order, classes, rows):
        request.mask_keys.append(key_of(party, site, terms))
    return _with_given(request, given.with_marker(party, model))


def terms_by_site(
    party: ControllerParty, model: TrackedModel, order: pb.Signed, classes: Sequence[str], rows: int
) -> Iterator[tuple[str, pb.TrainingTerms]]:
    """Each site with its terms. They are one message, which changes at each step."""
    spec, arrays = model.spec, given.without_offsets(party, model)
    terms = pb.TrainingTerms(
        model=spec.name,
        change_id=peek(order, pb.Order).change_id,
        classes=classes,
        given=wire.pack_arrays(arrays),
        rows=rows,
    )
    seed, text = (
        given.offset_seed(party, model),
        party.config.text_features(wire.unpack_layout(model.spec.layout)),
    )
    for site in spec.sites:
        terms.ClearField("offsets")
        if seed and site == offset_site(spec):
            words, subjects = np.flatnonzero(text).tolist(), given.offset_subjects(party, model)
            terms.offsets.CopyFrom(pb.OffsetTerms(words=words, seed=seed, subjects=subjects))
        yield site, terms


def offset_site(spec: pb.ModelSpec) -> str:
    """The site that adds a masked model's offsets. It is the lead only if there is no other."""
    return next((site for site in spec.sites if site != spec.holder), spec.holder)


def subjects_at_sites(tx: Transaction, spec: pb.ModelSpec, most: int) -> dict[str, int]:
    """How many of a model's subjects each site has had, up to `most`. It is empty until they are chosen."""
    members, counts = sa.select(MemberRow.pseudonym).filter_by(model=spec.name), {}
    for site in spec.sites:
        parts = members.join(PartRow, PartRow.pseudonym == MemberRow.pseudonym).where(PartRow.site == site)
        counts[site] = count(tx, members.filter_by(site=site).limit(most))
        if counts[site] < most:
            counts[site] = max(counts[site], count(tx, parts.limit(most)))
    return counts if any(counts.values()) else {}


def check_refusals(spec: pb.ModelSpec, destructions: Iterable[pb.Signed]) -> None:
    """Raises `LEAD_REFUSED` if a site's verified answer to `Release` says that it has refused the lead."""
    for signed in destructions:
        if why := peek(signed, pb.Destruction).refusal:
            raise refusal_of(signed.signer, spec.holder, why[:300])


def _with_given(request: pb.TrainRequest, arrays: Arrays) -> pb.TrainRequest:
    for name, array in wire.pack_arrays(arrays).items():
        request.given[name].CopyFrom(array)
    return request


def key_of(party: ControllerParty, site: str, terms: pb.TrainingTerms) -> pb.Signed:
    """Give a site its terms, and return its signed MaskKey."""
    try:
        signed = party.peers.processor(site).bulk(lambda stub: stub.Prepare, terms, pb.Signed)
    except ExpungeError as error:
        if error.reason is not Reason.NOT_ALLOWED:
            raise
        advice = (
            "upgrade it, or order the model with masked = false, which lets the lead read each site's sums"
        )
        raise ExpungeError(Reason.NOT_ALLOWED, f"{site} cannot mask its sums ({error}); {advice}") from None
    # A bad key is this site's fault. Later, the other sites would blame the lead for it.
    key = party.keyring.verify(signed, pb.MaskKey, Role.PROCESSOR, site)
    if (key.model, key.change_id, len(key.public_key)) != (terms.model, terms.change_id, 32):
        raise ExpungeError(Reason.BAD_INPUT, f"{site} has not given a key for this training")
    return signed
