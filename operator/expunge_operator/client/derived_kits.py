"""Making a subject's kit when it is needed, in a folder that keeps none. Escrow holds the records."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.client.kits import Kit
from expunge.client.subject import later_than
from expunge.data.subject_ids import near_match, person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.signing import peek
from expunge.vocabulary import RequestState
from expunge_operator.client.batches import just_erased
from expunge_operator.client.kits import FolderKits
from expunge_operator.folder.hashed_subjects import HashedSubjects
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.pseudonyms import PSEUDONYM, Identity
from expunge_operator.inputs.population import Population


class Enrolled(NamedTuple):
    """One generation of a person, and what the controller holds under its pseudonym."""

    name: str
    pseudonym: str
    kit: Kit | None
    """Without records. `None` if its key was lost before the folder dropped its kits."""
    access: pb.Access
    erased: bool


class Person(NamedTuple):
    """What an id leads to."""

    enrolled: list[Enrolled]
    """Those who are not erased, or else the last who was, until the folder forgets them."""
    forgotten: bool
    next_name: str
    next_kit: Kit
    """With which a first enrolment, or one after an erasure, is signed."""


class DerivedKits:
    """`population` reads the data file, for a consent or a lost escrow. `ids` lists its people."""

    def __init__(
        self,
        folder: OperatorFolder,
        files: HashedSubjects,
        client: OperatorClient,
        kits: FolderKits,
        population: Callable[[], Population],
        ids: Callable[[], Collection[str]],
    ) -> None:
        self.files, self._all_ids = files, ids
        self._folder, self._client, self._kits, self._population = folder, client, kits, population
        self._ids: dict[str, str] = {}

    def look_up(self, subject: str) -> Person:
        """Someone who was enrolled after this copy of the folder was made is found at the controller."""
        found, forgotten, names = list[Enrolled](), False, self.files.names(subject)
        with self.files.locked():
            while True:
                kit = self.files.kit(subject, name := next(names))
                pseudonym = self.files.pseudonyms.get(name) or (kit.pseudonym if kit else "")
                kit = kit if kit and kit.pseudonym == pseudonym else None
                forgotten |= not pseudonym
                if pseudonym and (access := self._client.access(pseudonym)):
                    self.files.add([Identity(name, pseudonym)])
                    self._ids[pseudonym] = subject
                    found.append(Enrolled(name, pseudonym, kit, access, self._is_erased(access)))
                elif kit:
                    return Person(
                        [each for each in found if not each.erased] or found[-1:], forgotten, name, kit
                    )

    def identities(self, subject: str) -> list[Identity]:
        """All that a person is enrolled as. A pseudonym does in place of an id.

        Raises `InputError` for someone unknown. For someone who is forgotten it raises `ALREADY_ERASED`, or
        `AUDIT_FAILED` while their certificate may be one that is revoked.
        """
        if (person := self.look_up(subject)).enrolled:
            return [Identity(subject, each.pseudonym) for each in person.enrolled]
        if person.forgotten:
            if revoked := self._revoked():
                raise ExpungeError(
                    Reason.AUDIT_FAILED,
                    f"subject {subject!r} was given a certificate, and this folder no longer knows which. "
                    f"It may be one of the {revoked:,} that are revoked and not yet replaced; "
                    "`expunge status` names the models that have failed",
                )
            message = f"subject {subject!r} was erased, and this folder no longer knows their pseudonym"
            raise ExpungeError(Reason.ALREADY_ERASED, message)
        if PSEUDONYM.fullmatch(subject) and self._client.access(subject):
            return [Identity(subject, subject)]
        hint = near_match(subject, self._listed_ids().values())
        raise InputError(f"no subject {subject!r} is enrolled in this deployment{hint}", Reason.NOT_FOUND)

    def ids_of(self, pseudonyms: Collection[str], *, read: bool) -> dict[str, str]:
        """The ids that this client was given and, with `read`, those that the data file still has."""
        if read and not (set(pseudonyms) - self._ids.keys()).isdisjoint(self.files.pseudonyms.values()):
            self._ids |= self._listed_ids()
        return {pseudonym: self._ids[pseudonym] for pseudonym in pseudonyms if pseudonym in self._ids}

    def kit(self, identity: Identity, *, records: bool) -> Kit | None:
        """The kit that signs for this identity, with the controller's receipts.

        With `records` it has the subject's rows from the data, and `InputError` is raised if those are not
        the enrolled ones.
        """
        for each in self.look_up(identity.subject).enrolled:
            if each.kit and each.pseudonym == identity.pseudonym:
                return self.completed(each.kit, each.access, records=records and not each.erased)
        return None

    def erasing_kit(self, identity: Identity, *, records: bool) -> Kit | None:
        """The same. If escrow lacks the subject, or has not served a request, the data is tried as well."""
        access = self._client.access(identity.pseudonym) or pb.Access()
        states = {self._client.request(request_id).state for request_id in access.request_ids}
        lacking = not access.escrow_held or RequestState.WAITING in states
        if lacking and not (records or access.custodians):
            with suppress(ExpungeError, OSError):
                return self.kit(identity, records=True)
        return self.kit(identity, records=records)

    def completed(self, kit: Kit, access: pb.Access, *, records: bool) -> Kit:
        """Add the receipts to a derived kit, and either fill it or drop its salt."""
        kit.receipts = [each.receipt.SerializeToString() for each in access.consents]
        kit.enrolments = _latest_sequence(access)
        if not records:
            kit.strip()
            return kit
        self.fill(kit)
        kit.site = ""  # A renewal then keeps the site that they have.
        if access.commitment and not kit.opens(pb.Receipt(commitment=access.commitment), self._folder.terms):
            raise InputError(
                f"the rows of subject {kit.subject!r} in {self._population().table.name} are not those that "
                "they are enrolled with, in the same order and spelling; give those with --data, or change "
                "the enrolled ones with `expunge rectify`",
                Reason.RECORDS_MISMATCH,
            )
        return kit

    def next_sequence(self, kit: Kit) -> int:
        """The number of a consent that this kit signs now. It is the latest while the caller holds the lock.

        Raises `WRONG_STATE` for a kit whose pseudonym is erased, since whoever returns gets another.
        """
        if (access := self._client.access(kit.pseudonym)) is None:
            return 1
        if self._is_erased(access):
            raise just_erased(kit.subject)
        return later_than(_latest_sequence(access))

    def fill(self, kit: Kit) -> pb.Opening:
        """Put the subject's rows from the data into a kit, which keeps its salt."""
        kit.subject = self._population().spelling.get(person_of(kit.subject), kit.subject)
        return self._kits.fill(kit, salt=(kit.salt, kit.salt_correction))

    def forget_erased(self, requests: Iterable[pb.Request]) -> None:
        """Forget each person whom one of these requests erased from everything, unless they have returned."""
        complete = {r.pseudonym for r in requests if r.complete and r.state == RequestState.ERASED}
        with self.files.locked():
            listed = self.files.pseudonyms.items()
            gone = {n: p for n, p in listed if p in complete and self._is_erased(self._client.access(p))}
            if gone:
                # This command is the last that can show whose certificates these are.
                self.ids_of(gone.values(), read=True)
                self.files.forget(gone.keys())

    def _revoked(self) -> int:
        """How many requests of people who are forgotten have failed since."""
        listed = set(self.files.pseudonyms.values())
        failed = (each for each in self._client.requests() if each.state == RequestState.FAILED)
        return sum(each.pseudonym not in listed for each in failed)

    def _is_erased(self, access: pb.Access | None) -> bool:
        return access is not None and is_erased(self._client, access)

    def _listed_ids(self) -> dict[str, str]:
        """By pseudonym, the ids in the scenario's data, or at its sites. Nobody's, if those cannot be had."""
        listed = self.files.pseudonyms
        with suppress(ExpungeError, OSError):
            subjects = self._all_ids()
            return {listed[name]: each for each in subjects if (name := self.files.listed_name(each, listed))}
        return {}


def _latest_sequence(access: pb.Access) -> int:
    signed = (each.enrolment for each in access.consents if each.HasField("enrolment"))
    return max([1, *(peek(each, pb.Enrolment).sequence for each in signed)])


def is_erased(client: OperatorClient, access: pb.Access) -> bool:
    """Whether a subject has a certificate for everything, and has not enrolled again since."""
    if access.escrow_held or access.raw_records_held or any(model.present for model in access.models):
        return False
    if any(not basis.HasField("ended") for basis in access.bases) or any(
        c.subjects for c in access.custodians
    ):
        return False
    requests = [client.request(request_id) for request_id in access.request_ids]
    unfinished = any(each.state in (RequestState.WAITING, RequestState.FAILED) for each in requests)
    return not unfinished and any(each.complete for each in requests)
