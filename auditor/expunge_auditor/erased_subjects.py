"""Whose escrow may no longer be read, by the auditor's own certificates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import chain

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.evidence import certificates, dsse
from expunge.evidence.commitments import pseudonym_of, subject_tag
from expunge.evidence.signing import peek, verify
from expunge.runtime.party import Party
from expunge.v1 import Destruction, Enrolment, Erasure, Signed
from expunge_auditor.tables import AuditedMemberRow, CertificateRow

_UNNAMED = sa.select(CertificateRow).filter_by(pseudonym=None)
_ERASED_MEMBERS = (
    sa.select(AuditedMemberRow.pseudonym).where(AuditedMemberRow.verdict.is_not(None)).distinct()
)


def erased(
    party: Party, purpose: str | None, sequences: Mapping[str, int], enrolments: Iterable[Signed]
) -> set[str]:
    """Those whose key must be refused, given the sequence number that each one's key was wrapped under.

    Escrow that a certificate says was destroyed is never read again. Other escrow is read for a purpose that
    was erased only if one of the `enrolments`, signed by the subject, is a later consent to that purpose.
    """
    signed, refused = by_subject(enrolments), set()
    for pseudonym, last, erasure in _certified(party, sequences):
        destroyed = "escrow" in peek(erasure.destruction, Destruction).destroyed
        ended = purpose is not None and _ends(erasure, purpose)
        later = (consent for each in signed[pseudonym] if each.sequence > last for consent in each.consents)
        renewed = any(consent.purpose == purpose for consent in later)
        if (destroyed and sequences[pseudonym] <= last) or (ended and not renewed):
            refused.add(pseudonym)
    return refused


def by_subject(enrolments: Iterable[Signed]) -> defaultdict[str, list[Enrolment]]:
    """Those that their subjects really signed, by pseudonym."""
    found = defaultdict[str, list[Enrolment]](list)
    for signed in enrolments:
        with suppress(ExpungeError):
            enrolment = verify(signed, Enrolment, [peek(signed, Enrolment).public_key])
            found[pseudonym_of(enrolment.public_key)].append(enrolment)
    return found


def _ends(erasure: Erasure, purpose: str) -> bool:
    retained = {retention.purpose for retention in erasure.retained}
    return purpose in (erasure.purposes or [purpose]) and purpose not in retained


def _certified(party: Party, pseudonyms: Collection[str]) -> list[tuple[str, int, Erasure]]:
    """Each erasure of these subjects, with the number of the last enrolment before it, or else 1."""
    _name_subjects(party, pseudonyms)
    with party.store.transaction() as tx:
        own = tx.by_pseudonym(CertificateRow, pseudonyms)
    return [
        (p, max(row.enrolment, 1), said)
        for p, rows in own.items()
        for row in rows
        if isinstance(
            said := certificates.predicate_in(dsse.Envelope.model_validate_json(row.envelope)), Erasure
        )
    ]


def _name_subjects(party: Party, pseudonyms: Collection[str]) -> None:
    """A certificate from an earlier release or a restore has only a tag, so pseudonyms are tried on it."""
    if not (unnamed := party.store.read(_UNNAMED)):
        return
    likely, found = party.store.read(_ERASED_MEMBERS), {}
    for row in unnamed:
        matches = (p for p in chain(likely, pseudonyms) if subject_tag(row.request_id, p) == row.tag)
        if pseudonym := next(matches, None):
            found[row.position] = pseudonym
    with party.store.transaction() as tx:
        for position, pseudonym in found.items():
            tx.get_one(CertificateRow, position).pseudonym = pseudonym
