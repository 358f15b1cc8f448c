"""Holds under Art. 17(3). While one lasts, erasure for its purposes is refused; then it resumes."""

from expunge.errors import ExpungeError, InputError, Reason
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.v1.controller_pb2 import Hold
from expunge.vocabulary import Exemption, check_name, parse
from expunge_controller.consent import Controller, purpose_named, subject_row
from expunge_controller.tables import holds
from expunge_controller.troubles import note_trouble

REASON_CHARACTERS = 1_000
LOST_REASON = "(lost through damage or a restore at the controller)"


class Holds:
    def __init__(self, party: Controller) -> None:
        self._party = party

    def place(self, hold: Hold) -> Hold:
        parse(Exemption, hold.exemption)
        check_name(hold.hold_id)
        for name in hold.purposes:
            purpose_named(self._party, name)
        if not 0 < len(hold.reason.strip()) <= REASON_CHARACTERS:
            raise InputError(
                f"a hold needs a reason, of at most {REASON_CHARACTERS:,} characters (Art. 12(4))"
            )
        ends = wire.unpack_time(hold.until)
        with self._party.store.transaction() as tx:
            subject_row(tx, hold.pseudonym)
            if known := tx.row(holds, hold_id=hold.hold_id):
                if self._one(known.hold_id) != hold:
                    message = f"{hold.hold_id} is the id of a hold that has ended, or has other terms"
                    raise ExpungeError(Reason.ALREADY_EXISTS, message)
            elif ends and ends <= self._party.clock.now():
                raise InputError("this hold would already have ended")
            else:
                row = {"hold_id": hold.hold_id, "pseudonym": hold.pseudonym, "ends": ends}
                row["reason"] = tx.put_blob(hold.reason.encode())
                hold.reason, hold.ended = "", False
                tx.insert(holds, row | {"hold": hold.SerializeToString()})
            return self._one(hold.hold_id)

    def lift(self, hold_id: str) -> Hold:
        with self._party.store.transaction() as tx:
            if not (row := tx.row(holds, hold_id=hold_id)):
                raise ExpungeError(Reason.NOT_FOUND, f"there is no hold called {hold_id[:64]!r}")
            tx.drop_blobs(row.reason)
            tx.update(holds, {"reason": None}, hold_id=hold_id)
            return self._one(hold_id)

    def expire(self) -> None:
        with self._party.store.transaction() as tx:
            for row in tx.all(
                holds.select().where(holds.c.reason.is_not(None), holds.c.ends <= self._party.clock.now())
            ):
                self.lift(row.hold_id)

    def all(self, **matching: str) -> list[Hold]:
        found = []
        with self._party.store.transaction() as tx:
            for row in sorted(tx.rows(holds, **matching), key=lambda row: row.hold_id):
                found.append(hold := Hold.FromString(row.hold))
                hold.ended, hold.reason = not row.reason, self._reason(tx, row.hold_id, row.reason)
        return found

    def _reason(self, tx: Transaction, hold_id: str, blob: str | None) -> str:
        try:
            return tx.get_blob(blob).decode() if blob else ""
        except ExpungeError:
            text = f"the reason for hold {hold_id} is lost, as its file is damaged; the hold itself stands"
            note_trouble(self._party, text, blocking=False)
            return LOST_REASON

    def _one(self, hold_id: str) -> Hold:
        return self.all(hold_id=hold_id)[0]
