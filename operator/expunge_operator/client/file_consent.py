"""Taking the consent of everyone in a file. Nobody who was erased is brought back by it."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from expunge.batches import in_batches
from expunge.data.subject_ids import person_of
from expunge.evidence.commitments import commit_records
from expunge_operator.client.batches import Progress
from expunge_operator.client.enrolment import EnrolmentCalls
from expunge_operator.inputs.rereading import public_share
from expunge_operator.plan import EVALUATION

# The most subjects that the controller describes in one call.
_PAGE = 500


class Outcome(StrEnum):
    """What became of one person in the file."""

    ENROLLED = "enrolled"
    EXTENDED = "extended"
    """They were enrolled already, and now have a purpose that was named."""
    UNCHANGED = "unchanged"
    ERASED = "erased"
    """They were erased, or their erasure is under way."""
    WITHDRAWN = "withdrawn"
    """A purpose that was named has ended for them."""
    OTHER_RECORDS = "other_records"
    NO_RECORDS = "no_records"
    """A change of schema left them out."""
    PUBLIC = "public"


class _Enrolment(NamedTuple):
    """The commitment, the purposes that have a basis in force, and the subject's other purposes."""

    commitment: bytes
    purposes: set[str]
    ended: set[str]


def consent_for_everyone(
    client: EnrolmentCalls,
    subjects: Sequence[str],
    purposes: Sequence[str] = (),
    expires_days: int | None = None,
    progress: Progress = lambda done: None,
) -> dict[Outcome, list[str]]:
    """Enrol those of these people who never were, and return everyone by their outcome.

    The records are in `client.population`, or at the sites. Nobody's consent is renewed, but someone who is
    enrolled gains those of the named `purposes` that they never had. So a repeat changes nothing.
    """
    is_public = (lambda subject: False) if client.sites else public_share(client.folder)
    barred = {subject: Outcome.PUBLIC for subject in subjects if is_public(subject)}
    barred |= dict.fromkeys(_erased_at_sites(client, subjects), Outcome.ERASED)
    known = _enrolments(client, subjects)
    new = [subject for subject in subjects if subject not in known and subject not in barred]
    progress(len(subjects) - len(new))
    client.enrol(_as_listed(client, new), purposes, progress, expires_days=expires_days)
    # Only now is it known whom the controller refused, as it may when this folder is an old copy.
    enrolments = known | _enrolments(client, new)
    changed = _with_other_records(client, enrolments)
    outcomes, lacking = {outcome: list[str]() for outcome in Outcome}, list[str]()
    for subject in subjects:
        found = enrolments.get(subject) or _Enrolment(b"", set(), set())
        if subject in barred:
            outcome = barred[subject]
        elif not found.purposes:
            outcome = Outcome.ERASED
        elif not found.commitment:
            outcome = Outcome.NO_RECORDS
        elif subject in changed:
            outcome = Outcome.OTHER_RECORDS
        elif subject not in known:
            outcome = Outcome.ENROLLED
        elif set(purposes) & found.ended:
            outcome = Outcome.WITHDRAWN
        # Someone who is held out must not come to be trained on.
        elif set(purposes) <= found.purposes or found.purposes == {EVALUATION}:
            outcome = Outcome.UNCHANGED
        else:
            outcome = Outcome.EXTENDED
            lacking.append(subject)
        outcomes[outcome].append(subject)
    for purpose in dict.fromkeys(purposes):
        if without := [subject for subject in lacking if purpose not in enrolments[subject].purposes]:
            client.consent(_as_listed(client, without), [purpose], expires_days)
    return outcomes


def _erased_at_sites(client: EnrolmentCalls, subjects: Collection[str]) -> list[str]:
    """A site remembers an erasure for as long as its file has the person, even if the folder does not."""
    lists = client.sites.lists().lists.values() if client.sites else ()
    erased = {person_of(each.id) for listed in lists for each in listed.subjects if each.erased}
    return [subject for subject in subjects if person_of(subject) in erased]


def _as_listed(client: EnrolmentCalls, subjects: Sequence[str]) -> list[str]:
    """The ids as the folder's kits spell them."""
    enrolled = client.folder.subjects.enrolled
    return [known[0].subject if (known := enrolled.identities(each)) else each for each in subjects]


def _enrolments(client: EnrolmentCalls, subjects: Sequence[str]) -> dict[str, _Enrolment]:
    """By id, of those whom both the folder and the controller know."""
    if client.derived:
        files = client.derived.files
        listed = files.pseudonyms
        pseudonyms = {each: listed[name] for each in subjects if (name := files.listed_name(each, listed))}
    else:
        enrolled = client.folder.subjects.enrolled
        pseudonyms = {each: own[-1].pseudonym for each in subjects if (own := enrolled.identities(each))}
    found, now = dict[str, _Enrolment](), client.now()
    for history in (
        each for page in in_batches(pseudonyms.values(), _PAGE) for each in client.histories(page).histories
    ):
        bases = history.access.bases
        lasting = (basis for basis in bases if not basis.HasField("expires") or basis.expires.seconds > now)
        purposes = {basis.purpose for basis in lasting if not basis.HasField("ended")}
        ended = {basis.purpose for basis in bases} - purposes
        found[history.pseudonym] = _Enrolment(history.access.commitment, purposes, ended)
    return {subject: found[pseudonym] for subject, pseudonym in pseudonyms.items() if pseudonym in found}


def _with_other_records(client: EnrolmentCalls, enrolments: dict[str, _Enrolment]) -> set[str]:
    """Those whose rows are not the enrolled ones. Someone whose kit is lost cannot be compared."""
    subjects = [subject for subject, found in enrolments.items() if found.purposes and found.commitment]
    if client.sites:
        lists = client.sites.lists(compare=True).lists.values()
        rows = (each for listed in lists for each in listed.subjects)
        changed = {person_of(each.id) for each in rows if each.changed or not each.pseudonym}
        return {subject for subject in subjects if person_of(subject) in changed}
    changed = set()
    if derived := client.derived:
        listed = derived.files.pseudonyms
        for subject in subjects:
            name = derived.files.listed_name(subject, listed)
            kit = derived.files.kit(subject, name) if name else None
            if kit and kit.salt and commit_records(derived.fill(kit)) != enrolments[subject].commitment:
                changed.add(subject)
        return changed
    for subject, spelt in zip(subjects, _as_listed(client, subjects), strict=True):
        kit = client.folder.subjects.usable_kit(spelt)
        if kit and kit.records and not client.population.matches(kit.model_copy(update={"subject": subject})):
            changed.add(subject)
    return changed
