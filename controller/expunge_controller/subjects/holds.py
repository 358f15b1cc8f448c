"""Holds under Art. 17(3). While one lasts, erasure for its purposes is refused; then it resumes."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, InputError, Reason
from expunge.protocol import wire
from expunge.v1 import Hold
from expunge.vocabulary import Exemption, check_name, parse
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.tables import HoldRow

REASON_CHARACTERS = 1_000
LOST_REASON = "(lost through damage or a restore at the controller)"
_ALL = sa.select(HoldRow).order_by(HoldRow.hold_id)
_IN_FORCE = _ALL.where(HoldRow.reason.is_not(None))
# The pseudonyms of those who are under a hold.
HELD = sa.select(HoldRow.pseudonym).where(HoldRow.reason.is_not(None))
_OVER = _IN_FORCE.where(HoldRow.ends <= sa.bindparam("now"))


def place(party: ControllerParty, hold: Hold) -> Hold:
    """Store a hold and return it. A repeat with the same terms changes nothing."""
    parse(Exemption, hold.exemption)
    check_name(hold_id := hold.hold_id)
    for name in hold.purposes:
        party.config.purpose(name)
    if not 0 < len(hold.reason.strip()) <= REASON_CHARACTERS:
        raise InputError(f"a hold needs a reason, of at most {REASON_CHARACTERS:,} characters (Art. 12(4))")
    ends = wire.unpack_time(hold.until)
    with party.store.transaction() as tx:
        subject_row(tx, hold.pseudonym)
        if row := tx.get(HoldRow, hold_id):
            if _view(party, row) != hold:
                message = f"{hold_id} is the id of a hold that has ended, or has other terms"
                raise ExpungeError(Reason.ALREADY_EXISTS, message)
        elif ends and ends <= party.clock.now():
            raise InputError("this hold would already have ended")
        else:
            reason, hold.reason, hold.ended = tx.put_blob(hold.reason.encode()), "", False
            terms = hold.SerializeToString()
            row = HoldRow(hold_id=hold_id, pseudonym=hold.pseudonym, hold=terms, reason=reason, ends=ends)
            tx.add(row)
        return _view(party, row)


def lift(party: ControllerParty, hold_id: str) -> Hold:
    """End a hold, and destroy its reason."""
    with party.store.transaction() as tx:
        if not (row := tx.get(HoldRow, hold_id)):
            raise ExpungeError(Reason.NOT_FOUND, f"there is no hold called {hold_id[:64]!r}")
        tx.drop_blobs(row.reason)
        row.reason = None
        return _view(party, row)


def expire(party: ControllerParty) -> None:
    """Lift the holds whose time is up."""
    for row in party.store.read(_OVER, now=party.clock.now()):
        lift(party, row.hold_id)


def listed(party: ControllerParty, *, ended: bool = False) -> list[Hold]:
    """The holds in force, and with `ended` the others too."""
    with party.store.transaction() as tx:
        return [_view(party, row) for row in tx.scalars(_ALL if ended else _IN_FORCE).all()]


def _view(party: ControllerParty, row: HoldRow) -> Hold:
    hold = Hold.FromString(row.hold)
    hold.ended = not row.reason
    try:
        hold.reason = party.store.blobs.get(row.reason).decode() if row.reason else ""
    except ExpungeError:
        text = f"the reason for hold {row.hold_id} is lost, as its file is damaged; the hold itself stands"
        record_incident(party, text)
        hold.reason = LOST_REASON
    return hold
