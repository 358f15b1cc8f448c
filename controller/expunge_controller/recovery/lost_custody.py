"""Learning from the sites who is custodian of those who enrolled after the controller's backup."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_parts
from expunge.runtime.storage.store import Transaction, batches
from expunge.vocabulary import Role
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import DELETED, HELD, UNCONFIRMED, BasisRow, PartRow, SubjectRow

_UNCONFIRMED = sa.select(PartRow).filter_by(state=UNCONFIRMED)


def doubt(party: ControllerParty, tx: Transaction, pseudonyms: Collection[str]) -> None:
    """Note that any processor may be custodian of those of them whose records are not accounted for."""
    sites = [entry.name for entry in party.directory.parties if entry.role is Role.PROCESSOR]
    for batch in batches(pseudonyms):
        open_bases = sa.select(BasisRow.pseudonym).where(BasisRow.pseudonym.in_(batch), ~BasisRow.erased)
        doubtful = set(tx.scalars(open_bases)) - RAW.having(tx, batch).keys()
        subjects = tx.by_pseudonym(SubjectRow, doubtful)
        for pseudonym, parts in tx.by_pseudonym(PartRow, doubtful).items():
            live = [part.commitment for part in parts if part.state in (HELD, DELETED)]
            if live and commit_parts(live) == subjects[pseudonym][0].commitment:
                doubtful.remove(pseudonym)
        tx.execute(sa.delete(PartRow).where(PartRow.pseudonym.in_(doubtful)))
        blank = {"state": UNCONFIRMED, "commitment": b"", "records": 0}
        tx.insert_all(PartRow, (blank | {"pseudonym": p, "site": site} for p in doubtful for site in sites))


def unconfirmed(party: ControllerParty) -> Sequence[str]:
    """Those of the processors that have yet to say whose custodian they are."""
    return party.store.read(_UNCONFIRMED.with_only_columns(PartRow.site).distinct())


def confirm(party: ControllerParty, site: str) -> bool:
    """Ask one of them. Returns whether it answered; one that is down is asked again later."""
    asked = _UNCONFIRMED.filter_by(site=site)
    try:
        for batch in batches(party.store.read(asked.with_only_columns(PartRow.pseudonym))):
            found = {part.pseudonym: part for part in _parts_at(party, site, batch)}
            with party.store.transaction() as tx:
                for row in tx.scalars(asked.where(PartRow.pseudonym.in_(batch))).all():
                    if part := found.get(row.pseudonym):
                        row.state = HELD if part.held else DELETED
                        row.commitment, row.records = part.commitment, part.rows
                    else:
                        tx.delete(row)
    except ExpungeError:
        return False
    return True


def _parts_at(party: ControllerParty, site: str, pseudonyms: Sequence[str]) -> list[pb.Custody]:
    """A processor that has left, or does not offer the call, has none."""
    try:
        peer, asked = party.peers.processor(site), pb.Pseudonyms(pseudonyms=pseudonyms)
        signed = peer.bulk(lambda stub: stub.FindParts, asked, pb.Custodies).custodies
    except ExpungeError as error:
        if error.reason not in (Reason.NOT_FOUND, Reason.NOT_ALLOWED):
            raise
        return []
    return [party.keyring.verify(each, pb.Custody, Role.PROCESSOR, site) for each in signed]
