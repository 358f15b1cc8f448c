"""Asking the controller and the auditor for people's histories. It changes nothing, there or on disk."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.log_file import LOG, LogFile
from expunge.runtime.config import Directory
from expunge.runtime.keys.issuing import trust_file
from expunge_operator.client import FolderClient
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.pseudonyms import Identity
from expunge_operator.report.building import HistoryBuilder
from expunge_operator.report.certificates import CertificateChecks
from expunge_operator.report.history import Evidence, History, Request

IdsOf = Callable[[Collection[str]], Mapping[str, str]]


@dataclass(frozen=True)
class Overview:
    """The history of everyone who has a request, a hold or a restriction, and all that they share."""

    people: list[History]
    register: pb.Register
    directory: Directory
    evidence: Evidence
    successors: Mapping[str, str]
    """By the name of each successor that has not taken its place, the model that it is to replace."""

    def requests(self) -> list[tuple[History, Request]]:
        """Everyone's requests, oldest first."""
        pairs = ((person, request) for person in self.people for request in person.requests)
        return sorted(pairs, key=lambda pair: pair[1].position)


def read_history(client: OperatorClient, pseudonyms: Sequence[str]) -> History:
    """The history of the person who has these pseudonyms, with every certificate of theirs checked.

    Raises `InputError` if the controller knows none of them.
    """
    if not (pseudonyms and (found := client.histories(pseudonyms)).histories):
        raise InputError("the controller has no record of this person", Reason.NOT_FOUND)
    return HistoryBuilder(client.register(), found.successors, *_read_evidence(client)).build(found.histories)


def read_overview(
    client: OperatorClient,
    ids_of: IdsOf = lambda _: {},
    *,
    copies: Mapping[str, Sequence[Identity]] | None = None,
    kept: LogFile | None = None,
) -> Overview:
    """`ids_of` gives the ids that it can for some pseudonyms, and anyone else goes by their pseudonym.

    `copies` is as in `PseudonymList`. `kept` is a copy of the log, for when the auditor does not answer.
    """
    found, copies = client.histories(), copies or {}
    listed = {each.pseudonym: each for each in found.histories}
    groups = dict.fromkeys(tuple(each.pseudonym for each in copies.get(p, ())) or (p,) for p in listed)
    for group in (group for group in groups if len(group) > 1):
        listed |= {each.pseudonym: each for each in client.histories(group).histories}
    register, (checks, evidence) = client.register(), _read_evidence(client, kept)
    builder, ids = HistoryBuilder(register, found.successors, checks, evidence), ids_of(listed.keys())
    people = [builder.build([listed[p] for p in group if p in listed], ids.get(group[0])) for group in groups]
    return Overview(people, register, client.peers.directory, evidence, dict(found.successors))


def read_folder_overview(client: FolderClient, *, look_up_ids: bool = True) -> Overview:
    """With the folder's ids and copy of the log. One without kits has no ids unless they are looked up."""
    folder = client.folder
    ids_of: IdsOf = client.ids_of if look_up_ids or not folder.hashed else lambda _: {}
    return read_overview(client, ids_of, copies=folder.subjects.enrolled.copies, kept=kept_log(folder))


def kept_log(folder: OperatorFolder) -> LogFile | None:
    """The folder's copy of the auditor's log, unchecked."""
    with suppress(OSError):
        return LogFile.parse((folder.path / LOG).read_bytes())
    return None


def _read_evidence(client: OperatorClient, kept: LogFile | None = None) -> tuple[CertificateChecks, Evidence]:
    """It is read after the histories, so that the log has every certificate in them."""
    directory, latest = client.peers.directory, None
    with suppress(ExpungeError):
        latest = client.signed_log()
    log = latest or kept
    evidence = Evidence(trust_file(directory).decode(), log.text() if log and log.note else "")
    return CertificateChecks(directory.auditor.signing_keys, latest, kept), evidence
