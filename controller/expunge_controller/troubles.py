"""The record of damage and restores, each under the name of the party whose files they concern."""

from collections.abc import Sequence

from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.party import Party
from expunge.v1.recovery_pb2 import Trouble
from expunge_controller.tables import troubles

# For how long a trouble stays in the register once no model waits on it.
SHOWN_DAYS = 30


def note_trouble(party: Party, text: str, *, blocking: bool, owner: str | None = None) -> None:
    """Record a trouble of the controller's own, or of another `owner`, and whether a model waits on it."""
    key = {"party": owner or party.name, "text": text}
    with party.store.transaction() as tx:
        known, now = tx.row(troubles, **key), party.clock.now()
        if known and known.blocking == blocking and (blocking or now - known.noticed < DAY):
            return
        tx.delete(troubles, **key)
        tx.insert(troubles, key | {"blocking": blocking, "noticed": now})
    party.journal.record("trouble", **key, blocking=blocking)


def take_troubles(party: Party, owner: str, current: Sequence[Trouble]) -> None:
    """Record another party's own account. What it no longer lists holds nothing up."""
    with party.store.transaction() as tx:
        known = {row.text: row for row in tx.rows(troubles, party=owner)}
        listed = {trouble.text[:500]: trouble for trouble in current}
        for text in (text for text, row in known.items() if row.blocking and text not in listed):
            note_trouble(party, text, blocking=False, owner=owner)
        for text, trouble in listed.items():
            row = known.get(text)
            if not row or row.blocking != trouble.blocking or trouble.noticed.seconds > row.noticed + DAY:
                note_trouble(party, text, blocking=trouble.blocking, owner=owner)


def listed_troubles(party: Party) -> list[Trouble]:
    """Oldest first."""
    since = party.clock.now() - SHOWN_DAYS * DAY
    with party.store.transaction() as tx:
        rows = tx.all(troubles.select().order_by(troubles.c.noticed, troubles.c.party, troubles.c.text))
    return [
        Trouble(party=row.party, text=row.text, blocking=row.blocking, noticed=wire.pack_time(row.noticed))
        for row in rows
        if row.blocking or row.noticed > since
    ]
