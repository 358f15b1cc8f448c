"""Portability (Art. 20): the records that are held of one subject.

The controller gives out those that it enrolled itself. A custodian's never pass through it, not even
encrypted to the subject: the operator may have the subject's key, and could then read every site's file.
"""

import secrets

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_records
from expunge.runtime.peers import LONG_TIMEOUT
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import custody, escrow_keys, sources
from expunge_controller.subjects.record_store import ESCROW, RAW
from expunge_controller.tables import UNCONFIRMED

_LONGEST_TEXT = 300


def held_records(party: ControllerParty, pseudonym: str) -> pb.HeldRecords:
    """Call it outside a transaction. Raises a transient error while the auditor or a site does not answer."""
    with party.store.transaction() as tx:
        commitment, sites = subject_row(tx, pseudonym).commitment, custody.custodians_of(tx, [pseudonym])
        unasked = custody.custodians_of(tx, [pseudonym], UNCONFIRMED)[pseudonym]
        raw, stored = (
            bool(RAW.get(tx, [pseudonym])),
            any(each.having(tx, [pseudonym]) for each in (RAW, ESCROW)),
        )
    if commitment is None:
        return pb.HeldRecords(erased=True)
    if unasked:
        raise ExpungeError(
            Reason.UNAVAILABLE, f"{' and '.join(unasked)} must first say whose custodian it is"
        )
    order = pb.EscrowOrder(pseudonym=pseudonym, export_id=secrets.token_hex(16))
    held = pb.HeldRecords(schema_digest=party.config.schema_digest or "")
    if sites[pseudonym]:
        held.sites.extend(_at_site(party, order, site) for site in sites[pseudonym])
    elif not commitment:
        held.earlier_schema = stored
    else:
        openings = (each for batch in sources.readable(party, order, [pseudonym]) for each in batch)
        if found := next((each for each in openings if commit_records(each) == commitment), None):
            held.MergeFrom(pb.HeldRecords(source="raw" if raw else "escrow", records=found.records))
        else:
            held.damaged = stored
    return held


def _at_site(party: ControllerParty, order: pb.EscrowOrder, site: str) -> pb.SiteExport:
    """The key of the site's escrow is asked for only if the site has no other source."""
    peer, task = party.peers.processor(site), pb.ExportTask(pseudonym=order.pseudonym)
    reply = peer.bulk(lambda stub: stub.ExportPart, task, pb.SiteExport, LONG_TIMEOUT)
    if reply.lack and (wanted := next(escrow_keys.parts(party, site, [order.pseudonym]), None)):
        task.escrow.CopyFrom(escrow_keys.release(party, order, site, wanted))
        reply = peer.bulk(lambda stub: stub.ExportPart, task, pb.SiteExport, LONG_TIMEOUT)
    file, lack = reply.file[:_LONGEST_TEXT], reply.lack[:_LONGEST_TEXT]
    return pb.SiteExport(site=site, records=reply.records, file=file, lack=lack)
