"""Subjects who submit false, foreign or repeated records."""

from typing import Literal

from expunge.client.subject import submission
from expunge.errors import InputError, Reason
from expunge.v1 import Request
from expunge_operator.client import FolderClient

FalseKit = Literal["altered", "foreign", "repeated", "replayed"]


def submit_falsely(client: FolderClient, subject: str, how: FalseKit) -> Request:
    """A request that is signed by its subject, around records that are not theirs as enrolled.

    altered: the first label is changed. foreign: they are someone else's. repeated: each is there
    twice. replayed: the envelope was made for another request.
    """
    folder, kit = client.folder, client.folder.kit(subject)
    if kit is None or not kit.records:
        raise InputError(f"subject {subject!r} has no records to falsify", Reason.NOT_FOUND)
    if how == "altered":
        labels = client.population.table.labels
        kit.labels[0] = next((label for label in labels if label != kit.labels[0]), "?")
    elif how == "repeated":
        kit.records, kit.labels = kit.records * 2, kit.labels * 2
    elif how == "foreign":
        others = (folder.kit(member) for member in client.population.members if member != subject)
        other = next(found for found in others if found and found.records)
        kit.salt, kit.records, kit.labels = other.salt, other.records, other.labels
    made = submission(folder.directory, kit.signer, kit.pseudonym, client.kits.opening(kit))
    if how == "replayed":
        made.request.CopyFrom(submission(folder.directory, kit.signer, kit.pseudonym, None).request)
    return client.submit(made)
