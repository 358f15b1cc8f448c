"""Art. 19: telling each recipient of a subject's data about an erasure or restriction."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.v1 import processor_pb2
from expunge.v1.statements_pb2 import Notice
from expunge_controller.consent import Controller
from expunge_controller.lineage import Lineage, Model
from expunge_controller.tables import former_members, members, notices

BATCH = 500


class Notices:
    def __init__(self, party: Controller, lineage: Lineage) -> None:
        self._party, self._lineage = party, lineage

    def memberships(self, pseudonym: str) -> list[tuple[Model, Any]]:
        """Each model made from the subject's records, with each membership of its trained model."""
        with self._party.store.transaction() as tx:
            rows = [row for table in (former_members, members) for row in tx.rows(table, pseudonym=pseudonym)]
            return [
                (model, row)
                for model in self._lineage.all().values()
                for row in rows
                if row.model == model.root
            ]

    def recipients(self, pseudonym: str, purposes: Collection[str] = ()) -> list[str]:
        """The sites that got the subject's records, and the holders of models made from them."""
        held = [(model.spec, row) for model, row in self.memberships(pseudonym)]
        return sorted(
            {
                name
                for spec, row in held
                if spec.purpose in (purposes or [spec.purpose])
                for name in (spec.holder, row.site)
            }
        )

    def post(self, pseudonym: str, event: str, purposes: Collection[str] = ()) -> None:
        with self._party.store.transaction() as tx:
            row = {"pseudonym": pseudonym, "event": event}
            rows = [
                row | {"notice_id": secrets.token_hex(16), "recipient": r}
                for r in self.recipients(pseudonym, purposes)
            ]
            tx.insert(notices, *rows)

    def deliver(self) -> bool:
        """A recipient that is down gets its notices when it returns."""
        party, delivered = self._party, False
        with party.store.transaction() as tx:
            recipients = tx.values(sa.select(notices.c.recipient).filter_by(delivered=False).distinct())
        for recipient in recipients:
            with party.store.transaction() as tx:
                rows = tx.all(notices.select().filter_by(recipient=recipient, delivered=False).limit(BATCH))
            signed = [
                party.signer.sign(Notice(notice_id=r.notice_id, pseudonym=r.pseudonym, event=r.event))
                for r in rows
            ]
            with suppress(ExpungeError):
                party.peers.processor(recipient).call(
                    lambda stub: stub.Notify, processor_pb2.Notices(notices=signed)
                )
                with party.store.transaction() as tx:
                    tx.update(notices, {"delivered": True}, notice_id=[r.notice_id for r in rows])
                delivered = True
        return delivered
