"""What subjects do from their own devices: enrol, ask for erasure, and use their other rights."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from google.protobuf.message import DecodeError

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import commit_records
from expunge.evidence.signing import Signer, peek
from expunge.features.cells import Record, fold, number
from expunge.runtime.config import Directory
from expunge.v1 import controller_pb2 as pb
from expunge.v1.data_pb2 import Opening
from expunge.v1.statements_pb2 import Consent, Enrolment, ErasureRequest, Petition, Receipt, Signed
from expunge.vocabulary import Ground, Right
from expunge_sim.data.headers import find_column
from expunge_sim.data.labels import respell
from expunge_sim.data.subject_ids import near_match
from expunge_sim.folder import RunFolder
from expunge_sim.kits import Kit
from expunge_sim.population import Population
from expunge_sim.provisions import local_epsilon


def later_than(sequence: int) -> int:
    """A sequence number above any used so far, even by a later copy of the same kit."""
    return max(sequence + 1, time.time_ns() // 1_000)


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

    def __init__(
        self,
        folder: RunFolder,
        population: Callable[[], Population],
        access: Callable[[str], pb.Access | None],
    ) -> None:
        self._folder, self._files = folder, folder.subjects
        self._population, self._access = population, access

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

    def enrolment(self, kit: Kit, consents: Sequence[Consent]) -> pb.Enrollee:
        """Sign an enrolment. Someone whose kit has no records brings them from the data."""
        return enrollee(kit, self.opening(kit) or self._fill(kit), consents)

    def rows_of(self, subject: str) -> list[int]:
        """Where a subject's records are in the data. Raises `InputError` if they cannot be enrolled."""
        population = self._population()
        if subject not in population.rows:
            message = (
                f"{population.table.name} has no subject {subject!r}{near_match(subject, population.rows)}"
            )
            raise InputError(message, Reason.NOT_FOUND)
        if subject in population.published:
            raise InputError(f"subject {subject!r} is in the public share, which no erasure can reach")
        return population.rows[subject]

    def refuse_changed(self, kit: Kit) -> None:
        """Raise `InputError` if the subject's rows in the data are not those that they are enrolled with."""
        table, (records, labels) = self._population().table, self._records(self.rows_of(kit.subject))

        def compared(records: Iterable[Record], labels: Iterable[str]) -> Counter[tuple[str, ...]]:
            return Counter(
                (label, *(_plain(record.get(column, "")) for column in self._columns))
                for record, label in zip(records, labels, strict=False)
            )

        if compared(records, respell(labels, set(kit.labels))) != compared(kit.records, kit.labels):
            counts = f"{len(records):,}, not {len(kit.records):,}"
            how = f"their number is {counts}" if len(records) != len(kit.records) else "a value has changed"
            raise InputError(
                f"the rows of subject {kit.subject!r} in {table.name} are not those that they are enrolled "
                f"with ({how}), and enrolled records cannot be changed or added to; erase the subject, "
                "then give consent with all their rows. Nobody was enrolled",
                Reason.RECORDS_MISMATCH,
            )

    def petition(self, kit: Kit, right: Right) -> pb.RightRequest:
        """The caller holds the folder's lock until it is sent, so that petitions arrive in order."""
        kit.petitions = later_than(kit.petitions)
        kit.write(self._files.path(kit.subject))
        petition = Petition(public_key=kit.signer.public_key, sequence=kit.petitions, right=right)
        return pb.RightRequest(petition=kit.signer.sign(petition))

    def strip(self, subject: str, request: pb.Request) -> None:
        """After a complete erasure a kit keeps its key and receipts, unless its owner enrolled again.

        A kit that cannot be read may still show records, so it is destroyed.
        """
        with self._files.locked():
            identities = self._files.register.identities(subject)
            subject = next(
                (each.subject for each in identities if each.pseudonym == request.pseudonym), subject
            )
            path = self._files.path(subject)
            try:
                kit = self._files.kit(subject)
            except InputError:
                if self._stays_erased(request):
                    path.unlink()
                    self._folder.damage[path] = (
                        "was damaged, and has been destroyed, since its owner is erased"
                    )
                return
            if not kit or not (kit.records or kit.labels or kit.salt or kit.report):
                return
            if kit.pseudonym == request.pseudonym:
                # The numbers differ if a renewal never arrived, or the controller was restored.
                erased = kit.enrolments <= request.enrolment or (
                    _last_enrolled(kit) <= request.received.seconds and self._stays_erased(request)
                )
            else:
                erased = self._access(kit.pseudonym) is None and self._stays_erased(request)
            if erased:
                kit.strip()
                kit.write(path)

    def _stays_erased(self, request: pb.Request) -> bool:
        """Whether the controller has had no enrolment from the subject since."""
        access = self._access(request.pseudonym)
        return access is not None and not (
            any(model.present for model in access.models)
            or any(not basis.HasField("ended") for basis in access.bases)
        )

    def _fill(self, kit: Kit) -> Opening:
        population, rows = self._population(), self.rows_of(kit.subject)
        kit.fill(*self._records(rows))
        kit.site = kit.site or population.sites.get(kit.subject, "")
        steps = population.steps[rows]
        if self._epsilon is not None:
            kit.randomise(self._folder.schema, steps, self._epsilon)
        return kit.opening(steps)

    def _records(self, rows: Sequence[int]) -> tuple[list[Record], list[str]]:
        """With the columns named as in the schema, by which a kit's records are encoded at an erasure."""
        table = self._population().table
        records = [table.records[row] for row in rows]
        if not records[0].keys() >= self._columns.keys():
            names = {find_column(name, table.columns): name for name in self._columns}
            records = [{names.get(name, name): cell for name, cell in each.items()} for each in records]
        return records, [table.labels[row] for row in rows]

    @cached_property
    def _columns(self) -> dict[str, None]:
        return dict.fromkeys(column.name for column in self._folder.schema.columns)

    @cached_property
    def _epsilon(self) -> float | None:
        return local_epsilon(self._folder.scenario)


def _last_enrolled(kit: Kit) -> int:
    with suppress(ExpungeError, DecodeError, IndexError):
        return peek(Signed.FromString(kit.receipts[-1]), Receipt).enrolled.seconds
    return 0


def _plain(cell: str) -> str:
    """One spelling of a cell's value, since two files may write it differently."""
    return fold(cell) if (value := number(cell)) is None else repr(value)
