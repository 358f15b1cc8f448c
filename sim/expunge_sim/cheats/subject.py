"""Subjects who submit false, foreign or repeated records."""

from typing import Literal

from expunge.client.kits import Kit
from expunge.client.site_kits import SiteKit
from expunge.client.subject import submission
from expunge.errors import InputError, Reason
from expunge.evidence.commitments import merge_parts
from expunge.protocol import wire
from expunge.v1 import Opening, Request
from expunge_operator.client import FolderClient
from expunge_sim.site_files import site_kits

FalseKit = Literal["altered", "foreign", "repeated", "replayed"]


def submit_falsely(client: FolderClient, subject: str, how: FalseKit) -> Request:
    """A request that is signed by its subject, around records that are not theirs as enrolled.

    altered: the first label is changed. foreign: they are someone else's. repeated: each is there
    twice. replayed: the envelope was made for another request.
    """
    folder, kit = client.folder, client.folder.kit(subject)
    if kit is None or (opening := _opening(client, kit)) is None:
        raise InputError(f"subject {subject!r} has no records to falsify", Reason.NOT_FOUND)
    labels = opening.records.labels
    others = filter(None, (folder.kit(member) for member in client.people.members if member != subject))
    openings = filter(None, (_opening(client, other) for other in others))
    if how == "altered":
        labels[0] = next((label for o in openings for label in o.records.labels if label != labels[0]), "?")
    elif how == "repeated":
        opening.records.CopyFrom(wire.join_records([opening.records] * 2))
    elif how == "foreign":
        opening = next(openings)
        opening.pseudonym = kit.pseudonym
    made = submission(folder.directory, kit.signer, kit.pseudonym, opening)
    if how == "replayed":
        made.request.CopyFrom(submission(folder.directory, kit.signer, kit.pseudonym, None).request)
    return client.submit(made)


def _opening(client: FolderClient, kit: Kit) -> Opening | None:
    """From the kit's own records, or from what its owner's sites gave them."""
    parts = [SiteKit.read(path).opening for path in site_kits(client.folder.path, kit.pseudonym)]
    return merge_parts(parts) if parts else client.kits.opening(kit)
