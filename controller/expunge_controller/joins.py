"""Choosing who joins an exact model next."""

import sqlalchemy as sa

from expunge import limits
from expunge.v1.statements_pb2 import Order
from expunge.vocabulary import Action
from expunge_controller.consent import Controller, eligible
from expunge_controller.coverage import count
from expunge_controller.lineage import Lineage, Model
from expunge_controller.shelves import RAW
from expunge_controller.tables import former_members, members, subjects


class Joins:
    def __init__(self, party: Controller, lineage: Lineage) -> None:
        self._party, self._lineage = party, lineage

    def plan(self, model: Model) -> Order | None:
        """They are on record as members before their data moves."""
        if not model.row.join_wanted:
            return None
        inside = sa.select(members.c.pseudonym).filter_by(model=model.name, present=True)
        outside = eligible(model.spec.purpose, self._party.clock.now()).where(
            subjects.c.pseudonym.not_in(inside)
        )
        query = outside.where(subjects.c.pseudonym.in_(RAW.pseudonyms()))
        with self._party.store.transaction() as tx:
            pseudonyms = sorted(tx.values(query.limit(limits.CHANGE_SUBJECTS)))
            if not pseudonyms:
                left = count(self._party, outside)
                refusal = f"{left:,} subjects could not join, since their raw records have been deleted"
                self._lineage.update(model.name, join_wanted=False, refusal=refusal if left else "")
                return None
            returning = (members.c.model == model.name) & members.c.pseudonym.in_(pseudonyms)
            earlier = sa.select(*(members.c[column.name] for column in former_members.c)).where(returning)
            tx.insert(former_members, *(row._asdict() for row in tx.all(earlier)))
            tx.run(members.delete().where(returning))
            row = {"model": model.name, "site": model.spec.holder, "present": True}
            tx.insert(members, *(row | {"pseudonym": pseudonym} for pseudonym in pseudonyms))
            return self._lineage.open_change(model, Action.JOIN, pseudonyms)

    def abandon(self, model: Model, order: Order, reason: str) -> None:
        """Records that the model cannot take must not hold up anyone's erasure."""
        with self._party.store.transaction() as tx:
            tx.delete(members, model=model.name, pseudonym=list(order.pseudonyms))
            self._lineage.update(
                model.name, change=None, join_wanted=False, refusal=f"a join was refused: {reason}"
            )
