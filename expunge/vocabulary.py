"""The protocol's closed sets of words. They travel as strings."""

import re
from enum import StrEnum
from typing import TypeVar

from expunge import limits
from expunge.errors import InputError

Word = TypeVar("Word", bound=StrEnum)


class Role(StrEnum):
    CONTROLLER = "controller"
    PROCESSOR = "processor"
    AUDITOR = "auditor"
    OPERATOR = "operator"
    SUBJECT = "subject"
    CUSTOMER = "customer"


class Audit(StrEnum):
    """Q1 shows the auditor a model's parameters. Q2 shows it only the model's predictions."""

    Q1 = "q1"
    Q2 = "q2"


class Relation(StrEnum):
    """Whether a model was trained on records, or how it was derived from another."""

    TRAINED = "trained"
    REPLICA = "replica"
    DISTILLED = "distilled"
    OTHER = "other"


class Action(StrEnum):
    """What an order tells a processor to do with a model."""

    TRAIN = "train"
    SERVE = "serve"
    ERASE = "erase"
    JOIN = "join"
    RECTIFY = "rectify"
    FOLLOW = "follow"
    REPLACE = "replace"
    RETIRE = "retire"
    RESTORE = "restore"


class ModelState(StrEnum):
    PENDING = "pending"
    SEALING = "sealing"
    SERVING = "serving"
    RETIRING = "retiring"
    RETIRED = "retired"


class Verdict(StrEnum):
    """What the auditor says of one subject and one model."""

    VERIFIED = "verified"
    RETRAINED = "retrained"
    ATTESTED = "attested"
    STEP_APPLIED = "step-applied"
    RETIRED = "retired"
    NOT_IN_MODEL = "not-in-model"
    NOT_COVERED = "not-covered"
    INCONCLUSIVE = "inconclusive"
    FAILED = "failed"


# The verdicts on a model that took a subject out and still serves.
AUDITED = (Verdict.VERIFIED, Verdict.RETRAINED, Verdict.ATTESTED, Verdict.STEP_APPLIED, Verdict.INCONCLUSIVE)
# The verdicts on a model that had nothing of the subject to take out. They rest on no audit.
UNAUDITED = (Verdict.NOT_IN_MODEL, Verdict.NOT_COVERED)


class RequestState(StrEnum):
    WAITING = "waiting"
    ERASED = "erased"
    RECTIFIED = "rectified"
    REFUSED = "refused"
    FAILED = "failed"


class Lack(StrEnum):
    """Why a custodian has no records for a part, in its store or its file."""

    NO_PART = "no-part"
    NO_FILE = "no-file"
    UNREADABLE = "unreadable"
    CHANGED = "changed"


class Standing(StrEnum):
    """What the controller knows of the part that a site has of a subject's records."""

    OPEN = "open"
    DELETED = "deleted"
    ENDING = "ending"
    ERASED = "erased"
    SUPERSEDED = "superseded"


class Right(StrEnum):
    ACCESS = "access"
    RESTRICT = "restrict"
    UNRESTRICT = "unrestrict"
    PORTABILITY = "portability"


class Basis(StrEnum):
    """GDPR Art. 6(1)(a) to (f)."""

    CONSENT = "consent"
    CONTRACT = "contract"
    LEGAL_OBLIGATION = "legal-obligation"
    VITAL_INTERESTS = "vital-interests"
    PUBLIC_TASK = "public-task"
    LEGITIMATE_INTERESTS = "legitimate-interests"


class Ground(StrEnum):
    """GDPR Art. 17(1)(a) to (f)."""

    NO_LONGER_NECESSARY = "no-longer-necessary"
    CONSENT_WITHDRAWN = "consent-withdrawn"
    OBJECTION = "objection"
    UNLAWFUL = "unlawful"
    LEGAL_OBLIGATION = "legal-obligation"
    CHILD = "child"


class Exemption(StrEnum):
    """GDPR Art. 17(3)(a) to (e)."""

    EXPRESSION = "expression"
    LEGAL_OBLIGATION = "legal-obligation"
    PUBLIC_HEALTH = "public-health"
    ARCHIVING = "archiving"
    LEGAL_CLAIMS = "legal-claims"


def article(word: Ground | Exemption) -> str:
    paragraph = 1 if isinstance(word, Ground) else 3
    return f"Art. 17({paragraph})({'abcdef'[list(type(word)).index(word)]})"


def parse(words: type[Word], text: str) -> Word:
    """The member of `words` that is spelt so. Raises `InputError`, which lists the choices."""
    if text not in list(words):
        raise InputError(f"{text[:64]!r} is no {words.__name__.lower()}; choose from {', '.join(words)}")
    return words(text)


def check_name(name: str) -> str:
    """A name for a party, model, purpose, grant or hold."""
    if not 0 < len(name) <= limits.NAME_CHARACTERS or not name.isprintable() or name != name.strip(" ."):
        raise InputError(
            f"a name is 1 to {limits.NAME_CHARACTERS} printable characters, "
            f"with no space or full stop at either end: {name[:80]!r} is not"
        )
    return name


def check_id(text: str, what: str) -> str:
    """A request id or pseudonym. Its form keeps people's own words out of every database."""
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise InputError(f"a {what} is 32 lower-case hexadecimal digits")
    return text


# Why the controller, or a custodian, refuses an enrolment.
HELD_AND_LEFT_OUT = (
    "the subject is under a hold, and new records would destroy those that it keeps under an earlier schema. "
    "Take their consent when the hold has ended"
)
