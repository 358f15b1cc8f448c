"""What the controller's and the auditor's records say of one erasure. Nothing here changes them."""

from collections.abc import Iterable, Sequence

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.vocabulary import Basis, Ground, RequestState
from expunge_gateway.tables import SubjectRequestRow
from expunge_operator.client.rights import request_id_for
from expunge_operator.report.certificates import own_certificate


def ground_for(accesses: Iterable[pb.Access], purposes: Sequence[str]) -> Ground:
    """The ground of someone who only says "erase me": an objection, wherever that ends more than consent."""
    bases = {
        b.basis
        for each in accesses
        for b in each.bases
        if not b.HasField("ended") and b.purpose in (purposes or [b.purpose])
    }
    objects = bases & {Basis.LEGITIMATE_INTERESTS, Basis.PUBLIC_TASK}
    return Ground.OBJECTION if objects else Ground.CONSENT_WITHDRAWN


def own_requests(client: OperatorClient, row: SubjectRequestRow) -> list[pb.Request]:
    """Those that the gateway has made for this one, at most one for each of the person's pseudonyms."""
    found = []
    for pseudonym in row.pseudonyms:
        try:
            found.append(client.request(request_id_for(row.id, pseudonym)))
        except ExpungeError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
    return found


def refused_for_good(request: pb.Request) -> bool:
    """A refused request that has purposes to erase is only put off."""
    return request.state == RequestState.REFUSED and not request.purposes


def answering(client: OperatorClient, row: SubjectRequestRow, own: Sequence[pb.Request]) -> list[str]:
    """The ids of the requests whose certificates answer this one, once its own are decided.

    Those are its own, and then the earlier ones that had already erased some of what it asks for.
    """
    ids, made = list[str](), {request.pseudonym: request for request in own}
    for pseudonym in row.pseudonyms:
        listed = list((client.access(pseudonym) or pb.Access()).request_ids)
        covered = set[str]()
        if pseudonym in made:
            listed = listed[: listed.index(made[pseudonym].request_id) + 1]
            covered = {kept.purpose for kept in made[pseudonym].retained}
        for request in map(client.request, reversed(listed)):
            if erased := set(request.purposes).intersection(row.purposes or request.purposes) - covered:
                covered |= erased
                ids.append(request.request_id)
    return ids


def certified(client: OperatorClient, row: SubjectRequestRow, reports: Sequence[pb.Request]) -> list[str]:
    """The digests of erased requests' certificates. One that is false, or is about another, raises."""
    if any(each.pseudonym not in row.pseudonyms or each.correction for each in reports):
        raise ExpungeError(Reason.BAD_PROOF, "the controller's report is about another request")
    try:
        return [own_certificate(each, client.peers.directory.auditor.signing_keys).digest for each in reports]
    except ExpungeError as error:
        raise ExpungeError(
            error.reason, f"the controller's certificate does not stand: {error.message}"
        ) from None


class Revocations:
    """The certificates that the auditor's log revokes. The controller may hear of one a little later."""

    def __init__(self) -> None:
        self._entries: set[str] = set()
        self._read = 0

    def follow(self, client: OperatorClient) -> None:
        """Read the log's new entries."""
        auditor = client.peers.auditor
        while page := auditor.call(lambda s: s.ListEntries, pb.ListEntriesRequest(start=self._read)).entries:
            self._entries |= {
                each for each in page if each.startswith(certificates.log_entry("revocation", ""))
            }
            self._read += len(page)

    def __len__(self) -> int:
        return len(self._entries)

    def any_of(self, digests: Iterable[str]) -> bool:
        """Whether any of these certificates is revoked."""
        return any(certificates.log_entry("revocation", digest) in self._entries for digest in digests)
