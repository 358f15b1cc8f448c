"""Portability (Art. 20) for a subject whom the operator knows by their id."""

from expunge import v1 as pb
from expunge.client.exports import ERASED, Export
from expunge.errors import ExpungeError, Reason
from expunge.features.values import Value
from expunge_operator.client.connection import FolderConnection
from expunge_operator.folder.pseudonyms import Identity

_OWN_KIT = "The subject's own kit has their records, and `expunge kit --records` copies it."
_KEPT_KIT = "The records are as the operator keeps them, in the subject's kit."


def export_subject(client: FolderConnection, subject: str, *, any_kit: bool = False) -> Export:
    """What is held of a person, under all their pseudonyms. Nothing is written in the operator's folder.

    A simulation's kits stand for the subjects' own devices, and are read only with `any_kit`.
    """
    client.follow_schema()
    try:
        identities = client.identities(subject)
    except ExpungeError as error:
        # A folder without kits has forgotten them.
        if error.reason not in (Reason.ALREADY_ERASED, Reason.AUDIT_FAILED):
            raise
        return Export(subject, notes=[ERASED])
    made, *others = (_export(client, identity, any_kit) for identity in identities)
    for other in others:
        made.merge(other)
    made.subject = subject
    return made


def _export(client: FolderConnection, identity: Identity, any_kit: bool) -> Export:
    terms = client.folder.terms
    made, kit = (
        client.export_of(identity.pseudonym, terms),
        client.folder.subjects.usable_kit(identity.subject),
    )
    if ERASED in made.notes or not (kit and kit.records and kit.pseudonym == identity.pseudonym):
        return made
    if not (client.folder.deployed or any_kit):
        made.notes += [_OWN_KIT] * (not made.records)
        return made
    enrolled = client.access(identity.pseudonym) or pb.Access()
    if not kit.opens(pb.Receipt(commitment=enrolled.commitment), terms):
        return made
    # A deployment's kits are at the operator, and not on the subjects' devices.
    made.records = [
        {name: Value(cell) for name, cell in record.items()} | {terms.label_column: Value(label)}
        for record, label in zip(kit.records, kit.labels, strict=False)
    ]
    made.source, made.notes = "kit", [_KEPT_KIT]
    return made
