"""Incidents: damaged files and restores from a backup, at any party. The protocol calls them troubles."""

from collections.abc import Sequence

import sqlalchemy as sa

from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.party import Party
from expunge.v1 import ModelSpec, Trouble
from expunge_controller.tables import IncidentRow

# For how long an incident stays in the register once no model waits on it.
SHOWN_DAYS = 30
_OF_PARTY = sa.select(IncidentRow).filter_by(party=sa.bindparam("owner"))


def record_incident(party: Party, text: str, *, blocking: bool = False, owner: str | None = None) -> None:
    """Record one of the controller's own, or of another `owner`. It is `blocking` if a model waits on it."""
    owner, now = owner or party.name, party.clock.now()
    with party.store.transaction() as tx:
        known = tx.get(IncidentRow, (owner, text))
        if known and known.blocking == blocking and (blocking or now - known.noticed < DAY):
            return
        tx.merge(IncidentRow(party=owner, text=text, blocking=blocking, noticed=now))
    party.journal.record("trouble", party=owner, text=text, blocking=blocking)


def record_lost_copy(party: Party, model: ModelSpec, *, blocking: bool) -> None:
    """Record that a holder lost its copy of a model, and whether the model still waits because of it."""
    text = f"its copy of {model.name} was found damaged, or from an earlier backup"
    record_incident(party, text, blocking=blocking, owner=model.holder)


def record_reported_incidents(party: Party, owner: str, current: Sequence[Trouble]) -> None:
    """Record those that another party lists. One that it no longer lists stops blocking."""
    with party.store.transaction() as tx:
        known = {row.text: row for row in tx.scalars(_OF_PARTY, {"owner": owner})}
        listed = {incident.text[:500]: incident for incident in current}
        for text in (text for text, row in known.items() if row.blocking and text not in listed):
            record_incident(party, text, owner=owner)
        for text, incident in listed.items():
            row = known.get(text)
            if not row or row.blocking != incident.blocking or incident.noticed.seconds > row.noticed + DAY:
                record_incident(party, text, blocking=incident.blocking, owner=owner)


def list_incidents(party: Party) -> list[Trouble]:
    """Those that are blocking or recent, oldest first."""
    shown = IncidentRow.blocking | (IncidentRow.noticed > party.clock.now() - SHOWN_DAYS * DAY)
    rows = party.store.read(sa.select(IncidentRow).where(shown).order_by("noticed", "party", "text"))
    return [
        Trouble(party=row.party, text=row.text, blocking=row.blocking, noticed=wire.pack_time(row.noticed))
        for row in rows
    ]
