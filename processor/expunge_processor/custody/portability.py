"""A custodian's part in portability: it writes a subject's records for its own staff to hand over."""

from contextlib import suppress

from expunge import v1 as pb
from expunge.client.exports import Export
from expunge.client.terms import Terms
from expunge.errors import ExpungeError
from expunge.vocabulary import check_id
from expunge_processor.custody import sources
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import schema_of


def export_part(custodian: Custodian, task: pb.ExportTask) -> pb.SiteExport:
    """The answer says how many records there are and where, and holds nothing of them."""
    site, pseudonym = custodian.party.name, check_id(task.pseudonym, "pseudonym")
    with custodian.working():
        part = custodian.parts.get(pseudonym)
    leaves = [pb.Leaf(pseudonym=pseudonym, commitment=part.claim.commitment)] if part else []
    records = sources.readable(custodian, leaves, [task.escrow]).get(pseudonym)
    with custodian.working():
        # An erasure or a correction may have come in between.
        if not (part and custodian.matching(leaves)):
            return pb.SiteExport(site=site, lack="it stores nothing of the subject")
        if records is None:
            return pb.SiteExport(site=site, lack="it has deleted them, and its file no longer has them")
        export, terms = (
            Export(part.id, [pseudonym]),
            Terms(schema_of(custodian.parts.encoding_of(pseudonym)), None),
        )
        with suppress(ExpungeError):
            terms = terms._replace(label=custodian.file.data.label)
        export.add(site, records, terms)
        file = custodian.exports.write(pseudonym, export)
    custodian.party.journal.record("exported", subjects=1)
    return pb.SiteExport(site=site, records=len(records.labels), file=file)
