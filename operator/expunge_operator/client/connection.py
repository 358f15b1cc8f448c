"""Connecting from an operator's folder, and finding a subject's pseudonyms in it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from expunge import v1 as pb
from expunge.client import CustomerClient, OperatorClient, SubjectClient, saved_answers
from expunge.data.subject_ids import near_match
from expunge.errors import InputError, Reason
from expunge.features.schema import Schema
from expunge.runtime.clock import DAY
from expunge.runtime.keys.identity import Credential
from expunge_operator.client.derived_kits import DerivedKits
from expunge_operator.client.kits import FolderKits
from expunge_operator.client.parties import Parties
from expunge_operator.client.sites import FolderSites
from expunge_operator.folder import schemas
from expunge_operator.folder.damage import mend
from expunge_operator.folder.layout import CLIENT_ROLES, OperatorFolder
from expunge_operator.folder.pseudonyms import Identity
from expunge_operator.inputs.population import Population, read_data
from expunge_operator.inputs.rereading import read_again
from expunge_operator.inputs.roster import Roster


class _SubjectClient(SubjectClient):
    """Tells the controller by which schema the folder encodes."""

    folder: OperatorFolder

    def enrol(self, request: pb.EnrolRequest) -> pb.Receipts:
        request.schema = request.schema or self.folder.schema.digest
        return super().enrol(request)


class FolderConnection(OperatorClient):
    """It calls with the folder's own credentials, unless `keys` is another folder that has all three."""

    def __init__(
        self, folder: OperatorFolder, population: Population | None = None, *, keys: Path | None = None
    ) -> None:
        mend(folder)
        self.folder, self.parties = folder, Parties(folder)
        self.accepted: list[str] = []
        """The ids of the erasure requests that the controller acknowledged to this client."""
        self.wait_seconds = 15.0
        """For how many seconds to try again when a party that is running does not answer."""
        self._holders: dict[str, str] = {}
        self._followed = folder.scenario
        if population:
            self.population = population
        self.kits = FolderKits(folder, lambda: self.population, self.access)
        self.sites = FolderSites(folder, self) if folder.scenario.custodians else None
        """Set if the records stay at the sites."""
        self.derived = folder.hashed and DerivedKits(
            folder, folder.hashed, self, self.kits, lambda: self.population, self.all_ids
        )
        """Set in a folder without kits."""
        operator, subject, customer = (
            Credential.load((keys or folder.harness) / role) for role in CLIENT_ROLES
        )
        super().__init__(folder.directory, operator, self._waiting_time)
        self.as_subject = _SubjectClient(folder.directory, subject, self._waiting_time)
        self.as_subject.folder = folder
        self.as_customer = CustomerClient(folder.directory, customer, self._waiting_time)
        self.as_customer.answers_folder = folder.path / saved_answers.FOLDER

    def close(self) -> None:
        self.parties.stop_asking()
        for peers in (self.peers, self.as_subject.peers, self.as_customer.peers):
            peers.close()

    def follow_schema(self) -> None:
        """Bring the folder, and this client, up to date with a change of schema that any command made.

        It asks the controller only while the folder has another schema than the one in force.
        """
        folder = self.folder
        folder.read_schema_again()
        if schemas.read(folder) != schemas.OtherSchemas():
            with folder.subjects.locked():
                folder.read_schema_again()
                schemas.follow(folder, self.register())
        before, self._followed = self._followed, folder.scenario
        if folder.scenario is before or before.features is None:
            return
        if self.sites:
            self.sites.forget()
        kept = vars(self).pop("population", None)
        if kept and not self.sites and folder.scenario.data.path == before.data.path:
            self.population = replace(kept, schema=folder.schema)

    def schema_of(self, spec: pb.ModelSpec) -> Schema:
        """The schema that a model is served under. After a change it is the old one, until the retraining."""
        self.folder.read_schema_again()
        return schemas.with_digest(self.folder, spec.schema.digest)

    def _waiting_time(self) -> float:
        """With a party down, only long enough for the others' connections to come back."""
        return self.wait_seconds if self.parties.all_running() else 0.5

    @cached_property
    def population(self) -> Population:
        """The scenario's data, read again only for someone who enrols without records in their kit."""
        return self._read_population()

    def _read_population(self) -> Population:
        if self.sites:
            raise InputError(f"the records stay at {self.sites.named}, and the operator has none")
        return read_again(self.folder)

    @property
    def people(self) -> Population | Roster:
        """Who there is, and who is trained on or held out. No site's file is opened for it."""
        return self.sites.roster if self.sites else self.population

    def all_ids(self) -> Collection[str]:
        """The ids in the scenario's data, or at its sites, whether or not they are enrolled."""
        return self.sites.ids() if self.sites else set(read_data(self.folder.scenario.data).subjects)

    def pseudonym(self, subject: str) -> str:
        """The name by which the parties know a subject."""
        identities = self.identities(subject)
        return ([each for each in identities if each.subject == subject] or identities)[-1].pseudonym

    def ids_of(self, pseudonyms: Collection[str], *, read: bool = True) -> dict[str, str]:
        """By pseudonym, the ids that can be told. With `read`, a folder without kits tries the data file."""
        if self.derived:
            return self.derived.ids_of(pseudonyms, read=read)
        wanted = set(pseudonyms)
        return {
            each.pseudonym: each.subject
            for each in self.folder.subjects.enrolled.everyone()
            if each.pseudonym in wanted
        }

    def discard_erased(self, requests: Sequence[pb.Request]) -> None:
        """Destroy what the folder holds, outside their own kits, of those whom these requests erased."""
        if self.derived:
            self.derived.forget_erased(requests)
        else:
            self.kits.destroy_misplaced(requests)

    def identities(self, subject: str) -> list[Identity]:
        """All that a person is enrolled as: one identity, unless the folder enrolled them twice.

        Someone who was enrolled after this copy of the folder was made is found at the controller.
        """
        if self.derived:
            return self.derived.identities(subject)
        files = self.folder.subjects
        with files.locked():
            known = files.enrolled.identities(subject)
            if known and self.sites:
                # Each site may spell an id in its own way.
                return known
            kit = files.usable_kit(subject) or (None if known else files.new_kit(subject))
            if (
                kit
                and (found := Identity(subject, kit.pseudonym)) not in known
                and self.access(found.pseudonym)
            ):
                files.add([found])
            if subject not in files.enrolled.pseudonyms:
                hint = near_match(subject, files.enrolled.pseudonyms)
                raise InputError(f"no subject {subject!r} is enrolled in this run{hint}", Reason.NOT_FOUND)
            return files.enrolled.identities(subject)

    def now(self) -> int:
        """The parties' time, in seconds since 1970."""
        return int(time.time())

    def _in_days(self, days: int | None) -> int | None:
        return None if days is None else self.now() + days * DAY
