"""One person's history, as the pages tell it. Days are ISO dates in UTC, and `None` means there is none."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

from expunge.evidence.standing import Validity
from expunge.vocabulary import Basis, Ground

# In place of a verdict: the model has yet to be changed; the certificate with the verdict does not stand.
PENDING, UNPROVEN = "pending", "unproven"
_OBJECTED_TO = {Basis.PUBLIC_TASK, Basis.LEGITIMATE_INTERESTS}


class Outcome(StrEnum):
    """How a request stands."""

    FAILED = "failed"
    WAITING = "waiting"
    PUT_OFF = "put-off"
    """Refused for as long as a hold or a restriction lasts."""
    REFUSED = "refused"
    ERASED = "erased"
    CORRECTED = "corrected"


OPEN = (Outcome.FAILED, Outcome.WAITING, Outcome.PUT_OFF)


class Status(StrEnum):
    """How a person stands now. The first that applies is theirs."""

    FAILED = "failed"
    WAITING = "waiting"
    PUT_OFF = "put-off"
    FORGOTTEN = "forgotten"
    """Erased from every purpose that they ever enrolled for, under certificates that stand."""
    RETURNED = "returned"
    """Erased from a purpose, and enrolled for it again since."""
    PARTLY = "partly"
    ENROLLED = "enrolled"


class Use(StrEnum):
    """Whether a person's records may be used for a purpose."""

    IN_USE = "in-use"
    ENDING = "ending"
    """No basis is left or an erasure is asked for, and no certificate covers it yet."""
    ERASED = "erased"


@dataclass(frozen=True)
class Finding:
    """What became of the person in one model."""

    model: str
    processor: str
    verdict: str
    """A `Verdict`, `PENDING` or `UNPROVEN`."""
    guarantee: str = ""
    relative_error: float | None = None
    reason: str = ""
    """Why it failed, or why the model was destroyed."""
    answerable: str = ""
    """For a failure, the controller's own processor, who answers for those below it (Art. 28(4))."""


@dataclass(frozen=True)
class Certificate:
    """A request's certificate. Without `text`, only its entry in the log was checked."""

    validity: Validity
    problem: str = ""
    """Why it is not valid."""
    text: str = ""
    entry: int | None = None
    """Its place in the auditor's log, counting from 1."""
    schemas: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    not_shown: list[str] = field(default_factory=list)
    """These two are what `expunge verify` says of it."""

    @property
    def stands(self) -> bool:
        """Whether nothing is known against it."""
        return self.validity in (Validity.VALID, Validity.UNCONFIRMED)


@dataclass(frozen=True)
class Request:
    """A request for erasure, or for a correction."""

    id: str
    position: int
    """Its place among everyone's requests."""
    correction: bool
    outcome: Outcome
    reason: str
    ground: str
    started_by: str
    purposes: list[str]
    """Those that it erases."""
    retained: dict[str, list[str]]
    """The purposes that go on, each with the bases that remain."""
    received: str
    due: str
    completed: str | None
    """When it was certified, or refused for good."""
    overdue: bool
    late: bool
    """Whether it was completed after it was due."""
    extended: str
    """The cause for which its deadline was extended."""
    recent: bool
    """Whether it came so lately that it may be done at any moment."""
    findings: list[Finding]
    certificate: Certificate | None


@dataclass(frozen=True)
class Purpose:
    """A purpose that the person has enrolled for."""

    name: str
    use: Use
    bases: list[str]
    """The legal bases that are in force."""
    given: str
    expires: str | None
    ended: str | None
    again: bool
    """Whether they have enrolled for it again since an erasure."""


@dataclass(frozen=True)
class Membership:
    """A model that holds the person, or once did."""

    model: str
    processor: str
    purpose: str
    present: bool
    doubted: bool
    """Whether a failed check puts in doubt that they were taken out."""
    destroyed: str | None
    """Why the model was destroyed, if it was."""


@dataclass(frozen=True)
class Hold:
    """A hold under Art. 17(3). Its reason is destroyed when it ends."""

    id: str
    exemption: str
    article: str
    purposes: list[str]
    reason: str
    until: str | None
    ended: bool


@dataclass(frozen=True)
class Evidence:
    """What `expunge verify` needs beside a certificate. Neither names anybody."""

    key: str
    """The text of auditor.pub."""
    log: str
    """The text of log.txt, or nothing if no signed log could be had."""


@dataclass(frozen=True)
class History:
    """All that the controller and the auditor have recorded of one person."""

    pseudonyms: list[str]
    """More than one only if the operator's folder enrolled them twice."""
    subject: str | None
    status: Status
    purposes: list[Purpose]
    models: list[Membership]
    requests: list[Request]
    """Oldest first."""
    holds: list[Hold]
    restricted: bool
    expiry: str | None
    """When the next of their purposes expires or, failing that, when the last did."""
    records_at: list[str]
    """The parties that hold their raw records."""
    escrow: bool
    custodians: list[str]
    """The sites that enrolled them from a file of their own, which no erasure changes."""
    controller: str
    today: str
    evidence: Evidence

    @property
    def withdrawable(self) -> list[str]:
        """The purposes that are in use, and that no request is ending already."""
        return [purpose.name for purpose in self.purposes if purpose.use is Use.IN_USE]

    def ground_for(self, purposes: Collection[str]) -> Ground:
        """The ground on which the person's own request ends the most bases of these purposes."""
        chosen = [set(purpose.bases) for purpose in self.purposes if purpose.name in purposes]
        consented = all(Basis.CONSENT in bases and not bases & _OBJECTED_TO for bases in chosen)
        return Ground.CONSENT_WITHDRAWN if consented else Ground.OBJECTION

    def certificate(self, request_id: str) -> str | None:
        """The text of a certificate of this person's, if it stands."""
        found = next((request.certificate for request in self.requests if request.id == request_id), None)
        return found.text if found and found.stands and found.text else None
