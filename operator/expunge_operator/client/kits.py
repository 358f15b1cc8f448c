"""Filling the folder's kits from the data file, and emptying them after an erasure."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from expunge import v1 as pb
from expunge.client.kits import Kit, last_receipt
from expunge.client.subject import enrollee
from expunge.errors import ExpungeError, InputError, Reason
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.stray_kits import is_stray, owners, stray_kits
from expunge_operator.inputs.population import Population
from expunge_operator.inputs.rereading import public_share


class FolderKits:
    """`population` reads the data file, and `access` asks the controller about a pseudonym."""

    def __init__(
        self,
        folder: OperatorFolder,
        population: Callable[[], Population],
        access: Callable[[str], pb.Access | None],
    ) -> None:
        self._folder, self._files = folder, folder.subjects
        self._population, self._access = population, access

    def opening(self, kit: Kit) -> pb.Opening | None:
        """`None` for a kit with no records. Raises `InputError` if they cannot be encoded."""
        if not kit.records:
            return None
        try:
            return kit.opening(self._folder.terms)
        except (InputError, KeyError) as error:
            raise InputError(
                f"the records in the kit of subject {kit.subject!r} cannot be used: {error}"
            ) from None

    def follow(self, kit: Kit) -> Kit:
        """A kit as its owner's corrections leave it. If that is not how its file has it, it is written."""
        if not (kit.proposed or kit.former):
            return kit
        with self._files.locked():
            kit = self._files.kit(kit.subject) or kit
            if (access := self._access(kit.pseudonym)) and kit.follow(access, self._folder.terms):
                kit.write(self._files.path(kit.subject))
        return kit

    def enrolment(self, kit: Kit, consents: Sequence[pb.Consent]) -> pb.Enrollee:
        """Sign an enrolment. Someone whose kit has no records brings them from the data."""
        return enrollee(kit, self.opening(kit) or self.fill(kit), consents)

    def rows_of(self, subject: str) -> list[int]:
        """Where a subject's records are in the data. Raises `InputError` if they cannot be enrolled."""
        rows = self._population().rows_of(subject)
        if self._is_public(subject):
            raise InputError(f"subject {subject!r} is in the public share, which no erasure can reach")
        return rows

    def refuse_changed(self, kit: Kit) -> None:
        """Raise `InputError` if the subject's rows in the data are not those that they are enrolled with."""
        population, records = self._population(), self.rows_of(kit.subject)
        if not population.matches(kit):
            table = population.table
            counts = f"{len(records):,}, not {len(kit.records):,}"
            how = f"their number is {counts}" if len(records) != len(kit.records) else "a value has changed"
            raise InputError(
                f"the rows of subject {kit.subject!r} in {table.name} are not those that they are enrolled "
                f"with ({how}); `expunge rectify` changes enrolled records, or adds to them. "
                "Nobody was enrolled",
                Reason.RECORDS_MISMATCH,
            )

    def strip(self, subject: str, request: pb.Request) -> None:
        """After a complete erasure a kit keeps its key and receipts, unless its owner enrolled again.

        A kit that cannot be read may still show records, so it is destroyed, unless it is another person's.
        """
        with self._files.locked():
            identities = self._files.enrolled.identities(subject)
            subject = next(
                (each.subject for each in identities if each.pseudonym == request.pseudonym), subject
            )
            path = self._files.path(subject)
            try:
                kit = self._files.kit(subject)
            except ExpungeError:
                whose = owners(self._files.enrolled, path)
                if whose <= {each.pseudonym for each in identities} and self._stays_erased(request):
                    self._destroy(path)
                return
            if not (kit and kit.filled):
                return
            if kit.pseudonym == request.pseudonym:
                # The numbers differ if a renewal never arrived, or the controller was restored.
                erased = kit.enrolments <= request.enrolment or (
                    last_receipt(kit).enrolled.seconds <= request.received.seconds
                    and self._stays_erased(request)
                )
            else:
                erased = self._access(kit.pseudonym) is None and self._stays_erased(request)
            if erased:
                kit.strip()
                kit.write(path)

    def destroy_misplaced(self, requests: Iterable[pb.Request]) -> None:
        """Destroy the files that hold, under any other name, the records that these requests erased."""
        complete = {request.pseudonym: request for request in requests if request.complete}
        for path in stray_kits(self._folder) if complete else ():
            with self._files.locked():
                whose = owners(self._files.enrolled, path) if is_stray(self._folder, path) else set()
                if any(self._stays_erased(complete[pseudonym]) for pseudonym in whose & complete.keys()):
                    self._destroy(path)

    def _destroy(self, path: Path) -> None:
        path.unlink()
        self._folder.damage[path] = "was damaged, and has been destroyed, since its owner is erased"

    def _stays_erased(self, request: pb.Request) -> bool:
        """Whether the controller has had no enrolment from the subject since."""
        access = self._access(request.pseudonym)
        return access is not None and not (
            any(model.present for model in access.models)
            or any(not basis.HasField("ended") for basis in access.bases)
        )

    def fill(self, kit: Kit, salt: tuple[bytes, bytes] | None = None) -> pb.Opening:
        """Put its owner's rows from the data into a kit, with a new salt or this one and its correction."""
        population, rows = self._population(), self.rows_of(kit.subject)
        kit.fill(*population.cells_of(kit.subject))
        kit.salt, kit.salt_correction = salt or (kit.salt, b"")
        kit.site = kit.site or population.sites.get(kit.subject, "")
        encoded = population.encoded[rows]
        kit.randomise(self._folder.terms, encoded)
        return kit.opening(self._folder.terms, encoded)

    @cached_property
    def _is_public(self) -> Callable[[str], bool]:
        return public_share(self._folder)
