"""Who a model is trained on, and their records."""

import zlib
from collections.abc import Collection, Iterator

import sqlalchemy as sa
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from expunge.errors import ExpungeError, InputError, Reason
from expunge.protocol import wire
from expunge.v1.data_pb2 import Leaf, Opening, Records
from expunge_controller.budget import check_budget, draws_noise
from expunge_controller.consent import Controller
from expunge_controller.coverage import entitled, require_everyone, require_records
from expunge_controller.lineage import Lineage, Model
from expunge_controller.shelves import RAW
from expunge_controller.tables import members, subjects


def pooled(openings: list[Opening]) -> tuple[Records, list[int]]:
    """The records end to end, and how many each subject owns."""
    parts = [opening.records for opening in openings]
    return wire.join_records(parts), [len(part.labels) for part in parts]


class Cohorts:
    def __init__(self, party: Controller, lineage: Lineage) -> None:
        self._party, self._lineage = party, lineage

    def choose(self, model: Model, *, everyone: bool) -> dict[str, str]:
        """Each eligible subject's site. They are on record as members before their data moves.

        With `everyone`, it refuses to leave out anyone who ever enrolled for the purpose.
        """
        names = {site: site for site in model.spec.sites}
        query = entitled(self._party, model.spec)
        with self._party.store.transaction() as tx:
            require_records(self._party, model.spec)
            if everyone:
                require_everyone(self._party, model.spec)
            sites = {
                pseudonym: names.get(site) or model.spec.sites[zlib.crc32(pseudonym.encode()) % len(names)]
                for pseudonym, site in tx.all(query.order_by(subjects.c.pseudonym))
            }
            if not sites:
                raise InputError(f"the controller has no records that may be used for {model.spec.purpose}")
            check_budget(self._party, self._lineage.all(), model, sites.keys())
            known = set(tx.values(sa.select(members.c.pseudonym).filter_by(model=model.name)))
            self._mark(model, (known - self.present(model)) & sites.keys(), present=True)
            row = {"model": model.name, "present": True, "fits": 0 if draws_noise(model) else 1}
            tx.insert_all(
                members, (row | {"pseudonym": p, "site": s} for p, s in sites.items() if p not in known)
            )
        return sites

    def keep_only(self, model: Model, trained_on: Collection[str]) -> None:
        """Those of an earlier attempt are out, once the lead has replaced it."""
        self._mark(model, {p for p in self.present(model) if p not in trained_on}, present=False)

    def present(self, model: Model) -> set[str]:
        with self._party.store.transaction() as tx:
            return set(tx.values(sa.select(members.c.pseudonym).filter_by(model=model.name, present=True)))

    def list_leaves(
        self, pseudonyms: Collection[str], manifest: RepeatedCompositeFieldContainer[Leaf]
    ) -> None:
        """Fill a manifest in place and a page at a time, since it may have millions of leaves."""
        ordered, query = sorted(pseudonyms), sa.select(subjects.c.pseudonym, subjects.c.commitment)
        for start in range(0, len(ordered), 5_000):
            with self._party.store.transaction() as tx:
                rows = tx.all(query.where(subjects.c.pseudonym.in_(ordered[start : start + 5_000])))
            for pseudonym, commitment in sorted(map(tuple, rows)):
                manifest.add(pseudonym=pseudonym, commitment=commitment)

    def openings(self, pseudonyms: Collection[str]) -> Iterator[list[Opening]]:
        """These subjects' records, a blob at a time. An enrolment meanwhile may rewrite a blob."""
        store, left, done = self._party.store, set(pseudonyms), set[str]()
        waiting: list[str] = []
        while True:
            with store.transaction() as tx:
                if not waiting or not tx.has_blob(waiting[-1]):
                    waiting = [blob for blob in RAW.blobs(tx) if blob not in done]
                if not waiting and left:
                    message = f"the controller cannot find the raw records of {len(left):,} subjects"
                    raise ExpungeError(Reason.DAMAGED, message)
                if not waiting:
                    return
                done.add(blob := waiting.pop())
                items = RAW.read(tx, blob)
            fresh = sorted(pseudonym for pseudonym in items if pseudonym in left)
            left.difference_update(fresh)
            yield [Opening.FromString(items[pseudonym]) for pseudonym in fresh]

    def _mark(self, model: Model, pseudonyms: Collection[str], *, present: bool) -> None:
        with self._party.store.transaction() as tx:
            for pseudonym in pseudonyms:
                tx.update(members, {"present": present}, model=model.name, pseudonym=pseudonym)
