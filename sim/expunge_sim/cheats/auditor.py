"""A dishonest auditor."""

import secrets

from expunge.evidence import certificates, merkle
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.v1 import Certificates, CertifyRequest
from expunge_auditor.config import AuditorConfig
from expunge_auditor.service import Auditor
from expunge_auditor.tables import EntryRow


class RewritesLog(Auditor):
    """Replaces the first entry of its log, once there is one to replace."""

    def __init__(self, party: Party[AuditorConfig], honest_first: int) -> None:
        super().__init__(party)
        self._honest_first = max(honest_first, 1)

    def Certify(self, request: CertifyRequest, caller: Caller) -> Certificates:
        with self.party.store.transaction() as tx:
            if self.log.page(self._honest_first - 1):
                entry = certificates.log_entry("certificate", secrets.token_hex(32))
                tx.get_one(EntryRow, 0).entry = entry
                self.log._tree = merkle.Tree()
        return super().Certify(request, caller)
