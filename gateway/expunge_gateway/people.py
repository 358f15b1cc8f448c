"""Finding the person whom a customer id or an email address means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import ExpungeError, Reason
from expunge.features.names import find_column, words_of
from expunge_gateway.connections import Connections
from expunge_gateway.identities import EMAIL, Identity
from expunge_gateway.refusals import unavailable
from expunge_operator.inputs.population import read_data
from expunge_operator.inputs.rereading import read_again

_EMAIL_COLUMN = re.compile(r"(customer |user |contact )?e ?mail( address)?")


class Person(NamedTuple):
    """A subject's id as the folder spells it, and all their pseudonyms."""

    subject: str
    pseudonyms: tuple[str, ...]


class Nobody(StrEnum):
    """Why some identities do not lead to one person."""

    UNKNOWN_SUBJECT = auto()
    ALREADY_ERASED = auto()
    """A folder without kits has forgotten them."""
    SEVERAL_SUBJECTS = auto()


_NOBODY = {Reason.NOT_FOUND: Nobody.UNKNOWN_SUBJECT, Reason.ALREADY_ERASED: Nobody.ALREADY_ERASED}


class People:
    """It reads the data file at most once, and keeps its addresses, so make one for each piece of work."""

    def __init__(self, connections: Connections, email_column: str | None) -> None:
        self._connections, self._email_column = connections, email_column

    def find(self, identities: Iterable[Identity]) -> Person | Nobody:
        """An address may be a subject's id itself, or else be in the data file's column of addresses."""
        found = list[Person | Nobody]()
        for identity in identities:
            found.append(self._with_id(identity.identity_value))
            if identity.identity_type == EMAIL and found[-1] is Nobody.UNKNOWN_SUBJECT:
                found += map(self._with_id, self._ids_by_email.get(person_of(identity.identity_value), ()))
        people = {each.pseudonyms: each for each in found if isinstance(each, Person)}
        if len(people) > 1:
            return Nobody.SEVERAL_SUBJECTS
        nobody = Nobody.ALREADY_ERASED if Nobody.ALREADY_ERASED in found else Nobody.UNKNOWN_SUBJECT
        return next(iter(people.values()), nobody)

    def _with_id(self, subject: str) -> Person | Nobody:
        if not person_of(subject):
            return Nobody.UNKNOWN_SUBJECT
        with self._connections.by_id() as client:
            # A folder with kits takes only the spelling that was enrolled.
            spellings = [each.subject for each in client.folder.subjects.enrolled.identities(subject)]
            subject = spellings[0] if spellings else subject
            try:
                return Person(subject, tuple(each.pseudonym for each in client.identities(subject)))
            except ExpungeError as error:
                if error.reason not in _NOBODY:
                    raise
                return _NOBODY[error.reason]

    @cached_property
    def _ids_by_email(self) -> Mapping[str, set[str]]:
        plan = self._connections.folder.scenario.data
        unused = (*plan.skip, *(plan.left_out or ()))
        name = self._email_column or next((n for n in unused if _EMAIL_COLUMN.fullmatch(words_of(n))), None)
        if name is None or (not plan.path and not self._email_column):
            return {}
        try:
            table = read_data(plan) if plan.subject else _numbered(self._connections)
            column, ids = find_column(name, table.columns), defaultdict(set)
        except ExpungeError as error:
            cause = f"the operator's data file cannot be read, has changed, or has no column {name!r}"
            raise unavailable(f"email addresses cannot be looked up: {cause} ({error.reason.name})") from None
        for record, subject in zip(table.records, table.subjects, strict=True):
            if address := person_of(record[column]):
                ids[address].add(subject)
        return ids


def _numbered(connections: Connections) -> Table:
    """The data of subjects who are row numbers. It is refused if the rows have moved."""
    with connections.by_id() as client:
        return read_again(client.folder).table
