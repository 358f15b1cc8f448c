"""Subjects' histories, for the operator's register: all that is held on each, with their requests."""

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import InputError, Reason
from expunge.evidence import certificates, dsse
from expunge.vocabulary import check_id
from expunge_controller.access import read_access
from expunge_controller.engine import Engine
from expunge_controller.tables import HoldRow, RequestRow, SubjectRow

PAGE = 500
# A certificate is several kilobytes, so a list of everyone has only those of the latest requests.
WHOLE_CERTIFICATES = 100
_LISTED = sa.union(
    sa.select(RequestRow.pseudonym),
    sa.select(HoldRow.pseudonym),
    sa.select(SubjectRow.pseudonym).where(SubjectRow.restricted),
).subquery()
_AFTER = sa.select(_LISTED.c.pseudonym).where(_LISTED.c.pseudonym > sa.bindparam("after"))
_LAST = sa.select(sa.func.max(RequestRow.position))


def list_histories(engine: Engine, query: pb.HistoryQuery) -> pb.Histories:
    """Those of the named subjects, or else a page of everyone with a request, a hold or a restriction."""
    if len(query.pseudonyms) > PAGE:
        raise InputError(f"at most {PAGE} histories can be asked for at once", Reason.TOO_LARGE)
    named = [check_id(pseudonym, "pseudonym") for pseudonym in query.pseudonyms]
    after = query.after and check_id(query.after, "pseudonym")
    chosen = named or _page(engine, after)
    with engine.party.store.transaction() as tx:
        whole_after = 0 if named else (tx.scalars(_LAST).first() or 0) - WHOLE_CERTIFICATES
        reply = pb.Histories(
            next=chosen[-1] if len(chosen) == PAGE and not named else "",
            successors={name: m.spec.replaces for name, m in engine.lineage.all().items() if m.spec.replaces},
        )
        rows = tx.by_pseudonym(RequestRow, chosen)
        for pseudonym, access in sorted(read_access(engine.party, tx, engine.lineage, chosen).items()):
            listed = (
                _listed(engine.requests.view_of(row), row.position, whole=row.position > whole_after)
                for row in sorted(rows[pseudonym], key=lambda row: row.position)
            )
            reply.histories.add(pseudonym=pseudonym, access=access, requests=listed)
        return reply


def _page(engine: Engine, after: str) -> list[str]:
    """To find who is restricted reads every subject's row."""
    with engine.lineage.reader.now() as reading:
        return reading.tx.scalars(_AFTER.order_by("pseudonym").limit(PAGE), {"after": after})


def _listed(request: pb.Request, position: int, *, whole: bool) -> pb.ListedRequest:
    listed = pb.ListedRequest(request=request, position=position)
    if request.certificate:
        envelope = dsse.Envelope.model_validate_json(request.certificate)
        listed.certificate_digest = certificates.digest_of(envelope)
        listed.certified.FromJsonString(
            certificates.Statement.model_validate_json(envelope.payload).predicate["certified"]
        )
    if not whole:
        listed.request.ClearField("certificate")
    return listed
