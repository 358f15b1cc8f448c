"""Which sites are custodians of which subjects. The controller has only the commitment of each part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_parts
from expunge.evidence.escrow import EscrowedPart
from expunge.runtime.storage.store import Transaction, batches
from expunge.vocabulary import Role, Standing
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import holds, schemas
from expunge_controller.tables import DELETED, DESTROYED, ENDING, HELD, UNCONFIRMED, PartRow, SubjectRow

# A subject's parts, by site.
Parts = dict[str, pb.Custody]
LIVE = PartRow.state.in_([HELD, DELETED])
# The pseudonyms of those whose every custodian has their encoded records.
HELD_AT_SITES = (
    sa.select(PartRow.pseudonym)
    .filter_by(state=HELD)
    .except_(sa.select(PartRow.pseudonym).where(PartRow.state.in_([DELETED, UNCONFIRMED])))
)
_OTHER_SCHEMA = (
    "its records are under another schema than the controller's, as after a restore of either. Run "
    "`expunge retrain DIR MODEL --schema DIR/scenario.toml`"
)
_ANY_PART = sa.select(PartRow.pseudonym).limit(1)
_PARTS = sa.select(PartRow.pseudonym, PartRow.site, PartRow.commitment, PartRow.records, PartRow.state).where(
    PartRow.pseudonym.in_(sa.bindparam("whose"))
)


def read_parts(party: ControllerParty, enrollee: pb.Enrollee, pseudonym: str, commitment: bytes) -> Parts:
    """Raises unless the sites signed for exactly the parts that this subject signed for."""
    if party.config.local_epsilon is not None:
        message = "under local privacy a subject enrols a report from their own device, and has no custodian"
        raise InputError(message, Reason.NOT_ALLOWED)
    verify = party.keyring.verify
    parts = {
        signed.signer: verify(signed, pb.Custody, Role.PROCESSOR)
        for signed in sorted(enrollee.custodies, key=lambda s: s.signer)
    }
    if len(parts) < len(enrollee.custodies) or enrollee.HasField("opening") or enrollee.site:
        raise InputError("an enrolment has one statement from each custodian, and then no opening or site")
    others = any(part.pseudonym != pseudonym for part in parts.values())
    if others or commit_parts(part.commitment for part in parts.values()) != commitment:
        raise ExpungeError(Reason.RECORDS_MISMATCH, "the parts are not those that the subject signed for")
    if not all(part.rows and len(part.commitment) == 32 for part in parts.values()):
        raise InputError("a part has at least one record, and a commitment of 32 bytes")
    encoded = 2 * party.config.layout.width * sum(part.rows for part in parts.values())
    escrow = max(len(part.escrow) + part.escrow_key.ByteSize() for part in parts.values())
    if encoded > limits.SUBJECT_BYTES or escrow > limits.ENVELOPE_BYTES:
        message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
        raise InputError(message, Reason.TOO_LARGE)
    return parts


def record_parts(tx: Transaction, enrolling: Mapping[str, Parts]) -> None:
    """Call it before these subjects' rows change. It refuses a part that an erasure has ended."""
    subjects, known = tx.by_pseudonym(SubjectRow, enrolling), tx.by_pseudonym(PartRow, enrolling)
    new = []
    for pseudonym, parts in enrolling.items():
        rows = {row.site: row for row in known[pseudonym]}
        for site, part in parts.items():
            claim = pb.PartClaim(commitment=part.commitment, first=part.sequence)
            if _standing(site, claim, subjects[pseudonym], known[pseudonym]) in (
                Standing.ERASED,
                Standing.ENDING,
            ):
                raise ExpungeError(Reason.WRONG_STATE, f"the records that {site} signed for have been erased")
        left_out = any(subject.commitment == b"" for subject in subjects[pseudonym])
        for site in (s for s in rows.keys() - parts.keys() if left_out and rows[s].state in (HELD, DELETED)):
            message = f"{site} still has a part of the subject under an earlier schema; erase them first"
            raise ExpungeError(Reason.RECORDS_MISMATCH, message)
        for site, part in parts.items():
            values = {
                "state": HELD if part.held else DELETED,
                "commitment": part.commitment,
                "records": part.rows,
            }
            if site in rows:
                tx.execute(sa.update(PartRow).filter_by(pseudonym=pseudonym, site=site).values(values))
            else:
                new.append(values | {"pseudonym": pseudonym, "site": site})
    tx.insert_all(PartRow, new)


def replace_parts(tx: Transaction, pseudonym: str, parts: Parts) -> None:
    """Record a subject's corrected parts. A site that had deleted its records keeps none of the new."""
    for site, part in parts.items():
        own = sa.update(PartRow).filter_by(pseudonym=pseudonym, site=site)
        tx.execute(own.values(commitment=part.commitment, records=part.rows))


def escrow_of(parts: Parts) -> list[EscrowedPart]:
    """What the sites put in escrow. Raises `InputError` if one sent nothing."""
    for site in (site for site, part in parts.items() if not part.escrow or part.escrow_key.reader != site):
        raise InputError(
            f"this controller keeps escrow, and {site} sent none. Ask it again, with a higher sequence number"
        )
    return [EscrowedPart(part.escrow_key, part.escrow) for part in parts.values()]


def terms_for(party: ControllerParty, site: str, claims: Sequence[pb.PartClaim]) -> pb.CustodyTerms:
    """The controller's terms, and the standing of each part that a site has or is about to make."""
    with party.store.transaction() as tx:
        config, proposed = party.config, schemas.read(tx, schemas.PROPOSED)
        terms = pb.CustodyTerms(schema_digest=config.schema_digest or "", escrow=config.escrow)
        terms.current_digests.extend(schemas.current_digests(tx, config))
    terms.local_privacy = config.local_epsilon is not None
    if proposed:
        terms.proposed_change, terms.proposed_digest = proposed.change_id, proposed.terms.schema_digest
    for batch in batches(claims):
        whose = [claim.pseudonym for claim in batch]
        with party.store.transaction() as tx:
            subjects, parts = tx.by_pseudonym(SubjectRow, whose), tx.by_pseudonym(PartRow, whose)
            current = schemas.current_digests(tx, party.config)
            left_out = {p for p, own in subjects.items() for subject in own if subject.commitment == b""}
            held = left_out.intersection(tx.scalars(holds.HELD) if left_out else ())
        terms.held.extend(p for p in sorted(held) if any(part.site == site for part in parts[p]))
        for claim in batch:
            standing = _standing(site, claim, subjects[claim.pseudonym], own := parts[claim.pseudonym])
            live = any(part.site == site and part.state in (HELD, DELETED) for part in own)
            if standing is Standing.SUPERSEDED and live and claim.schema not in (*current, ""):
                # One of the two was restored. The part has the salt with which it is encoded again.
                standing = Standing.OPEN
                record_incident(party, _OTHER_SCHEMA, owner=site)
            terms.standings.append(standing)
    return terms


def _standing(
    site: str, claim: pb.PartClaim, subject: Sequence[SubjectRow], parts: Sequence[PartRow]
) -> Standing:
    if not subject:
        return Standing.OPEN
    # A subject whom a restored controller took back has the number 0, and had at least 1.
    enrolled, sequence = subject[0].commitment, max(subject[0].sequence, 1)
    own = next((part for part in parts if part.site == site), None)
    if any(part.state == ENDING for part in parts):
        return Standing.ENDING
    if own and own.state == UNCONFIRMED and claim.commitment:
        return Standing.OPEN
    if own and own.state in (HELD, DELETED) and own.commitment == claim.commitment:
        return Standing.DELETED if own.state == DELETED and claim.latest <= sequence else Standing.OPEN
    if claim.first > sequence and (not enrolled or claim.commitment):
        return Standing.OPEN
    return Standing.SUPERSEDED if enrolled else Standing.ERASED


def leaves_by_site(tx: Transaction, pseudonyms: Iterable[str]) -> dict[str, list[pb.Leaf]]:
    """The parts of those of these subjects who have custodians, each site's in the order of pseudonyms."""
    found = defaultdict[str, list[pb.Leaf]](list)
    for pseudonym, site, commitment, _ in _parts(tx, pseudonyms):
        found[site].append(pb.Leaf(pseudonym=pseudonym, commitment=commitment))
    return dict(found)


def count_records(tx: Transaction, pseudonyms: Iterable[str]) -> int:
    """How many records these subjects have at their custodians."""
    return sum(records for *_, records in _parts(tx, pseudonyms))


def custodians_of(tx: Transaction, pseudonyms: Iterable[str], *states: str) -> defaultdict[str, list[str]]:
    """By pseudonym, the sites whose parts are in these states, or else those that have a live part."""
    found = defaultdict[str, list[str]](list)
    for pseudonym, site, *_ in _parts(tx, pseudonyms, *states):
        found[pseudonym].append(site)
    return found


def _parts(tx: Transaction, pseudonyms: Iterable[str], *states: str) -> Iterator[tuple[str, str, bytes, int]]:
    """In order, the pseudonym, site, commitment and records of each part in these states, or else live.

    If the query named the states, SQLite would read everyone in them for each batch.
    """
    for batch in batches(sorted(set(pseudonyms))) if tx.scalar(_ANY_PART) else ():
        for pseudonym, site, commitment, records, state in sorted(tx.execute(_PARTS, {"whose": batch})):
            if state in (states or (HELD, DELETED)):
                yield pseudonym, site, commitment, records


def summary(tx: Transaction, **whose: str) -> list[pb.Custodian]:
    """Every site that has been a custodian, of anyone or of one `pseudonym`."""
    query = sa.select(PartRow.site, PartRow.state, sa.func.count()).filter_by(**whose)
    found: dict[str, pb.Custodian] = {}
    for site, state, count in tx.execute(
        query.where(PartRow.state != UNCONFIRMED).group_by(PartRow.site, PartRow.state)
    ):
        custodian = found.setdefault(site, pb.Custodian(site=site))
        custodian.subjects += count * (state != DESTROYED)
        custodian.records_held += count * (state == HELD)
    return [found[site] for site in sorted(found)]
