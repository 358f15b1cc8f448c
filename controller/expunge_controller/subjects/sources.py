"""Where the records for a training or a ranking come from.

Any model takes those that are still held. A successor or a ranking also takes them from a custodian's own
file, and then from escrow. Call nothing here inside a transaction, since other parties may be asked.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_records
from expunge.evidence.escrow import EscrowedPart
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.store import batches
from expunge.vocabulary import Lack, parse
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, escrow_keys
from expunge_controller.subjects.eligibility import eligible, trainable
from expunge_controller.subjects.record_store import ESCROW, RAW
from expunge_controller.tables import UNCONFIRMED, MemberRow, SubjectRow

_AT_SITE = {
    Lack.NO_PART: "{site} has lost what it stored of them",
    Lack.NO_FILE: "{site} cannot find its file",
    Lack.UNREADABLE: "{site} cannot read its file",
    Lack.CHANGED: "their rows in {site}'s file have been changed or deleted",
}
_DELETED = "the controller no longer has their records"
_ELSEWHERE = "their custodian has no grant, or is not one of the model's sites"
_NO_ESCROW, _DAMAGED = "they have no escrow", "their escrow is damaged"
_ERASED = "the auditor has certified their erasure, and is shown no later consent"


@dataclass(frozen=True)
class Missing:
    """Those of the eligible subjects whose records cannot be had. As a string, it names nobody."""

    causes: Mapping[str, set[str]]
    """The pseudonyms, by the cause in words. Someone at several sites may be under several."""
    among: int
    """How many subjects are eligible."""

    @property
    def pseudonyms(self) -> set[str]:
        """Of everyone who is missing."""
        return set().union(*self.causes.values())

    def __bool__(self) -> bool:
        return bool(self.causes)

    def __str__(self) -> str:
        causes = "; ".join(f"for {len(whose):,}, {cause}" for cause, whose in sorted(self.causes.items()))
        return f"the records of {len(self.pseudonyms):,} of the {self.among:,} subjects are missing: {causes}"


def missing(party: ControllerParty, spec: pb.ModelSpec) -> Missing:
    """Who could be in this successor, but has no usable source. No key is released for it.

    Raises a transient error while a site or the auditor does not answer.
    """
    with party.store.transaction() as tx:
        everyone = set(tx.scalars(trainable(spec, party.clock.now())))
        members = sa.select(MemberRow.pseudonym).filter_by(model=spec.replaces, present=True)
        staying = eligible(spec.purpose, party.clock.now()).where(SubjectRow.pseudonym.in_(members))
        elsewhere = set(tx.scalars(staying)) - everyone
        parts, unasked = (
            custody.leaves_by_site(tx, everyone),
            custody.custodians_of(tx, everyone, UNCONFIRMED),
        )
    if sites := sorted({site for own in unasked.values() for site in own}):
        raise ExpungeError(Reason.UNAVAILABLE, f"{' and '.join(sites)} must first say whose custodian it is")
    deleted = everyone - {leaf.pseudonym for leaves in parts.values() for leaf in leaves}
    for page in RAW.pages(party.store, deleted):
        deleted.difference_update(page)
    causes = defaultdict[str, set[str]](set, {_ELSEWHERE: elsewhere} if elsewhere else {})
    for pseudonym, cause in _outside_escrow(party, spec, party.name, deleted).items():
        causes[f"{_DELETED}, and {cause}"].add(pseudonym)
    for site, leaves in parts.items():
        lacks = _lacks(party, spec, site, leaves)
        outside = _outside_escrow(party, spec, site, _wanting_escrow(lacks))
        for pseudonym, lack in lacks.items():
            if lack is Lack.NO_PART or pseudonym in outside:
                both = filter(None, [_AT_SITE[lack].format(site=site), outside.get(pseudonym)])
                causes[", and ".join(both)].add(pseudonym)
    gone = _changed_since(party, spec, parts, set().union(*causes.values()) - elsewhere)
    left = {cause: whose - gone for cause, whose in causes.items() if whose - gone}
    return Missing(left, len(everyone) + len(elsewhere) - len(gone))


def _changed_since(
    party: ControllerParty, spec: pb.ModelSpec, parts: Mapping[str, list[pb.Leaf]], whose: set[str]
) -> set[str]:
    """Those of them who have withdrawn, or had these parts corrected, while their records were looked for."""
    if not whose:
        return set()
    with party.store.transaction() as tx:
        withdrawn = whose.difference(tx.scalars(trainable(spec, party.clock.now())))
        now = custody.leaves_by_site(tx, whose)
    before = {(site, leaf.pseudonym): leaf for site, leaves in parts.items() for leaf in leaves}
    corrected = (leaf for site in now for leaf in now[site] if before.get((site, leaf.pseudonym)) != leaf)
    return withdrawn | {leaf.pseudonym for leaf in corrected}


def openings(
    party: ControllerParty, spec: pb.ModelSpec, cohort: Collection[str]
) -> Iterator[list[pb.Opening]]:
    """The records of these subjects, whom the controller itself enrolled, a batch at a time."""
    left = set(cohort)
    for batch in readable(party, pb.EscrowOrder(model=spec), cohort):
        left.difference_update(opening.pseudonym for opening in batch)
        yield batch
    if left and spec.replaces:
        message = f"the escrow of {len(left):,} subjects does not give the records that they enrolled"
        raise ExpungeError(Reason.RECORDS_MISMATCH, f"{message}. They must consent again, or be erased")
    if left:
        message = f"the controller cannot find the raw records of {len(left):,} subjects"
        raise ExpungeError(Reason.DAMAGED, message)


def readable(
    party: ControllerParty, order: pb.EscrowOrder, whose: Collection[str]
) -> Iterator[list[pb.Opening]]:
    """The same for a training, a ranking or an export, leaving out those whose records cannot be had."""
    left = set(whose)
    for page in RAW.pages(party.store, whose):
        left.difference_update(page)
        yield [pb.Opening.FromString(data) for data in page.values()]
    for wanted in escrow_keys.parts(party, party.name, left if _reads_escrow(order) else ()):
        found = party.read_escrow(escrow_keys.release(party, order, party.name, wanted))
        with party.store.transaction() as tx:
            enrolled = {p: row.commitment for p, (row,) in tx.by_pseudonym(SubjectRow, found).items()}
        if batch := [found[p] for p in sorted(found) if commit_records(found[p]) == enrolled[p]]:
            yield batch


def escrow_for(
    party: ControllerParty, order: pb.EscrowOrder, site: str, leaves: Sequence[pb.Leaf]
) -> dict[str, EscrowedPart]:
    """By pseudonym, the escrow of those of a site's parts that it needs for this order."""
    wanted = _wanting_escrow(_lacks(party, order.model, site, leaves)) if _reads_escrow(order) else set()
    return {p: part for batch in escrow_keys.parts(party, site, wanted) for p, part in batch.items()}


def _reads_escrow(order: pb.EscrowOrder) -> bool:
    return bool(order.model.replaces or order.ranking_id or order.pseudonym)


def _lacks(
    party: ControllerParty, spec: pb.ModelSpec, site: str, leaves: Sequence[pb.Leaf]
) -> dict[str, Lack]:
    """By pseudonym, why a site has no records for a part, in its store or its file."""
    peer, found = party.peers.processor(site), dict[str, Lack]()
    for batch in batches(leaves, limits.ESCROW_SUBJECTS):
        asked = pb.LackRequest(model=spec, parts=batch)
        causes = peer.bulk(lambda stub: stub.FindLacks, asked, pb.Lacks, LONG_TIMEOUT).causes
        found |= {
            leaf.pseudonym: parse(Lack, causes[leaf.pseudonym]) for leaf in batch if leaf.pseudonym in causes
        }
    return found


def _wanting_escrow(lacks: Mapping[str, Lack]) -> set[str]:
    """A site reads no escrow of a part that it does not know, since it may have destroyed that one."""
    return {pseudonym for pseudonym, lack in lacks.items() if lack is not Lack.NO_PART}


def _outside_escrow(
    party: ControllerParty, spec: pb.ModelSpec, reader: str, whose: Collection[str]
) -> dict[str, str]:
    """Those of these subjects whose escrow this reader could not open, each with the cause."""
    with party.store.transaction() as tx:
        stored = ESCROW.having(tx, whose)
    causes = {pseudonym: _DAMAGED if pseudonym in stored else _NO_ESCROW for pseudonym in whose}
    for wanted in escrow_keys.parts(party, reader, stored):
        refusals = escrow_keys.refusals(party, pb.EscrowOrder(model=spec), reader, wanted)
        for pseudonym in wanted:
            if pseudonym not in refusals:
                del causes[pseudonym]
            elif refusals[pseudonym] == Reason.ALREADY_ERASED.name:
                causes[pseudonym] = _ERASED
    return causes
