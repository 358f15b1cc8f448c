"""Whether a certificate that passed its own checks still stands, going by a copy of the log. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from expunge.errors import ExpungeError
from expunge.evidence import merkle
from expunge.evidence.certificates import Checked, log_entry
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.log_file import LogFile

# By how many seconds the auditor's clock may be ahead of the reader's.
CLOCK_SKEW = 300


class Validity(StrEnum):
    """What a check of a certificate found."""

    VALID = "valid"
    UNCONFIRMED = "unconfirmed"
    """The auditor signed it, but nothing shows that it has not been revoked."""
    REVOKED = "revoked"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Standing:
    """A certificate's validity, with the reason for any but `valid`."""

    outcome: Validity
    reason: str = ""
    as_of: int | None = None
    """The date of a signed log that holds the certificate and does not revoke it."""


def moment_of(seconds: int) -> str:
    """A time to the second, in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


class CheckedLog:
    """A copy of the log, checked once for any number of certificates. Messages call it by `name`."""

    def __init__(self, file: LogFile | None, auditor_keys: Sequence[bytes], name: str) -> None:
        self._name, self._entries = name, set(file.entries if file else ())
        self._checkpoint: Checkpoint | None = None
        self._tree, self._problem = merkle.Tree(), f"there is no copy of the log at {name}"
        if file:
            try:
                self._checkpoint = file.verify(auditor_keys)
                self._tree = merkle.Tree(merkle.leaf_hash(entry.encode()) for entry in file.entries)
            except ExpungeError as error:
                self._problem = f"{name} cannot be relied on: {error}"

    def standing(self, certificate: Checked, *, now: float, max_age: float) -> Standing:
        """`valid` takes a signed log, at most `max_age` seconds old, that extends the certificate's own.

        A revocation counts in any copy, however old, and even in one that is not signed.
        """
        name, latest, own = self._name, self._checkpoint, certificate.checkpoint
        if log_entry("revocation", certificate.digest) in self._entries:
            source = "" if latest else f", according to {name}, whose signature could not be checked"
            return Standing(Validity.REVOKED, f"the auditor has revoked it{source}")
        if latest is None:
            return Standing(Validity.UNCONFIRMED, self._problem)
        if latest.size < own.size:
            return Standing(Validity.UNCONFIRMED, f"{name} is older than the certificate")
        try:
            proof = self._tree.consistency(own.size)
            merkle.verify_consistency(own.size, latest.size, proof, own.root, latest.root)
        except ExpungeError:
            reason = f"{name} contradicts the log that the certificate was in, and a trusted key signed both"
            return Standing(Validity.REJECTED, reason)
        if latest.time is None:
            return Standing(Validity.UNCONFIRMED, f"the checkpoint in {name} has no date")
        if latest.time > now + CLOCK_SKEW:
            return Standing(Validity.UNCONFIRMED, f"{name} is dated {moment_of(latest.time)}, in the future")
        if latest.time < now - max_age:
            reason = f"{name} is too old: it shows no revocation as of {moment_of(latest.time)}"
            return Standing(Validity.UNCONFIRMED, reason, latest.time)
        return Standing(Validity.VALID, as_of=latest.time)
