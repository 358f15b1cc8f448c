"""The operator's calls to a custodian: who is in its file, and commitments to their records."""

import secrets
from collections.abc import Collection, Mapping, Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.data.subject_ids import person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import SALT_BYTES, commit_records
from expunge.vocabulary import HELD_AND_LEFT_OUT, Standing, check_id
from expunge_processor.custody.changed_schemas import require_allowed
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.reencoding import encoded_again
from expunge_processor.custody.site_file import digest_of, opening_of

PAGE = 5_000
_REFUSED = {
    Standing.ERASED: (Reason.ALREADY_ERASED, "the subject was erased after an enrolment with this number"),
    Standing.ENDING: (Reason.WRONG_STATE, "the subject's erasure is still under way"),
    Standing.SUPERSEDED: (
        Reason.RECORDS_MISMATCH,
        "the subject is enrolled with other records. To add a site, erase them and enrol them again",
    ),
}


class SiteEnrolment:
    """No answer has a record, a label or a salt in it, except encrypted to the auditor."""

    def __init__(self, custodian: Custodian) -> None:
        self._custodian, self._file, self._parts = custodian, custodian.file, custodian.parts
        self._unmoved: object = None

    def subjects(self, start: int, *, compare: bool = False) -> pb.SiteSubjects:
        """One page of the people in the file. With `compare`, it says whose rows have changed."""
        with self._custodian.working():
            contents, parts = self._file.contents(), self._parts
            page = pb.SiteSubjects(file=contents.table.name, rows=len(contents.table.subjects))
            page.numbered = self._file.data.subject is None
            page.next = start + PAGE if start + PAGE < len(contents.ids) else 0
            for subject in contents.ids[start : start + PAGE]:
                page.subjects.add(
                    id=subject, pseudonym=parts.pseudonym_of(subject), erased=parts.is_erased(subject)
                )
            if compare:
                found = self._custodian.reread(each.pseudonym for each in page.subjects)
                for each in page.subjects:
                    each.changed = each.pseudonym in found and found[each.pseudonym] is None
            return page

    def commit(self, request: pb.CommitRequest) -> pb.Commitments:
        """Bind each id to its pseudonym, and commit to its records. A repeat gets the same commitment.

        With no bindings, it only finds out whether the whole file can be encoded.
        """
        custodian, bindings = self._custodian, request.bindings
        _check_bindings(bindings)
        with custodian.working():
            self._encode_left_out(request)
            known = {b.pseudonym: part for b in bindings if (part := self._parts.get(b.pseudonym))}
            claims = [known[b.pseudonym].claim if b.pseudonym in known else _claim_of(b) for b in bindings]
            self._check_terms(request.encoding, terms := custodian.terms(claims))
            if not bindings and _is_first_schema(terms):
                self._file.records(self._file.contents().ids, request.encoding)
            refusals = {
                binding.pseudonym: refusal
                for binding, standing in zip(bindings, terms.standings, strict=True)
                if (refusal := self._refusal(binding, known.get(binding.pseudonym), standing))
            }
            taken = [binding for binding in bindings if binding.pseudonym not in refusals]
            later = [
                b for b in taken if b.pseudonym in known and b.sequence > known[b.pseudonym].claim.latest
            ]
            # Whatever can refuse the whole call comes before anything is stored.
            found = custodian.reread(binding.pseudonym for binding in later)
            refusals |= self._add(request.encoding, [b for b in taken if b.pseudonym not in known])
            refusals |= self._renew(later, found)
            # A restored controller can count someone as erased whom it never asked this site to destroy.
            standings = zip(claims, terms.standings, strict=True)
            custodian.destroy_ended({claim.pseudonym: each for claim, each in standings if claim.commitment})
            held = self._parts.records(b.pseudonym for b in bindings) if terms.escrow else {}
            return pb.Commitments(
                committed=(self._answer(b, refusals.get(b.pseudonym), held) for b in bindings)
            )

    def _encode_left_out(self, request: pb.CommitRequest) -> None:
        """Someone who consents again may have a part under an earlier schema, which is then replaced."""
        custodian, digest, later = self._custodian, digest_of(request.encoding), {}
        for binding in request.bindings:
            part = self._parts.get(binding.pseudonym)
            if part and binding.sequence > part.claim.latest:
                later[binding.pseudonym] = (
                    part,
                    binding.sequence,
                    digest_of(self._parts.encoding_of(binding.pseudonym)),
                )
        if not (other := [part for part, _, own in later.values() if own != digest]):
            return
        self._check_terms(request.encoding, terms := custodian.terms([part.claim for part in other]))
        old = [
            part
            for part, standing in zip(other, terms.standings, strict=True)
            if standing not in _REFUSED and later[part.claim.pseudonym][2] not in terms.current_digests
        ]
        if any(part.claim.pseudonym in terms.held for part in old):
            raise ExpungeError(Reason.WRONG_STATE, HELD_AND_LEFT_OUT)
        if old:
            self._refuse_moved_rows(but_for={part.claim.pseudonym for part in old})
        new = list(encoded_again(custodian, request.encoding, old).values())
        for part in new:
            part.claim.first = part.claim.latest = later[part.claim.pseudonym][1]
        custodian.hand_out(new)
        self._parts.replace(request.encoding, new)

    def _check_terms(self, encoding: pb.Encoding, terms: pb.CustodyTerms) -> None:
        site, data = self._custodian.party.name, self._file.data
        if terms.local_privacy:
            raise InputError(
                f"under local privacy each subject's own device randomises their record, so {site} cannot "
                "be its custodian",
                Reason.NOT_ALLOWED,
            )
        if not terms.schema_digest:
            message = "the controller's party.toml has no schema_digest, so no site can tell its schema"
            raise InputError(message, Reason.NOT_ALLOWED)
        # Errors under schemas of the caller's choice would reveal cells.
        if digest_of(encoding) != terms.schema_digest:
            message = f"{site} encodes only with the schema that the controller's settings name"
            raise InputError(message, Reason.NOT_ALLOWED)
        if not _is_first_schema(terms):
            require_allowed(self._custodian, encoding)
        if not (terms.escrow or data.kits or data.system_of_record):
            raise InputError(
                f"once {site} has deleted its encoded records, nobody would have what an erasure needs. Set "
                "system_of_record or kits under its [data], or escrow in the controller's party.toml",
                Reason.NOT_ALLOWED,
            )

    def _refusal(self, binding: pb.Binding, part: pb.KeptPart | None, standing: str) -> ExpungeError | None:
        if self._parts.pseudonym_of(binding.id) != (binding.pseudonym if part else ""):
            return ExpungeError(Reason.ALREADY_EXISTS, "the id or the pseudonym is bound to another")
        if self._parts.is_erased(binding.id) and not binding.again:
            return ExpungeError(Reason.ALREADY_ERASED, "the subject was erased, and has not asked to return")
        return ExpungeError(*_REFUSED[Standing(standing)]) if standing in _REFUSED else None

    def _add(self, encoding: pb.Encoding, bindings: Sequence[pb.Binding]) -> dict[str, ExpungeError]:
        """Store a part for each, and return why some got none."""
        if not bindings:
            return {}
        self._refuse_moved_rows()
        found, parts, refusals = self._file.records([binding.id for binding in bindings], encoding), [], {}
        for binding in bindings:
            if (records := found.get(binding.id)) is None:
                refusals[binding.pseudonym] = self._absent()
            elif records.ByteSize() > limits.SUBJECT_BYTES:
                message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
                refusals[binding.pseudonym] = ExpungeError(Reason.TOO_LARGE, message)
            else:
                salt, claim = secrets.token_bytes(SALT_BYTES), _claim_of(binding)
                part = pb.KeptPart(
                    id=binding.id, claim=claim, rows=len(records.labels), salt=salt, records=records
                )
                part.claim.commitment = commit_records(opening_of(part, records))
                parts.append(part)
        self._custodian.kits.write(opening_of(part, part.records) for part in parts)
        self._parts.add(encoding, parts)
        self._custodian.party.journal.record("holds", what="parts", subjects=len(parts))
        return refusals

    def _renew(
        self, bindings: Sequence[pb.Binding], found: Mapping[str, pb.Records | None]
    ) -> dict[str, ExpungeError]:
        """Hold each one's records again, as the file has them, and return why that failed for some."""
        sequences, refusals = {binding.pseudonym: binding.sequence for binding in bindings}, {}
        for pseudonym, records in found.items():
            if records is None:
                message = f"the subject's rows in {self._file.path.name} are gone, or are not those enrolled"
                refusals[pseudonym] = ExpungeError(
                    Reason.RECORDS_MISMATCH, f"{message}; see `expunge rectify`"
                )

        def renew(part: pb.KeptPart) -> None:
            part.claim.latest = sequences[part.claim.pseudonym]
            part.records.CopyFrom(found[part.claim.pseudonym] or part.records)

        self._parts.change(sequences.keys() - refusals.keys(), renew)
        return refusals

    def _refuse_moved_rows(self, but_for: Collection[str] = ()) -> None:
        """Where ids are row numbers, a row that has moved could be enrolled twice, or after its erasure."""
        if self._file.data.subject or (stamp := self._file.contents().stamp) == self._unmoved:
            return
        enrolled = (part.claim.pseudonym for part in self._parts.all())
        if None in self._custodian.reread(p for p in enrolled if p not in but_for).values():
            site, name = self._custodian.party.name, self._file.path.name
            raise ExpungeError(
                Reason.RECORDS_MISMATCH,
                f"enrolled rows of {site}'s file {name} have changed or moved, so its row numbers no longer "
                f"say who is who. Put them back, or add a subject column with the earlier ids ({site}:17)",
            )
        self._unmoved = stamp

    def _absent(self) -> ExpungeError:
        return ExpungeError(Reason.NOT_FOUND, f"{self._file.path.name} has no such subject")

    def _answer(
        self, binding: pb.Binding, refusal: ExpungeError | None, held: dict[str, pb.Records]
    ) -> pb.Committed:
        party = self._custodian.party
        if refusal or (part := self._parts.get(binding.pseudonym)) is None:
            refusal = refusal or self._absent()
            return pb.Committed(reason=refusal.reason.name, refusal=f"at {party.name}, {refusal.message}")
        return pb.Committed(custody=self._custodian.statement(part, held.get(binding.pseudonym)))


def _is_first_schema(terms: pb.CustodyTerms) -> bool:
    """Whether records are still encoded as the controller's own settings say."""
    return "" in (terms.current_digests or [""])


def _claim_of(binding: pb.Binding) -> pb.PartClaim:
    return pb.PartClaim(pseudonym=binding.pseudonym, first=binding.sequence, latest=binding.sequence)


def _check_bindings(bindings: Sequence[pb.Binding]) -> None:
    if len(bindings) > limits.COMMITTED_SUBJECTS:
        raise InputError(
            f"one call commits to at most {limits.COMMITTED_SUBJECTS:,} subjects", Reason.TOO_LARGE
        )
    pseudonyms = {check_id(binding.pseudonym, "pseudonym") for binding in bindings}
    if not len(bindings) == len(pseudonyms) == len({person_of(binding.id) for binding in bindings}):
        raise InputError("an id or a pseudonym appears twice in one call")
    if not all(0 < binding.sequence < 2**63 for binding in bindings):
        raise InputError("each binding needs the sequence number of its enrolment, from 1")
