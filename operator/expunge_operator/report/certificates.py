"""Checking the certificates that the controller shows, against the auditor's key and log. No I/O."""

import time
from collections.abc import Sequence

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.certificates import Checked, log_entry
from expunge.evidence.commitments import subject_tag
from expunge.evidence.log_file import LogFile
from expunge.evidence.standing import CheckedLog, Validity
from expunge.runtime.clock import DAY
from expunge_operator.report.history import Certificate
from expunge_operator.results.explanation import not_shown, schemas_named, shown

_LOG = "the auditor's log"


def own_certificate(request: pb.Request, keys: Sequence[bytes]) -> Checked:
    """The certificate in a request's report. Raises unless the auditor signed it for just this request."""
    verified = certificates.verify_any(request.certificate, keys)
    erasure, tag = verified.predicate, subject_tag(request.request_id, request.pseudonym)
    if verified.subject_tag != tag or isinstance(erasure, pb.Erasure) == request.correction:
        raise ExpungeError(Reason.BAD_PROOF, "it is about another request")
    if not isinstance(erasure, pb.Erasure):
        return verified
    covered = set(erasure.purposes or request.purposes) - {kept.purpose for kept in erasure.retained}
    if not covered.issuperset(request.purposes):
        raise ExpungeError(Reason.BAD_PROOF, "it covers fewer purposes than the controller says")
    return verified


class CertificateChecks:
    """`latest` is the signed log, if the auditor gave it just now. `kept` is an earlier copy."""

    def __init__(self, keys: Sequence[bytes], latest: LogFile | None, kept: LogFile | None = None) -> None:
        self._keys, self._log = keys, CheckedLog(latest or kept, keys, _LOG)
        self._latest = set(latest.entries) if latest else None
        self._entries = {entry for log in (latest, kept) if log for entry in log.entries}

    def check(self, listed: pb.ListedRequest) -> tuple[Certificate, Checked | None]:
        """How a certified request's certificate stands and, if it came whole and passes, what it says."""
        if not (text := listed.request.certificate):
            return self._by_entry(listed.certificate_digest), None
        try:
            verified = own_certificate(listed.request, self._keys)
        except ExpungeError as error:
            return Certificate(Validity.REJECTED, error.message), None
        standing = self._log.standing(verified, now=time.time(), max_age=DAY)
        if not (entered := self._by_entry(verified.digest)).stands:
            return entered, None
        if standing.outcome is Validity.REJECTED:
            return Certificate(standing.outcome, standing.reason), None
        certificate = Certificate(
            validity=standing.outcome if entered.validity is Validity.VALID else entered.validity,
            problem=entered.problem or standing.reason,
            text=text + "\n",
            entry=verified.index + 1,
            schemas=schemas_named(verified.predicate),
            shown=shown(verified, standing, owner_checked=False),
            not_shown=not_shown(verified, standing, owner_checked=False),
        )
        return certificate, verified

    def _by_entry(self, digest: str) -> Certificate:
        if log_entry("revocation", digest) in self._entries:
            return Certificate(Validity.REVOKED, "the auditor has revoked it")
        if self._latest is None:
            return Certificate(Validity.UNCONFIRMED, "the auditor could not be asked whether it is revoked")
        if log_entry("certificate", digest) not in self._latest:
            return Certificate(Validity.REJECTED, f"it is not in {_LOG}")
        return Certificate(Validity.VALID)
