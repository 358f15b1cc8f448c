"""A subject's calls, each signed with the key in their kit: consent, erasure and the other rights."""

import secrets
import time
from collections.abc import Callable, Sequence

from expunge import v1 as pb
from expunge.client import corrections
from expunge.client.connection import Connection
from expunge.client.exports import Export
from expunge.client.kits import Kit
from expunge.client.terms import Terms
from expunge.errors import InputError
from expunge.evidence.commitments import commit_parts, commit_records
from expunge.evidence.signing import Signer, peek
from expunge.features.cells import Record
from expunge.runtime.auditor_envelopes import encrypt_to_auditor
from expunge.runtime.config import Directory
from expunge.vocabulary import Ground, Right, Role


class SubjectClient(Connection):
    """`terms` is from `read_terms`. Under local privacy, no call sends a kit's true records."""

    role = Role.SUBJECT

    def consent(self, kit: Kit, terms: Terms, consents: Sequence[pb.Consent]) -> None:
        """Enrol the kit's owner, or renew their consent, and add the receipt to the kit.

        Save the kit before the call and after it: an erasure needs its key and salt. Cells that the
        schema does not use are dropped from it. Raises `InputError` for a kit that has no records.
        """
        if not kit.records:
            raise InputError("consent is given for records, and this kit has none; ask for one that has them")
        self.follow(kit, terms)
        encoded = terms.schema.encode(kit.records)
        if not kit.report:
            kit.randomise(terms, encoded)
        kit.enrolments = later_than(kit.enrolments) if kit.enrolments else 1
        request = pb.EnrolRequest(enrollees=[enrollee(kit, kit.opening(terms, encoded), consents)])
        request.schema = terms.schema.digest
        kit.receipts.append(self.enrol(request).receipts[0].SerializeToString())
        kit.trim(terms)

    def enrol(self, request: pb.EnrolRequest) -> pb.Receipts:
        """Send many subjects' signed enrolments at once, each made by `enrollee`.

        Once the schema has been changed, the request must name the one that their records are encoded by.
        """
        return self.ask(lambda s: s.Enrol, request)

    def request_erasure(
        self, kit: Kit, terms: Terms, ground: Ground = Ground.CONSENT_WITHDRAWN, purposes: Sequence[str] = ()
    ) -> pb.Request:
        """Ask for erasure from these purposes, or from all, and return once the request is recorded.

        If the kit has no records or report, the controller uses escrow, or else retires the models.
        """
        self.follow(kit, terms)
        opening = kit.opening(terms) if kit.report or (kit.records and terms.local_epsilon is None) else None
        made = submission(self.peers.directory, kit.signer, kit.pseudonym, opening, ground, purposes)
        return self.ask(lambda s: s.RequestErasure, made)

    def request_correction(
        self, kit: Kit, terms: Terms, records: list[Record], labels: list[str], save: Callable[[Kit], object]
    ) -> pb.Request:
        """Ask that these become all of the owner's records (Art. 16), and return once that is recorded.

        `save` must store the kit, which has both sets of records before anything is sent. Once the request
        is `rectified`, call `follow` and save it again, to drop the old ones.
        """
        kit.follow(access := self.exercise(kit, Right.ACCESS), terms)
        new = kit.propose(records, labels, terms).opening(terms)
        old = kit.replaced_by(new, access.commitment, terms)
        save(kit)
        made = corrections.of_records(self.peers.directory, access.commitment, new, old)
        made.schema = terms.schema.digest
        return corrections.send(self, corrections.signed_by(kit.signer, made))

    def follow(self, kit: Kit, terms: Terms) -> None:
        """Bring a kit up to date with its owner's corrections, if it has records on either side of one."""
        if kit.proposed or kit.former:
            kit.follow(self.exercise(kit, Right.ACCESS), terms)

    def request(self, request_id: str, *, wait: bool = False) -> pb.Request:
        """A request's state and certificate. With `wait`, the controller first gives it time to finish."""
        return self.ask(lambda s: s.GetRequest, pb.RequestId(request_id=request_id, wait=wait))

    def exercise(self, kit: Kit, right: Right) -> pb.Access:
        """Use the right of access or restriction, and return what the controller holds on the subject."""
        kit.petitions = later_than(kit.petitions)
        petition = pb.Petition(public_key=kit.signer.public_key, sequence=kit.petitions, right=right)
        return self.ask(lambda s: s.ExerciseRight, pb.RightRequest(petition=kit.signer.sign(petition)))

    def export(self, kit: Kit, terms: Terms) -> Export:
        """Use the right of portability: the subject's consents, and the records that are held of them."""
        return Export.of(kit.pseudonym, self.exercise(kit, Right.PORTABILITY), terms, kit.subject)


def later_than(sequence: int) -> int:
    """A sequence number above any used so far, even by a later copy of the same kit."""
    return max(sequence + 1, time.time_ns() // 1_000)


def enrollee(kit: Kit, opening: pb.Opening, consents: Sequence[pb.Consent]) -> pb.Enrollee:
    """A signed enrolment, numbered `kit.enrolments`, with the records that it commits to."""
    enrolment = _enrolment(kit, commit_records(opening), consents)
    return pb.Enrollee(enrolment=enrolment, opening=opening, site=kit.site)


def site_enrollee(kit: Kit, custodies: Sequence[pb.Signed], consents: Sequence[pb.Consent]) -> pb.Enrollee:
    """A signed enrolment, numbered `kit.enrolments`, of someone whose records stay at these sites."""
    commitment = commit_parts(peek(signed, pb.Custody).commitment for signed in custodies)
    return pb.Enrollee(enrolment=_enrolment(kit, commitment, consents), custodies=custodies)


def _enrolment(kit: Kit, commitment: bytes, consents: Sequence[pb.Consent]) -> pb.Signed:
    key, sequence = kit.signer.public_key, kit.enrolments
    return kit.signer.sign(
        pb.Enrolment(public_key=key, sequence=sequence, commitment=commitment, consents=consents)
    )


def submission(
    directory: Directory,
    signer: Signer,
    pseudonym: str,
    opening: pb.Opening | None,
    ground: Ground = Ground.CONSENT_WITHDRAWN,
    purposes: Sequence[str] = (),
    request_id: str | None = None,
) -> pb.Submission:
    """A signed request, with the records encrypted to the auditor. The controller cannot read them."""
    request = pb.ErasureRequest(
        request_id=request_id or secrets.token_hex(16),
        pseudonym=pseudonym,
        public_key=signer.public_key,
        ground=ground,
        purposes=purposes,
    )
    made = pb.Submission(request=signer.sign(request))
    if opening is not None:
        made.ciphertext = encrypt_to_auditor(directory, opening, request.request_id).ciphertext
    return made
