"""What subjects do from their own devices: enrol, ask for erasure, and use their other rights."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from expunge import limits
from expunge.errors import InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import commit_records
from expunge.evidence.signing import Signer
from expunge.runtime.config import Directory
from expunge.v1 import controller_pb2 as pb
from expunge.v1.data_pb2 import Opening
from expunge.v1.statements_pb2 import Consent, Enrolment, ErasureRequest, Petition
from expunge.vocabulary import Ground, Right
from expunge_sim.folder import RunFolder
from expunge_sim.kits import Kit
from expunge_sim.population import Population
from expunge_sim.provisions import local_epsilon

BATCH_SUBJECTS = 1_000

Enrolling = tuple[Kit, pb.Enrollee]


def enrollee(kit: Kit, opening: Opening, consents: Sequence[Consent]) -> pb.Enrollee:
    enrolment = Enrolment(
        public_key=kit.signer.public_key,
        sequence=kit.enrolments,
        commitment=commit_records(opening),
        consents=consents,
    )
    return pb.Enrollee(enrolment=kit.signer.sign(enrolment), opening=opening, site=kit.site)


def submission(
    directory: Directory,
    signer: Signer,
    pseudonym: str,
    opening: Opening | None,
    ground: Ground = Ground.CONSENT_WITHDRAWN,
    purposes: Sequence[str] = (),
) -> pb.Submission:
    """A signed request, with the records sealed so that the controller cannot read them."""
    request = ErasureRequest(
        request_id=secrets.token_hex(16),
        pseudonym=pseudonym,
        public_key=signer.public_key,
        ground=ground,
        purposes=purposes,
    )
    made, auditor = pb.Submission(request=signer.sign(request)), directory.auditor
    if opening is not None:
        made.ciphertext = envelopes.seal(
            opening,
            context=request.request_id,
            model=envelopes.ANY_MODEL,
            recipient=auditor.name,
            public_key=auditor.envelope_key,
        ).ciphertext
    return made


class Devices:
    """The kits in a run's folder."""

    def __init__(self, folder: RunFolder, population: Callable[[], Population]) -> None:
        self._folder, self._population = folder, population

    def opening(self, kit: Kit) -> Opening | None:
        if not kit.records:
            return None
        if self._epsilon is not None and kit.report is None:
            raise InputError(
                f"the kit of subject {kit.subject!r} has lost its report, and its records are never sent"
            )
        try:
            return kit.opening(self._folder.schema.encode(kit.records))
        except (InputError, KeyError) as error:
            raise InputError(
                f"the records in the kit of subject {kit.subject!r} cannot be used: {error}"
            ) from None

    def enrolments(self, subjects: Sequence[str], consents: Sequence[Consent]) -> Iterator[list[Enrolling]]:
        """Batches that each fit one message. Someone whose kit has no records brings them from the data."""
        batch: list[Enrolling] = []
        size = 0
        for kit in self._by_pseudonym(subjects):
            opening = self.opening(kit) or self._fill(kit)
            kit.enrolments += 1
            entry = enrollee(kit, opening, consents)
            if batch and (
                len(batch) == BATCH_SUBJECTS or size + entry.ByteSize() > limits.MESSAGE_BYTES * 3 // 4
            ):
                yield batch
                batch, size = [], 0
            batch.append((kit, entry))
            size += entry.ByteSize()
        if batch:
            yield batch

    def keep(self, batch: Sequence[Enrolling], receipts: pb.Receipts) -> None:
        for (kit, _), receipt in zip(batch, receipts.receipts, strict=True):
            kit.receipt = receipt.SerializeToString()
            kit.write(self._folder.kit_path(kit.subject), first=kit.enrolments == 1)
        self._folder.register(kit for kit, _ in batch if kit.enrolments == 1)

    def petition(self, kit: Kit, right: Right) -> pb.RightRequest:
        kit.petitions += 1
        kit.write(self._folder.kit_path(kit.subject))
        petition = Petition(public_key=kit.signer.public_key, sequence=kit.petitions, right=right)
        return pb.RightRequest(petition=kit.signer.sign(petition))

    def strip(self, subject: str, request: pb.Request) -> None:
        """After a complete erasure a kit keeps its key and receipt, unless its owner enrolled again."""
        kit = self._folder.kit(subject)
        if kit and kit.records and kit.enrolments <= request.enrolment:
            kit.strip()
            kit.write(self._folder.kit_path(subject))

    def _by_pseudonym(self, subjects: Sequence[str]) -> Iterator[Kit]:
        """This order hides each subject's place in the data, and the controller's indexes just grow."""
        registered = self._folder.pseudonyms
        keys = {subject: secrets.token_bytes(32) for subject in subjects if subject not in registered}

        def kit_of(subject: str) -> Kit:
            if subject in keys:
                return Kit(subject=subject, key=keys[subject])
            if (kit := self._folder.kit(subject)) is None:
                raise InputError(
                    f"subject {subject!r} has lost their kit, so cannot sign a consent", Reason.NOT_FOUND
                )
            return kit

        return map(kit_of, sorted(set(subjects), key=lambda subject: kit_of(subject).pseudonym))

    def _fill(self, kit: Kit) -> Opening:
        population = self._population()
        if kit.subject in population.published:
            raise InputError(f"subject {kit.subject!r} is in the public share, which no erasure can reach")
        rows, table = population.rows_of(kit.subject), population.table
        kit.fill([table.records[row] for row in rows], [table.labels[row] for row in rows])
        kit.site = kit.site or population.sites.get(kit.subject, "")
        steps = population.steps[rows]
        if self._epsilon is not None:
            kit.randomise(self._folder.schema, steps, self._epsilon)
        return kit.opening(steps)

    @cached_property
    def _epsilon(self) -> float | None:
        return local_epsilon(self._folder.scenario)
