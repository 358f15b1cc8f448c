"""Parties with one fault each in reading escrow."""

from broken_parties.breaking import breaks
from expunge_auditor import erased_subjects
from expunge_processor.custody import site_file


@breaks("auditor.escrow.reader", "new entries of the log")
def logs_no_release(p):
    p.returns(p.servicer.log, "append_once")


@breaks("auditor.escrow.erased", "an erased subject's key")
def forgets_whom_it_certified(p):
    p.patch(erased_subjects, "_certified", lambda party, pseudonyms: [])


@breaks("processor.custody.sources", "just the changed part")
def takes_whatever_its_file_has(p):
    p.patch(site_file, "opens", lambda part, records: True)
