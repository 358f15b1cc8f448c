"""What a site stores as custodian. Ids, salts and records are personal data, so all of it is in blobs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from google.protobuf.message import DecodeError

from expunge.data.subject_ids import person_of
from expunge.evidence.commitments import tagged_hash
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction, batches
from expunge.v1 import Encoding, KeptBatch, KeptPart, Records
from expunge_processor.tables import KeptBatchRow

FORMAT = "custody 1"
# An erasure writes its subject's batch again.
BATCH_PARTS = 1_000


def _tag_of(subject: str) -> bytes:
    """How the list of erased people names someone."""
    return tagged_hash("site subject", person_of(subject).encode())


class KeptParts:
    """The parts in batches, a blob each. Memory holds an outline of each batch: all but the records.

    A part that is handed out is an outline's, whose `records` is set, but empty, while the blob has them.
    Use it only within `Custodian.working`.
    """

    def __init__(self, party: Party) -> None:
        self._party, self._store = party, party.store
        self._outlines: dict[str, KeptBatch] = {}
        self._places: dict[str, tuple[str, int]] = {}
        self._pseudonyms: dict[str, str] = {}
        self._erased: set[bytes] = set()
        self._correcting: set[str] = set()
        self._damaged: set[str] = set()
        self._load()
        self._adopt_unlisted()

    def all(self) -> list[KeptPart]:
        """Every part."""
        return [part for outline in self._outlines.values() for part in outline.parts]

    def get(self, pseudonym: str) -> KeptPart | None:
        """A subject's part."""
        place = self._places.get(pseudonym)
        return self._outlines[place[0]].parts[place[1]] if place else None

    def correcting(self) -> list[KeptPart]:
        """The parts that have a correction waiting."""
        return [part for part in map(self.get, sorted(self._correcting)) if part and part.corrections]

    def encoding_of(self, pseudonym: str) -> Encoding:
        """How the records of a subject who has a part were encoded."""
        return self._outlines[self._places[pseudonym][0]].encoding

    def encodings(self) -> list[Encoding]:
        """Of each batch that has parts."""
        return [outline.encoding for outline in self._outlines.values() if outline.parts]

    def pseudonym_of(self, subject: str) -> str:
        """The pseudonym that an id is bound to, or the empty string."""
        return self._pseudonyms.get(person_of(subject), "")

    def is_erased(self, subject: str) -> bool:
        """Whether someone was erased, and has no new part."""
        return bool(self._erased) and _tag_of(subject) in self._erased and not self.pseudonym_of(subject)

    @property
    def any_erased(self) -> bool:
        """Whether anyone is marked as erased."""
        return bool(self._erased)

    def records(self, pseudonyms: Iterable[str]) -> dict[str, Records]:
        """These subjects' encoded records. Those that are deleted or damaged are left out."""
        found = {}
        with self._store.transaction() as tx:
            for blob, wanted in self._by_blob(pseudonyms).items():
                for part in (_read(tx, blob) or KeptBatch()).parts:
                    if part.claim.pseudonym in wanted and part.HasField("records"):
                        found[part.claim.pseudonym] = Records.FromString(part.records.SerializeToString())
        return found

    def add(self, encoding: Encoding, parts: Sequence[KeptPart]) -> None:
        """Store new parts, all or none."""
        with self._writing() as tx:
            for batch in batches(parts, BATCH_PARTS):
                self._put(tx, KeptBatch(encoding=encoding, parts=batch))

    def change(self, pseudonyms: Iterable[str], change: Callable[[KeptPart], None]) -> None:
        """Change each of these subjects' parts in place."""
        with self._writing() as tx:
            for blob, wanted in self._by_blob(pseudonyms).items():
                with self._rewriting(tx, blob) as batch:
                    for part in (part for part in batch.parts if part.claim.pseudonym in wanted):
                        change(part)

    def stage(self, change_id: str, encoding: Encoding, parts: Mapping[str, KeptPart]) -> None:
        """Store each of these beside its subject's part, for a proposed schema."""
        with self._writing() as tx:
            for blob, wanted in self._by_blob(parts).items():
                with self._rewriting(tx, blob) as batch:
                    batch.staged_change = change_id
                    batch.staged_encoding.CopyFrom(encoding)
                    for part in (part for part in batch.parts if part.claim.pseudonym in wanted):
                        part.staged.CopyFrom(parts[part.claim.pseudonym])

    def staging(self) -> dict[str, KeptBatch]:
        """By blob, the outline of each batch that has staged parts."""
        return {blob: outline for blob, outline in self._outlines.items() if outline.staged_change}

    def staged(self, blob: str) -> list[KeptPart]:
        """A batch's staged parts, with their records. A damaged one has none."""
        with self._store.transaction() as tx:
            return [part.staged for part in (_read(tx, blob) or KeptBatch()).parts if part.HasField("staged")]

    def end_staging(self, blob: str, enrolled: Sequence[KeptPart]) -> None:
        """Put these staged parts in the place of their subjects', and destroy the batch's others."""
        with self._writing() as tx:
            encoding = self._outlines[blob].staged_encoding
            with self._rewriting(tx, blob) as batch:
                batch.ClearField("staged_change")
                batch.ClearField("staged_encoding")
                for part in batch.parts:
                    part.ClearField("staged")
            self.replace(encoding, enrolled)

    def replace(self, encoding: Encoding, parts: Sequence[KeptPart]) -> None:
        """Store these in the place of their subjects' parts, which were encoded otherwise."""
        with self._writing():
            for new in parts:
                old = self.get(new.claim.pseudonym) or KeptPart()
                new.group, new.group_size, new.reencodings = old.group, old.group_size, old.reencodings + 1
                new.revision += old.revision
                new.claim.latest = max(new.claim.latest, old.claim.latest)
            self.destroy([new.claim.pseudonym for new in parts])
            self.add(encoding, parts)

    def destroy(self, pseudonyms: Collection[str], marked: Collection[str] = ()) -> None:
        """Destroy these subjects' parts. The ids of the `marked` are not to be enrolled again unasked."""
        with self._writing() as tx:
            if any(pseudonym not in self._places for pseudonym in pseudonyms):
                # A blob that cannot be read now may hold them, and be readable later.
                self._drop(tx, *self._damaged)
                self._damaged = set()
            for blob, wanted in self._by_blob(pseudonyms).items():
                with self._rewriting(tx, blob) as batch:
                    for place in reversed(range(len(batch.parts))):
                        if (pseudonym := batch.parts[place].claim.pseudonym) in wanted:
                            batch.erased.extend([_tag_of(batch.parts[place].id)] * (pseudonym in marked))
                            del batch.parts[place]
                    batch.erased.sort()

    def keep_marks_of(self, subjects: Iterable[str]) -> None:
        """Forget every other erased person."""
        stale = self._erased - set(map(_tag_of, subjects))
        with self._writing() as tx:
            for blob in [blob for blob, each in self._outlines.items() if stale.intersection(each.erased)]:
                with self._rewriting(tx, blob) as batch:
                    batch.erased[:] = [tag for tag in batch.erased if tag not in stale]
            self._erased -= stale

    def _by_blob(self, pseudonyms: Iterable[str]) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for pseudonym in (pseudonym for pseudonym in pseudonyms if pseudonym in self._places):
            found[self._places[pseudonym][0]].add(pseudonym)
        return found

    @contextmanager
    def _writing(self) -> Iterator[Transaction]:
        """After a failure the outlines are read again, as they may say what was not stored."""
        try:
            with self._store.transaction() as tx:
                yield tx
        except Exception:
            self._load()
            raise

    @contextmanager
    def _rewriting(self, tx: Transaction, blob: str) -> Iterator[KeptBatch]:
        """The batch, which is then stored under a new key. A damaged one keeps all but its records."""
        outline = self._outlines.pop(blob)
        for part in outline.parts:
            del self._places[part.claim.pseudonym], self._pseudonyms[person_of(part.id)]
        if (batch := _read(tx, blob)) is None:
            batch = KeptBatch.FromString(outline.SerializeToString())
            for part in batch.parts:
                part.ClearField("records")
        yield batch
        self._drop(tx, blob)
        self._put(tx, batch)

    def _drop(self, tx: Transaction, *blobs: str) -> None:
        tx.execute(sa.delete(KeptBatchRow).where(KeptBatchRow.blob.in_(blobs)))
        tx.drop_blobs(*blobs)

    def _put(self, tx: Transaction, batch: KeptBatch) -> None:
        if batch.parts or batch.erased:
            batch.format = FORMAT
            if not batch.parts:
                # An old schema may have been drafted from people who have since been erased.
                batch.ClearField("encoding")
            tx.add(KeptBatchRow(blob=(blob := tx.put_blob(batch.SerializeToString()))))
            self._index(blob, batch)

    def _index(self, blob: str, batch: KeptBatch) -> None:
        for place, part in enumerate(batch.parts):
            if part.HasField("records"):
                part.records.Clear()
            if part.HasField("staged"):
                part.staged.ClearField("records")
            (self._correcting.add if part.corrections else self._correcting.discard)(part.claim.pseudonym)
            self._places[part.claim.pseudonym] = blob, place
            self._pseudonyms[person_of(part.id)] = part.claim.pseudonym
        # A message keeps the memory of what was cleared from it, so this is a copy.
        self._outlines[blob] = KeptBatch.FromString(batch.SerializeToString())
        self._erased.update(batch.erased)

    def _load(self) -> None:
        with self._store.transaction() as tx:
            self._outlines, self._places, self._pseudonyms = {}, {}, {}
            self._erased, self._damaged = set(), set()
            for blob in tx.scalars(sa.select(KeptBatchRow.blob)).all():
                if (batch := _read(tx, blob)) is None:
                    self._damaged.add(blob)
                    self._party.journal.record("damaged", blob=blob, reason="its parts cannot be read")
                else:
                    self._index(blob, batch)

    def _adopt_unlisted(self) -> None:
        """After a restore of the database, an unlisted blob may be the only copy of its parts.

        After a crash it may hold someone who was erased. The site asks the controller before it uses any.
        """
        for blob in sorted(self._store.unlisted):
            with self._writing() as tx:
                if (batch := _read(tx, blob)) is None:
                    continue
                newer = [
                    part for part in batch.parts if all(_age(p) < _age(part) for p in self._rivals(part))
                ]
                if rivals := {rival.claim.pseudonym for part in newer for rival in self._rivals(part)}:
                    self.destroy(rivals)
                kept = KeptBatch(encoding=batch.encoding, parts=newer, erased=batch.erased)
                if batch.staged_change:
                    kept.staged_change = batch.staged_change
                    kept.staged_encoding.CopyFrom(batch.staged_encoding)
                self._put(tx, kept)
            self._store.destroy_unlisted(among=[blob])
        # An earlier database lists blobs that were destroyed since. One that is put back is adopted.
        if gone := self._damaged - self._store.blobs.ids():
            with self._writing() as tx:
                self._drop(tx, *gone)
                self._damaged -= gone

    def _rivals(self, part: KeptPart) -> list[KeptPart]:
        """The stored parts that have its pseudonym or its id."""
        found = map(self.get, {part.claim.pseudonym, self.pseudonym_of(part.id)})
        return [rival for rival in found if rival]


def _age(part: KeptPart) -> tuple[int, int, int]:
    return part.claim.first, part.claim.latest, part.revision + part.reencodings


def _read(tx: Transaction, blob: str) -> KeptBatch | None:
    """None for a blob that is damaged, or is a model's."""
    with suppress(DecodeError):
        if (batch := KeptBatch.FromString(tx.find_blob(blob) or b"")).format == FORMAT:
            return batch
    return None
