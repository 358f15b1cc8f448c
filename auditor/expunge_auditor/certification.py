"""Certificates. The auditor signs one only when its own records show that no model holds the subject."""

import secrets
from collections.abc import Sequence
from typing import Any

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates as evidence
from expunge.evidence import dsse
from expunge.evidence.commitments import subject_tag, verify_request
from expunge.evidence.signing import peek
from expunge.models.capabilities import adoptable_of, guarantee_of, privacy_of, shows_adoption
from expunge.protocol.wire import pack_time, unpack_time
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1.auditor_pb2 import Certificate, Claim
from expunge.v1.statements_pb2 import Destruction, Erasure, Finding, Seal, Signed
from expunge.vocabulary import UNAUDITED, Relation, Role, Verdict
from expunge_auditor.log import Log
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.tables import certificates, members, reliances
from expunge_auditor.verdicts import adopted, claimed, on_trust


class Certification:
    def __init__(self, party: Party, registry: Registry, log: Log) -> None:
        self._party, self._registry, self._log = party, registry, log

    def certify(self, claims: Sequence[Claim]) -> list[Certificate]:
        replies = [Certificate() for _ in claims]
        issued: list[tuple[Certificate, int, dsse.Envelope]] = []
        with self._registry.lock:
            known = self._registry.all()
            for record in known.values():
                self._qualify(record, self._registry.lineage(record, known)[0])
            with self._party.store.transaction() as tx:
                for claim, reply in zip(claims, replies, strict=True):
                    try:
                        issued.append((reply, *self._issue(tx, claim, known)))
                    except ExpungeError as error:
                        reply.refusal = error.message
            proofs = self._log.inclusions([position for _, position, _ in issued])
        for (reply, _, envelope), proof in zip(issued, proofs, strict=True):
            reply.json = evidence.CertificateFile(**envelope.model_dump(), log=proof).model_dump_json(
                indent=1
            )
        return replies

    def _qualify(self, record: AuditedModel, root: AuditedModel) -> None:
        """Give a model, for these certificates, all that limits the claims about its trained model."""
        root.standing.attested = on_trust(root.spec, root.standing) or self._shows_adoption(root)
        record.standing.attested = root.standing.attested
        record.standing.guarantee = guarantee_of(root.kind, adopted=adopted(root.spec, root.standing))
        if privacy := privacy_of(root.kind):
            fits = max(peek(Signed.FromString(root.seal), Seal).fits, 1) if root.seal else 1
            record.standing.epsilon, record.standing.delta = (fits * part for part in privacy)

    def _shows_adoption(self, root: AuditedModel) -> bool:
        """Where neither the spec nor the seal says whether arrays were given, the snapshot tells."""
        if root.spec.HasField("adopted") or not adoptable_of(root.kind):
            return False
        try:
            return shows_adoption(root.kind, self._registry.load(root.snapshot).state, root.layout.width + 1)
        except ExpungeError:
            # A snapshot that is damaged, or destroyed with its model, rules nothing out.
            return True

    def _issue(
        self, tx: Transaction, claim: Claim, known: dict[str, AuditedModel]
    ) -> tuple[int, dsse.Envelope]:
        party = self._party
        request = verify_request(claim.request, party.keyring)
        if party.keyring.verify(claim.destruction, Destruction, Role.CONTROLLER).scope != request.request_id:
            raise ExpungeError(Reason.BAD_SIGNATURE, "the controller's statement is about another request")
        # A request id belongs to one subject, so nobody can collect another's certificate with it.
        tag = subject_tag(request.request_id, request.pseudonym)
        last = max(tx.rows(certificates, tag=tag), key=lambda row: row.position, default=None)
        if last and last.revoked is None:
            return last.position, dsse.Envelope.model_validate_json(last.envelope)
        retained = {retention.purpose for retention in claim.retained}
        memberships = {row.model: row for row in tx.rows(members, pseudonym=request.pseudonym)}
        if last:
            earlier = evidence.erasure_in(dsse.Envelope.model_validate_json(last.envelope))
            findings = [self._renewed(finding, known, memberships) for finding in earlier.findings]
        else:
            # Of a model that is still being trained, the auditor knows too little to say anything.
            findings = [
                self._finding(record, known, memberships)
                for record in known.values()
                if record.spec.purpose in (request.purposes or [record.spec.purpose])
                and record.spec.purpose not in retained
                and (record.version or record.seal or not record.trained or record.name in memberships)
            ]
        named = {
            party.directory.controller.name,
            *(name for finding in findings for name in _signers(finding)),
        }
        erasure = Erasure(
            request_id=request.request_id,
            ground=request.ground,
            started_by=Role.CONTROLLER if claim.request.signer else Role.SUBJECT,
            purposes=request.purposes,
            retained=claim.retained,
            received=pack_time(unpack_time(claim.received)),
            certified=pack_time(party.clock.now()),
            findings=findings,
            destruction=claim.destruction,
            parties=[key for name, key in party.keyring.parties.items() if name in named],
            nonce=secrets.token_bytes(16),
        )
        envelope = evidence.sign(erasure, tag, party.signer)
        position = self._log.append(tx, evidence.log_entry("certificate", evidence.digest_of(envelope)))
        issued = {"request_id": request.request_id, "tag": tag, "envelope": envelope.model_dump_json()}
        tx.insert(certificates, {"position": position} | issued)
        held = [finding.model for finding in findings if finding.verdict not in UNAUDITED]
        tx.insert(reliances, *({"model": model, "position": position} for model in held))
        return position, envelope

    def _finding(
        self, record: AuditedModel, known: dict[str, AuditedModel], memberships: dict[str, Any]
    ) -> Finding:
        membership = memberships.get(self._registry.lineage(record, known)[0].name)
        if membership is None and not adopted(record.spec, record.standing):
            return _unaudited(record, Verdict.NOT_IN_MODEL)
        if membership is None:
            destroyed = record.retired and not record.lapse
            return record.finding(Verdict.RETIRED) if destroyed else _unaudited(record, Verdict.NOT_COVERED)
        _refuse_lapsed(record)
        if record.retired:
            return record.finding(Verdict.RETIRED)
        if (
            membership.commitment is not None
            or record.version is None
            or record.version.number < membership.version
        ):
            raise ExpungeError(
                Reason.WRONG_STATE, f"{record.name} at {record.spec.holder} still holds the subject"
            )
        if record.spec.relation == Relation.OTHER:
            # It began as a verified copy of a version without the subject, and is not audited after that.
            # What was taken on trust is in the copy too.
            return _unaudited(
                record, Verdict.NOT_COVERED if record.standing.attested else Verdict.NOT_IN_MODEL
            )
        return record.finding(membership.verdict, membership.relative_error if record.trained else None)

    def _renewed(
        self, earlier: Finding, known: dict[str, AuditedModel], memberships: dict[str, Any]
    ) -> Finding:
        """A revoked certificate is renewed for the models that it covered. Its subject may be back."""
        record = known[earlier.model]
        if earlier.verdict in UNAUDITED:
            return (
                _unaudited(record, Verdict.NOT_COVERED) if adopted(record.spec, record.standing) else earlier
            )
        if record.retired or memberships[self._registry.lineage(record, known)[0].name].commitment is None:
            return self._finding(record, known, memberships)
        _refuse_lapsed(record)
        earlier.verdict = claimed(earlier.verdict, record.spec, record.standing)
        earlier.attested, earlier.guarantee = record.standing.attested, record.standing.guarantee
        earlier.reason = "the subject has since consented again, and joined"
        return earlier


def _unaudited(record: AuditedModel, verdict: Verdict) -> Finding:
    finding = record.finding(verdict)
    for evidence_field in ("chains", "version", "drift"):
        finding.ClearField(evidence_field)
    return finding


def _refuse_lapsed(record: AuditedModel) -> None:
    if record.lapse:
        raise ExpungeError(
            Reason.AUDIT_FAILED, f"{record.name} at {record.spec.holder} failed a re-check: {record.lapse}"
        )


def _signers(finding: Finding) -> list[str]:
    return [finding.processor, *(link.grant.signer for chain in finding.chains for link in chain.links)]
