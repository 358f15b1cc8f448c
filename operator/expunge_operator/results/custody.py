"""Who has the subjects' records, and what each party could read of them."""

from collections.abc import Iterator
from itertools import permutations

from expunge import v1 as pb
from expunge.aggregation.exposure import TOO_FEW_SITES, is_masked
from expunge.models.capabilities import Retrains, TrustedWeights, round_checks
from expunge.models.rounds import Replay, Terms
from expunge.protocol import wire
from expunge.vocabulary import Audit, Relation, Role
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.party_settings import local_epsilon
from expunge_operator.results import Json

Reading = tuple[str, str, str | None, str | None]


def custody_of(folder: OperatorFolder, register: pb.Register) -> Json:
    """The `custody` of result.json."""
    counted = {site: pb.Custodian() for site in folder.scenario.custodians}
    counted |= {custodian.site: custodian for custodian in register.custodians}
    custodians = [
        {"site": site, "subjects": each.subjects, "records_held": each.records_held}
        for site, each in counted.items()
    ]
    keys = ("party", "what", "site", "model")
    shown = list(_readable(folder, register))
    readable = [
        dict(zip(keys, each, strict=True))
        for each in dict.fromkeys([*shown, *_by_difference(shown, register)])
    ]
    return {"custodians": custodians, "escrow": register.escrow, "could_read": readable}


def _readable(folder: OperatorFolder, register: pb.Register) -> Iterator[Reading]:
    """By the protocol: who, what, of which site's subjects if not of all, and for which model."""
    custodians, auditor = folder.scenario.custodians, folder.directory.auditor.name
    records = "records" if local_epsilon(folder.scenario) is None else "reports"
    yield Role.OPERATOR, "ids" if custodians else "records", None, None
    yield register.controller, "commitments" if custodians else records, None, None
    for site in custodians:
        yield site, records, site, None
    if register.escrow:
        yield auditor, "escrow", None, None
    for model in register.models:
        spec = model.spec
        for site in () if custodians else spec.sites:
            yield site, records, None if len(spec.subjects_of) > 1 else site, None
        readers = _of_derived(spec) if spec.source else _of_trained(model, folder)
        yield from ((party, what, None, spec.name) for party, what in readers)


def _by_difference(shown: list[Reading], register: pb.Register) -> Iterator[Reading]:
    """Whoever has the totals of two models whose other sites differ by one has that site's sums."""
    sites = {model.spec.name: set(model.spec.sites) for model in register.models}
    totals = [(party, model) for party, what, _, model in shown if model and what.startswith("totals")]
    for (party, model), (reader, other) in permutations(totals, 2):
        larger, smaller = sites[model] - {party}, sites[other] - {party}
        if party == reader and smaller and smaller < larger and len(larger - smaller) == 1:
            yield party, "site-sums", None, model


def _of_derived(spec: pb.ModelSpec) -> Iterator[tuple[str, str]]:
    yield spec.holder, "answers" if spec.relation == Relation.DISTILLED else "weights"


def _of_trained(model: pb.Model, folder: OperatorFolder) -> Iterator[tuple[str, str]]:
    spec, directory, at_sites = model.spec, folder.directory, bool(folder.scenario.custodians)
    lead, auditor, kind = spec.holder, directory.auditor.name, wire.described_kind(spec)
    others, seen = (
        [site for site in spec.sites if site != lead],
        "" if spec.audit == Audit.Q1 else "-but-weights",
    )
    masked, too_few = is_masked(spec) and spec.masked, model.exposure.startswith(TOO_FEW_SITES)
    # To retrain, nobody is sent the records of whoever leaves.
    changed = () if (retrains := isinstance(kind, Retrains)) else ("changed-records",)
    yield from ((lead, what) for what in ("totals", "state", *changed))
    yield from ((auditor, what) for what in (f"state{seen}", *changed))
    if others and (too_few or not masked):
        yield lead, "site-sums"
    if others and model.exposure:
        yield lead, "exposure"
    if not at_sites:
        # It trains again by itself, for the seal.
        yield from ((directory.controller.name, what) for what in ("site-sums", "totals", "state"))
    else:
        yield auditor, f"totals{seen}"
        if len(spec.sites) == 1 or (retrains and not masked):
            yield auditor, "site-sums"
    checks = round_checks(kind, Terms(wire.unpack_layout(spec.layout).design_width, ("", ""), {}))
    replayed = (
        masked and isinstance(checks, Replay) and not (spec.adopted and isinstance(kind, TrustedWeights))
    )
    # A site is sent the weights with each round after the first, and borrows them to measure accuracy.
    measures = at_sites and folder.scenario.data.test is None and folder.scenario.data.holdout
    for site in others:
        if checks.most_rounds > 1 or measures:
            yield site, "weights"
        if replayed:
            yield site, "totals"
            if len(spec.sites) == 2:
                yield site, "site-sums"
