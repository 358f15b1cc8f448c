"""The controller's notices that a subject was erased, corrected or restricted (GDPR Art. 19)."""

from collections.abc import Iterable
from contextlib import suppress

from expunge.errors import ExpungeError
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.party import Party
from expunge.v1 import Notice, Signed
from expunge.vocabulary import Role
from expunge_processor.tables import ReceivedNoticeRow


def take_notices(party: Party, monitor: LogMonitor, notices: Iterable[Signed]) -> None:
    """Store them all, or raise and store none if one is not the controller's."""
    verified = [party.keyring.verify(signed, Notice, Role.CONTROLLER) for signed in notices]
    with party.store.transaction() as tx:
        for n in verified:
            tx.merge(ReceivedNoticeRow(notice_id=n.notice_id, pseudonym=n.pseudonym, event=n.event))
    # A notice follows each certificate, so the log has grown. An alarm is kept for CheckLog to report.
    with suppress(ExpungeError):
        monitor.follow()
