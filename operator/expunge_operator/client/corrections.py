"""Correcting a subject's records (Art. 16). However often it is interrupted or repeated, it is done once."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from expunge import v1 as pb
from expunge.client import corrections
from expunge.client.kits import Kit
from expunge.client.sites import SiteCalls
from expunge.data.labels import respell
from expunge.data.tables import Table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_records
from expunge.features.cells import Record
from expunge.vocabulary import ModelState
from expunge_operator.client.enrolment import EnrolmentCalls
from expunge_operator.folder.pseudonyms import Identity
from expunge_operator.inputs.corrections import corrected_rows
from expunge_operator.inputs.population import Population

if TYPE_CHECKING:
    import pandas as pd

_Rows = tuple[list[Record], list[str]]


class CorrectionCalls(EnrolmentCalls):
    """A correction is signed with the subject's kit. Without a usable one, the controller signs it."""

    def rectify(
        self, subject: str, data: "Path | str | pd.DataFrame | Table | None" = None, *, add: bool = False
    ) -> pb.Request:
        """Put the subject's rows of `data` in place of their records, or `add` them to those.

        A subject of custodians takes no `data`: each site reads its own file. It returns the request's state
        once nothing more can be done for now. Repeating the latest correction returns that one.
        """
        request_id = self.request_correction(subject, data, add=add).request_id
        self.wait_for(request_ids=[request_id])
        self.follow_corrections(subject)
        return self.request(request_id)

    def request_correction(
        self, subject: str, data: "Path | str | pd.DataFrame | Table | None" = None, *, add: bool = False
    ) -> pb.Request:
        """The same, but it returns at once. A `Table` must have only the subject's rows."""
        if self.sites and (add or data is not None):
            raise InputError(
                f"the records are in the files of {self.sites.named}. Correct the subject's rows there, or "
                "add to them, and then rectify without --data and --add"
            )
        if data is None and not self.sites:
            raise InputError("give the file with the subject's corrected records, with --data")
        self.follow_schema()
        identity, *others = self.identities(subject)
        if others:
            message = (
                f"subject {subject!r} is enrolled more than once; erase them, and take their consent again"
            )
            raise ExpungeError(Reason.WRONG_STATE, message)
        if data is None:
            return self._correct_at_sites(identity)
        rows = self._rows(data if isinstance(data, Table) else corrected_rows(self.folder, subject, data))
        with self.folder.subjects.locked():
            return self._correct(identity, rows, add=add)

    def follow_corrections(self, subject: str) -> None:
        """Have the subject's kit drop the records that a finished correction has replaced."""
        if not self.derived:
            with self.folder.subjects.locked():
                for identity in self.folder.subjects.enrolled.identities(subject):
                    self._kit(identity)

    def _correct(self, identity: Identity, rows: _Rows, *, add: bool) -> pb.Request:
        terms, enrolled = self.folder.terms, self._enrolled(identity)
        kit = self._signing_kit(identity)
        # With a lost kit nothing is kept here, and only escrow will have the records.
        blank = kit or Kit(subject=identity.subject, key=secrets.token_bytes(32))
        held = self._holding(blank, enrolled)
        if add:
            rows = self._added(blank, held, rows, enrolled)
        if self.derived and blank.salt:
            new = blank.with_records(*rows, terms, salt=blank.salt)
            self.derived.files.drop_row_check(identity.pseudonym)
        else:
            new = blank.propose(*rows, terms)
        opening = new.opening(terms)
        opening.pseudonym = identity.pseudonym
        old = blank.replaced_by(opening, enrolled, terms)
        made = corrections.of_records(self.folder.directory, enrolled, opening, old)
        if kit and not self.derived:
            # The kit has both sets of records before the controller hears of the new one.
            kit.write(self.folder.kit_path(kit.subject))
        try:
            return self._send(made, kit)
        except ExpungeError as error:
            if kit and not self.derived and not error.transient and commit_records(opening) != enrolled:
                kit.withdraw(new)
                kit.write(self.folder.kit_path(kit.subject))
            raise

    def _correct_at_sites(self, identity: Identity) -> pb.Request:
        enrolled, request_id = self._enrolled(identity), secrets.token_hex(16)
        access, asked = (
            self.access(identity.pseudonym) or pb.Access(),
            pb.CorrectRequest(request_id=request_id),
        )
        asked.pseudonym = identity.pseudonym
        sites = [custodian.site for custodian in access.custodians if custodian.subjects]
        parts = [SiteCalls(self, site).correct(asked) for site in sites]
        made = corrections.of_parts(request_id, identity.pseudonym, enrolled, parts)
        with self.folder.subjects.locked():
            return self._send(made, self._signing_kit(identity))

    def _send(self, made: pb.CorrectionSubmission, kit: Kit | None) -> pb.Request:
        made.schema = self.folder.schema.digest
        if kit is None:
            return corrections.send(self, made)
        return corrections.send(self.as_subject, corrections.signed_by(kit.signer, made))

    def _enrolled(self, identity: Identity) -> bytes:
        access = self.access(identity.pseudonym) or pb.Access()
        if not (commitment := access.commitment) and any(not each.HasField("ended") for each in access.bases):
            message = (
                f"a change of schema left out subject {identity.subject!r}, who so has no records to correct"
            )
            raise ExpungeError(Reason.WRONG_STATE, f"{message}; take their consent, with the right ones")
        if not commitment:
            message = (
                f"subject {identity.subject!r} is erased, so has no records to correct; take their consent"
            )
            raise ExpungeError(Reason.ALREADY_ERASED, message)
        return commitment

    def _signing_kit(self, identity: Identity) -> Kit | None:
        if not self.derived:
            return self._kit(identity)
        found = (each.kit for each in self.derived.look_up(identity.subject).enrolled)
        return next((kit for kit in found if kit and kit.pseudonym == identity.pseudonym), None)

    def _holding(self, kit: Kit, enrolled: bytes) -> Kit | None:
        """The kit with the enrolled records, if it has them or, in a folder without kits, the data has."""
        if self.derived and kit.salt:
            with suppress(ExpungeError, OSError):
                self.derived.fill(kit)
        return kit if kit.opens(pb.Receipt(commitment=enrolled), self.folder.terms) else None

    def _added(self, kit: Kit, held: Kit | None, rows: _Rows, enrolled: bytes) -> _Rows:
        """The subject's records with these at their end, where a repeat of the last correction finds them."""
        records, labels = rows
        if held and held.corrected and (held.records[-len(records) :], held.labels[-len(labels) :]) == rows:
            return held.records, held.labels
        whole = ([*kit.records, *records], [*kit.labels, *labels])
        repeated = self.derived and kit.with_records(*whole, self.folder.terms, salt=kit.salt)
        if held or (repeated and repeated.opens(pb.Receipt(commitment=enrolled), self.folder.terms)):
            return whole
        raise InputError(
            f"this folder does not have the present records of subject {kit.subject!r}, so cannot add to "
            "them. Give all of their rows, without --add",
            Reason.NOT_FOUND,
        )

    def _rows(self, table: Table) -> _Rows:
        """As a kit holds them, with each label spelt as the class that it plainly means."""
        population = Population(table, self.folder.schema)
        _ = population.encoded  # An error then names the file and the row.
        records, labels = population.cells_of(table.subjects[0])
        return records, respell(labels, self._classes())

    def _classes(self) -> set[str]:
        schema = self.folder.schema
        known, nobody = set(schema.classes or ()), schema.layout.synthesise(1, np.random.default_rng())
        for model in self.register().models:
            if model.state == ModelState.SERVING and self.parties.answering(model.spec.holder):
                with suppress(ExpungeError):
                    served = self.as_customer.answers(model.spec.holder, model.spec.name, nobody, check=False)
                    known.update(served.classes)
        return known
