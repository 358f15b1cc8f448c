"""Turning a deployment's folder that has kits into one that keeps no record and no id.

The new files are written beside the old, and the key tree last. Until it is there the folder is as it was.
Once it is, whichever command comes next deletes the old files.
"""

from collections import defaultdict
from contextlib import suppress

from expunge import v1 as pb
from expunge.client.kits import Kit, last_receipt
from expunge.data.subject_ids import person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.protocol import wire
from expunge.vocabulary import Basis, RequestState
from expunge_operator.client import FolderClient
from expunge_operator.client.derived_kits import is_erased
from expunge_operator.client.escrow_enrolment import require_escrow
from expunge_operator.folder import hashed_subjects, parts, schemas
from expunge_operator.folder.hashed_subjects import EARLIER_KEYS, PARTS, ROW_CHECKS, HashedSubjects
from expunge_operator.folder.key_tree import KeyTree
from expunge_operator.folder.pseudonyms import Identity
from expunge_operator.inputs.population import read_data
from expunge_operator.inputs.rereading import noted_draw, public_share
from expunge_operator.output import listed


def outside_escrow(client: FolderClient) -> list[str]:
    """The subjects of whose records a kit in this folder is the only lasting copy."""
    files, uncovered = client.folder.subjects, []
    for subject, pseudonym in files.enrolled.everyone():
        access = client.access(pseudonym)
        if access and not access.escrow_held and not is_erased(client, access):
            uncovered += [subject] * bool((kit := files.usable_kit(subject)) and kit.records)
    return uncovered


def fill_escrow(client: FolderClient) -> None:
    """Put kits' records in escrow, by renewing one consent of each subject on the terms that it has.

    Anyone is left out for whom a renewal would bring back a basis, put off an expiry or accept a new notice.
    """
    require_escrow(client)
    notices = {purpose.name: purpose.notice_version for purpose in client.register().purposes}
    alike = defaultdict[tuple[str, int], list[str]](list)
    for subject in outside_escrow(client):
        access = client.access(client.pseudonym(subject)) or pb.Access()
        if any(client.request(each).state == RequestState.WAITING for each in access.request_ids):
            continue
        for purpose, notice in notices.items():
            bases = [each for each in access.bases if each.purpose == purpose]
            if bases and all(_renews_unchanged(each, notice) for each in bases):
                alike[purpose, max(each.expires.seconds for each in bases)].append(subject)
                break
    for (purpose, end), subjects in alike.items():
        expires = wire.pack_time(end or None)
        client.renew(subjects, pb.Consent(purpose=purpose, notice_version=notices[purpose], expires=expires))


def _renews_unchanged(basis: pb.Basis, notice: str) -> bool:
    """Only consent itself can be given its old expiry. Any other basis would start its period again."""
    keeps_its_end = basis.basis == Basis.CONSENT or not basis.HasField("expires")
    return keeps_its_end and basis.notice_version == notice and not basis.HasField("ended")


def drop_kits(client: FolderClient) -> None:
    """Raises `ExpungeError`, and changes nothing, if the folder holds anything that would then be lost."""
    folder, files, tree = client.folder, client.folder.subjects, KeyTree.create()

    def name(subject: str) -> str:
        return tree.name(person_of(subject), 0)

    with files.locked():
        require_escrow(client)
        client.follow_schema()
        if schemas.read(folder).proposal:
            raise ExpungeError(
                Reason.WRONG_STATE, "a change of schema is under way; run it again to finish it"
            )
        _find_unlisted(client)
        if uncovered := outside_escrow(client):
            message = f"escrow lacks the records of {listed(uncovered)}; try --fill-escrow, or `consent`"
            raise ExpungeError(Reason.WRONG_STATE, message)
        enrolled, keys, checks, erased = [], {}, {}, set()
        for subject in {person_of(each): each for each in files.enrolled.pseudonyms}.values():
            if (identity := _remaining(client, subject)) is None:
                tree.remove(name(subject))
                erased.add(name(subject))
                continue
            enrolled.append(Identity(name(subject), identity.pseudonym))
            if (kit := _kit(client, identity)) and (
                secret := hashed_subjects.secret_of(tree, subject, name(subject))
            ):
                keys[name(subject)] = hashed_subjects.encrypt_keys(secret, kit)
                if folder.scenario.data.subject is None and kit.opens(last_receipt(kit), folder.terms):
                    checks[name(subject)] = hashed_subjects.row_check(kit)
        with suppress(OSError):
            public_share(folder)  # Notes who is public, while the ids are here to check that against.
        draw = noted_draw(folder)
        drawn = vars(draw) if draw else {"held_out": folder.read_note("held-out", [])}
        noted = parts.named_in(folder.scenario, name) | parts.by_name(drawn, name)
        notes = {PARTS: hashed_subjects.without(noted, erased), EARLIER_KEYS: keys, ROW_CHECKS: checks}
        HashedSubjects(folder.harness, folder.damage, files.locked).create(tree, enrolled, notes)


def _find_unlisted(client: FolderClient) -> None:
    """Only the old seed leads to those who enrolled after this copy of the folder was made."""
    with suppress(InputError, OSError):
        for subject in set(read_data(client.folder.scenario.data).subjects):
            files = client.folder.subjects
            if files.is_new(subject) and client.access(pseudonym := files.new_kit(subject).pseudonym):
                files.add([Identity(subject, pseudonym)])


def _remaining(client: FolderClient, subject: str) -> Identity | None:
    """The one identity of a person that is not erased, if there is one."""

    def remains(access: pb.Access | None) -> bool:
        return access is None or not is_erased(client, access)

    identities = client.folder.subjects.enrolled.identities(subject)
    left = [each for each in identities if remains(client.access(each.pseudonym))]
    if left and len(identities) > 1:
        message = (
            f"subject {subject!r} is enrolled more than once; erase them first, and take their consent after"
        )
        raise ExpungeError(Reason.WRONG_STATE, message)
    return left[0] if left else None


def _kit(client: FolderClient, identity: Identity) -> Kit | None:
    """Trimmed, so that the schema's columns of the data file are all that it takes to fill it again."""
    kit = client.folder.subjects.usable_kit(identity.subject)
    if kit is None or kit.pseudonym != identity.pseudonym:
        return None
    kit.trim(client.folder.terms)
    return kit
