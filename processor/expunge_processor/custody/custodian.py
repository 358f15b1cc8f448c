"""A site's file, stored parts and kits, and keeping them in step with what the controller knows."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import islice

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_records
from expunge.runtime.catching_up import CatchUp
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Custody, CustodyTerms, Encoding, KeptPart, Leaf, PartClaim, PartClaims, Records, Signed
from expunge.vocabulary import Standing
from expunge_processor.config import ProcessorConfig
from expunge_processor.custody.export_folder import ExportFolder
from expunge_processor.custody.kept_parts import KeptParts
from expunge_processor.custody.kit_folder import KitFolder
from expunge_processor.custody.site_file import SiteFile, corrected_part, digest_of, opening_of, opens


class Custodian:
    """Every processor has one. Without a `[data]` setting it takes on nobody new."""

    def __init__(self, party: Party) -> None:
        data = party.config.data if isinstance(party.config, ProcessorConfig) else None
        self.party = party
        self.file = SiteFile(party.name, party.folder, data)
        self.parts = KeptParts(party)
        self.kits = KitFolder(party.name, party.folder / data.kits if data and data.kits else None)
        self.exports = ExportFolder(party.folder)
        self.system_of_record = bool(data and data.system_of_record)
        self.catch_up = CatchUp(party.name, self._catch_up)
        self._lock = threading.Lock()

    @contextmanager
    def working(self) -> Iterator[None]:
        """One call at a time, and none before the site has learnt who was erased since its backup."""
        self.catch_up.ensure()
        with self._lock:
            self._follow_schema()
            self._follow_corrections(self.parts.correcting())
            yield

    def terms(self, claims: Sequence[PartClaim] = ()) -> CustodyTerms:
        """The controller's terms, with the standing of each claim."""
        asked = PartClaims(claims=claims)
        for claim in asked.claims:
            if (part := self.parts.get(claim.pseudonym)) and part.claim.commitment == claim.commitment:
                claim.schema = digest_of(self.parts.encoding_of(claim.pseudonym))
        with self.party.dial() as peers:
            terms = peers.controller.bulk(lambda stub: stub.CheckCustody, asked, CustodyTerms, LONG_TIMEOUT)
        if len(terms.standings) != len(claims):
            raise ExpungeError(Reason.UNAVAILABLE, "the controller did not answer for every part")
        return terms

    def reread(self, pseudonyms: Iterable[str]) -> dict[str, Records | None]:
        """For each who has a part, the rows that the file has under their id, if they open its commitment."""
        groups, found = defaultdict[bytes, list[KeptPart]](list), {}
        for part in filter(None, map(self.parts.get, pseudonyms)):
            groups[self.parts.encoding_of(part.claim.pseudonym).SerializeToString()].append(part)
        for encoding, parts in groups.items():
            rows = self.file.records([part.id for part in parts], Encoding.FromString(encoding))
            for part in parts:
                own = rows.get(part.id)
                found[part.claim.pseudonym] = own if own and opens(part, own) else None
        return found

    def from_kit(self, part: KeptPart) -> Records | None:
        """The records in a subject's kit, if they open the part's commitment."""
        kit = self.kits.opening(part.claim.pseudonym)
        return kit.records if kit and opens(part, kit.records) else None

    def matching(self, leaves: Iterable[Leaf]) -> list[KeptPart]:
        """The parts that have these pseudonyms and commitments."""
        found = ((self.parts.get(leaf.pseudonym), leaf.commitment) for leaf in leaves)
        return [part for part, commitment in found if part and part.claim.commitment == commitment]

    def statement(self, part: KeptPart, records: Records | None = None) -> Signed:
        """The site's signed Custody for a part. Given its `records`, it has their escrow."""
        claim, held = part.claim, part.HasField("records")
        custody = Custody(pseudonym=claim.pseudonym, commitment=claim.commitment, sequence=claim.first)
        custody.rows, custody.held = part.rows, held
        if records is not None:
            key, custody.escrow = self.party.escrow(opening_of(part, records), claim.latest)
            custody.escrow_key.CopyFrom(key)
        return self.party.signer.sign(custody)

    def statements(self, pseudonyms: Iterable[str]) -> list[Signed]:
        """The same for each of these subjects who has a part."""
        with self.working():
            return [self.statement(part) for part in map(self.parts.get, pseudonyms) if part]

    def destroy(self, pseudonyms: Collection[str]) -> dict[str, bool | None]:
        """Destroy all that is stored of these subjects.

        Returns whether the site's own file still has each, or None where that cannot be told.
        """
        in_file = {pseudonym: self._in_file(pseudonym) for pseudonym in pseudonyms}
        self.kits.destroy(pseudonyms)
        self.exports.destroy(pseudonyms)
        self.parts.destroy(pseudonyms, marked={p for p, has in in_file.items() if has is not False})
        return in_file

    def destroy_ended(self, standings: Mapping[str, str]) -> None:
        """Destroy the parts that, by their standing under each pseudonym, the controller has no use for."""
        if ended := [p for p, each in standings.items() if each in (Standing.ERASED, Standing.SUPERSEDED)]:
            self.destroy(ended)
            self.party.journal.record("destroyed", what="parts that had ended", subjects=len(ended))

    def delete_records(self, pseudonyms: Collection[str]) -> None:
        """Destroy these subjects' encoded records. Their ids and salts stay."""
        if pseudonyms:
            self.kits.make_durable()
            self.parts.change(pseudonyms, lambda part: part.ClearField("records"))

    def hand_out(self, parts: Sequence[KeptPart]) -> None:
        """Durably give these subjects kits with the parts' records, in place of those that they have."""
        if parts:
            self.kits.destroy(part.claim.pseudonym for part in parts)
            self.kits.write(opening_of(part, part.records) for part in parts)
            self.kits.make_durable()

    def _follow_schema(self) -> None:
        """Once a change of schema is no longer proposed, take up the parts that it has enrolled."""
        if not (staging := self.parts.staging()):
            return
        proposed = self.terms().proposed_change
        for blob, outline in ((b, each) for b, each in staging.items() if each.staged_change != proposed):
            terms = self.terms([part.claim for part in staged] if (staged := self.parts.staged(blob)) else ())
            in_force, enrolled = digest_of(outline.staged_encoding) in terms.current_digests, []
            for part, standing in zip(staged, terms.standings, strict=True):
                if in_force and standing in (Standing.OPEN, Standing.DELETED):
                    enrolled.append((part, standing))
            self.hand_out([part for part, _ in enrolled])
            for part in (part for part, standing in enrolled if standing == Standing.DELETED):
                part.ClearField("records")
            self.parts.end_staging(blob, [part for part, _ in enrolled])
            what = "parts under the old schema" if in_force else "parts under a proposed schema"
            self.party.journal.record("destroyed", what=what, subjects=len(staged))

    def _follow_corrections(self, parts: Sequence[KeptPart]) -> None:
        """Where the controller has enrolled one of a part's corrections, that takes the part's place."""
        claims = [each.claim for part in parts for each in (part, *part.corrections)]
        standings = iter(self.terms(claims).standings if claims else ())
        for part in parts:
            own, *proposed = islice(standings, 1 + len(part.corrections))
            enrolled = [
                place for place, each in enumerate(proposed) if each in (Standing.OPEN, Standing.DELETED)
            ]
            if enrolled and own == Standing.SUPERSEDED:
                self._correct(part, enrolled[0], held=proposed[enrolled[0]] == Standing.OPEN)

    def _correct(self, part: KeptPart, place: int, *, held: bool) -> None:
        new, pseudonym = part.corrections[place], part.claim.pseudonym

        def replace(kept: KeptPart) -> None:
            kept.claim.commitment, kept.rows, kept.salt = new.claim.commitment, new.rows, new.salt
            kept.records.CopyFrom(new.records)
            if not held:
                kept.ClearField("records")
            del kept.corrections[: place + 1]
            # What is staged for a change of schema is of the old rows.
            kept.ClearField("staged")
            kept.ClearField("first_salt")
            kept.revision += 1

        if (kit := self.kits.opening(pseudonym)) is None or commit_records(kit) != new.claim.commitment:
            self.hand_out([new])
        self.parts.change([pseudonym], replace)
        self.party.journal.record("destroyed", what="corrected parts", subjects=1)

    def _as_in_kit(self, part: KeptPart) -> KeptPart:
        """A copy of a part, with what the subject's kit has as its last correction."""
        copy = deepcopy(part)
        if kit := self.kits.opening(part.claim.pseudonym):
            copy.corrections.append(corrected_part(part, kit.salt, kit.records))
        return copy

    def _in_file(self, pseudonym: str) -> bool | None:
        if not self.file.exists:
            return False
        with suppress(InputError):
            if (part := self.parts.get(pseudonym)) and self.file.data.subject:
                return part.id in self.file.contents()
            if part:
                # A row that was edited no longer opens the commitment, and may still be theirs.
                return True if self.file.find(part, self.parts.encoding_of(pseudonym)) else None
        return None

    def _catch_up(self) -> None:
        """A backup may have brought back someone who was erased, or deleted or corrected records."""
        self._follow_schema()
        found = self._standings()
        if superseded := [p for p, each in found.items() if each == Standing.SUPERSEDED]:
            self._follow_corrections(
                [self._as_in_kit(part) for part in map(self.parts.get, superseded) if part]
            )
            found = self._standings()
        self.destroy_ended(found)
        held = (part.claim.pseudonym for part in self.parts.all() if part.HasField("records"))
        self.delete_records([p for p in held if found[p] == Standing.DELETED])
        if self.parts.any_erased:
            with suppress(ExpungeError):
                self.parts.keep_marks_of(self.file.contents().ids)
            self.file.forget()

    def _standings(self) -> dict[str, str]:
        """By pseudonym, of every part, and of every kit that has none."""
        parts = {part.claim.pseudonym: part for part in self.parts.all()}
        self.exports.destroy(self.exports.pseudonyms() - parts.keys())
        claims = [part.claim for part in parts.values()]
        for pseudonym in set(self.kits.pseudonyms()) - parts.keys():
            if opening := self.kits.opening(pseudonym):
                claims.append(PartClaim(pseudonym=pseudonym, commitment=commit_records(opening)))
        standings = self.terms(claims).standings if claims else ()
        return {claim.pseudonym: standing for claim, standing in zip(claims, standings, strict=True)}
