"""Who has the subjects' records, and what each party could read of them."""

from collections.abc import Iterator

from expunge import v1 as pb
from expunge.vocabulary import Audit, Role
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.party_settings import local_epsilon
from expunge_operator.results import Json


def custody_of(folder: OperatorFolder, register: pb.Register) -> Json:
    """The `custody` of result.json."""
    counted = {site: pb.Custodian() for site in folder.scenario.custodians}
    counted |= {custodian.site: custodian for custodian in register.custodians}
    custodians = [
        {"site": site, "subjects": each.subjects, "records_held": each.records_held}
        for site, each in counted.items()
    ]
    keys = ("party", "what", "site", "model")
    readable = [dict(zip(keys, each, strict=True)) for each in dict.fromkeys(_readable(folder, register))]
    return {"custodians": custodians, "escrow": register.escrow, "could_read": readable}


def _readable(
    folder: OperatorFolder, register: pb.Register
) -> Iterator[tuple[str, str, str | None, str | None]]:
    """By the protocol: who, what, of which site's subjects if not of all, and for which model."""
    custodians, auditor = folder.scenario.custodians, folder.directory.auditor.name
    records = "records" if local_epsilon(folder.scenario) is None else "reports"
    yield Role.OPERATOR, "ids" if custodians else "records", None, None
    yield register.controller, "commitments" if custodians else records, None, None
    for site in custodians:
        yield site, records, site, None
    if register.escrow:
        yield auditor, "escrow", None, None
    for spec, exposure in ((model.spec, model.exposure) for model in register.models):
        if spec.source:
            yield spec.holder, "answers", None, spec.name
            continue
        for site in () if custodians else spec.sites:
            yield site, records, site, None
        if exposure and list(spec.sites) != [spec.holder]:
            yield spec.holder, "exposure", None, spec.name
        yield spec.holder, "sums", None, spec.name
        yield auditor, "sums" if spec.audit == Audit.Q1 else "answers", None, spec.name
        for party in (spec.holder, auditor):
            yield party, "changed-records", None, spec.name
