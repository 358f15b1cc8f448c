"""Certificates. The auditor signs one only when its own audits show that no model holds the subject.

For a correction, they must show that none holds the records which it replaces.
"""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates, dsse
from expunge.evidence.commitments import subject_tag
from expunge.evidence.corrections import UNCORRECTED, commitments_since, verify_correction, verify_either
from expunge.evidence.signing import peek
from expunge.models.capabilities import adoptable_of, guarantee_of, privacy_of, shows_adoption
from expunge.models.releases import noise_of
from expunge.protocol.wire import pack_time, unpack_time
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction, batches
from expunge.v1 import (
    Certificate,
    Claim,
    Correction,
    Destruction,
    Erasure,
    ErasureRequest,
    Finding,
    Rectification,
)
from expunge.vocabulary import UNAUDITED, Relation, Role, Verdict
from expunge_auditor.audited_model import AuditedModel, root_of
from expunge_auditor.generations import may_be_adopted
from expunge_auditor.log import Log
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.sealing import Sealing
from expunge_auditor.tables import AuditedMemberRow, CertificateRow

_TAGGED = sa.select(CertificateRow).where(CertificateRow.tag.in_(sa.bindparam("tags"))).order_by("position")


class _Qualified(NamedTuple):
    """A model as certificates describe it, and the saved model and trained model that this was made from."""

    model: AuditedModel
    saved: AuditedModel
    root: AuditedModel


class Certification:
    def __init__(
        self, party: Party, registry: Registry, log: Log, repairs: Repairs, sealing: Sealing
    ) -> None:
        self._party, self._registry, self._log = party, registry, log
        self._repairs, self._sealing = repairs, sealing
        self._qualified: dict[str, _Qualified] = {}

    def certify(self, claims: Sequence[Claim]) -> list[Certificate]:
        """For each claim that a request is carried out, a certificate or the reason why there is none."""
        replies = [Certificate() for _ in claims]
        asked, issued = [], []
        for claim, reply in zip(claims, replies, strict=True):
            try:
                request = self._request_of(claim)
            except ExpungeError as error:
                reply.refusal = error.message
            else:
                # A request id belongs to one subject, so nobody can collect another's certificate with it.
                asked.append((subject_tag(request.request_id, request.pseudonym), request, claim, reply))
        self._repairs.destroy_unlisted()
        # A lapse is stored with its revocations, so it is either seen here, or revokes what is issued here.
        with self._registry.transaction() as tx:
            known, lost = self._qualified_models(), self._registry.lost()
            pages = (tx.scalars(_TAGGED, {"tags": tags}) for tags in batches(tag for tag, *_ in asked))
            latest = {row.tag: row for page in pages for row in page}
            members = self._registry.memberships(request.pseudonym for _, request, *_ in asked)
            for tag, request, claim, reply in asked:
                try:
                    if (last := latest.get(tag)) is None or last.revoked is not None:
                        rows = {row.model: row for row in members.get(request.pseudonym, ())}
                        findings = self._findings(request, claim, known, lost, rows, last)
                        latest[tag] = self._issue(tx, request, claim, tag, findings)
                    issued.append((reply, latest[tag]))
                except ExpungeError as error:
                    reply.refusal = error.message
        proofs = self._log.inclusions([row.position for _, row in issued])
        for (reply, row), proof in zip(issued, proofs, strict=True):
            file = certificates.CertificateFile(**json.loads(row.envelope), log=proof)
            reply.json = file.model_dump_json(indent=1)
        return replies

    def _qualified_models(self) -> dict[str, AuditedModel]:
        """Every model, qualified anew only if it or its trained model has been saved since the last time."""
        saved, earlier, known = self._registry.all(), self._qualified, {}
        self._qualified = {}
        for name, model in saved.items():
            root = root_of(model, saved)
            if (kept := earlier.get(name)) and kept.saved is model and kept.root is root:
                known[name], self._qualified[name] = kept.model, kept
                continue
            known[name] = model.copy()
            # If its kind's package is missing, only the claims that need a verdict on it are refused.
            with suppress(ExpungeError):
                self._qualify(known[name], root.copy())
                self._qualified[name] = _Qualified(known[name], model, root)
        return known

    def _qualify(self, model: AuditedModel, root: AuditedModel) -> None:
        """Copy into a model's findings whatever weakens the claims about `root`, its trained model."""
        own, trained = model.last_verified, root.last_verified
        own.attested = trained.attested = root.on_trust or self._shows_adoption(root)
        own.guarantee = guarantee_of(root.kind, adopted=root.adopted)
        own.noise = noise_of(root.kind) if root.version and root.version.HasField("drawn") else 0.0
        if privacy := privacy_of(root.kind):
            fits, spec = max(root.sealed.fits, 1), root.spec
            own.epsilon, own.delta = (
                spec.earlier_epsilon + fits * privacy[0],
                spec.earlier_delta + fits * privacy[1],
            )

    def _shows_adoption(self, root: AuditedModel) -> bool:
        """Whether the snapshot shows ready-made input, for a model whose spec and seal do not say."""
        if root.spec.HasField("adopted") or not adoptable_of(root.kind):
            return False
        try:
            return shows_adoption(
                root.kind, self._registry.snapshots.load(root.snapshot).state, root.layout.design_width
            )
        except ExpungeError:
            # A snapshot that is damaged, or destroyed with its model, rules nothing out.
            return True

    def _request_of(self, claim: Claim) -> ErasureRequest | Correction:
        """Raises unless the request, and the statements of what was destroyed for it, are properly signed."""
        request = verify_either(claim.request, keyring := self._party.keyring)
        certificates.verify_destruction(claim.destruction, request.request_id, keyring)
        return request

    def _findings(
        self,
        request: ErasureRequest | Correction,
        claim: Claim,
        known: dict[str, AuditedModel],
        lost: set[str],
        rows: dict[str, AuditedMemberRow],
        revoked: CertificateRow | None,
    ) -> list[Finding]:
        """One for each model that the request concerns. Raises if any may still hold the subject."""
        if unknown := lost - known.keys():
            raise self._repairs.lost_track(min(unknown))
        if isinstance(request, Correction):
            purposes, retained, corrected = (
                [],
                set(),
                self._corrected(request, claim, rows, again=bool(revoked)),
            )
        else:
            purposes, retained, corrected = (
                list(request.purposes),
                {each.purpose for each in claim.retained},
                set(),
            )
        for name, commitment in self._sealing.under_way(request.pseudonym).items():
            if commitment not in corrected:
                rows[name] = AuditedMemberRow(model=name, pseudonym=request.pseudonym, commitment=commitment)
        roots = {name: root_of(model, known).name for name, model in known.items()}

        def current(model: AuditedModel) -> Finding:
            _refuse_replacing(model, known)
            if roots[model.name] not in lost:
                member = rows.get(roots[model.name])
                if isinstance(request, ErasureRequest) or member is None or model.retired:
                    return self._finding(model, member)
                if member.commitment:
                    return _corrected_finding(model, known[roots[model.name]], member, corrected)
                (finding := self._finding(model, member)).reason = "the subject has been erased from it"
                return finding
            # Anyone may have been in it, so only its destruction is proof.
            if not model.retired:
                raise self._repairs.lost_track(roots[model.name])
            _refuse_lapsed(model)
            return model.finding(Verdict.RETIRED)

        if revoked and isinstance(request, ErasureRequest):
            earlier = certificates.erasure_in(dsse.Envelope.model_validate_json(revoked.envelope)).findings
            return [
                _renewed(f, known[f.model], rows.get(roots[f.model])) or current(known[f.model])
                for f in earlier
            ]
        # Of a model that is still being trained, the auditor knows too little to say anything.
        # A successor is named only to those who are or were in it.
        return [
            current(model)
            for name, model in known.items()
            if model.spec.purpose in (purposes or [model.spec.purpose])
            and model.spec.purpose not in retained
            and (model.version or model.seal or not model.trained or name in rows or name in lost)
            and (not model.spec.replaces or name in rows or name in lost)
        ]

    def _corrected(
        self, request: Correction, claim: Claim, rows: dict[str, AuditedMemberRow], *, again: bool
    ) -> set[bytes | None]:
        """The commitments under which a model may hold a corrected subject."""
        found = commitments_since(
            request, (verify_correction(each, self._party.keyring) for each in claim.later)
        )
        # Its first certificate showed that the old records were gone. They may have enrolled anew since.
        return {*found, *({row.commitment for row in rows.values()} - {request.replaces} if again else ())}

    def _issue(
        self,
        tx: Transaction,
        request: ErasureRequest | Correction,
        claim: Claim,
        tag: str,
        findings: list[Finding],
    ) -> CertificateRow:
        party = self._party
        named = {party.directory.controller.name, *(finding.processor for finding in findings)}
        named |= {link.grant.signer for f in findings for chain in f.chains for link in chain.links}
        named |= {each.signer for each in peek(claim.destruction, Destruction).statements}
        said = (Erasure if isinstance(request, ErasureRequest) else Rectification)(
            request_id=request.request_id,
            started_by=Role.CONTROLLER if claim.request.signer else Role.SUBJECT,
            received=pack_time(unpack_time(claim.received)),
            certified=pack_time(party.clock.now()),
            findings=findings,
            destruction=claim.destruction,
            parties=[key for name, key in party.keyring.parties.items() if name in named],
            nonce=secrets.token_bytes(16),
        )
        if isinstance(said, Erasure) and isinstance(request, ErasureRequest):
            said.MergeFrom(Erasure(ground=request.ground, purposes=request.purposes, retained=claim.retained))
        row = self._log.add_certificate(tx, certificates.sign(said, tag, party.signer), said)
        row.pseudonym, row.enrolment = request.pseudonym, min(claim.enrolment, 2**63 - 1)
        return row

    def _finding(self, model: AuditedModel, member: AuditedMemberRow | None) -> Finding:
        """What can be said of one subject and one model. Raises if the model may still hold them."""
        if member is None and not may_be_adopted(self._registry, model):
            return _unaudited(model, Verdict.NOT_IN_MODEL)
        if member is None:
            destroyed = model.retired and not model.lapse
            return model.finding(Verdict.RETIRED) if destroyed else _unaudited(model, Verdict.NOT_COVERED)
        _refuse_lapsed(model)
        if model.retired:
            return model.finding(Verdict.RETIRED)
        erased_in = member.version if member.commitment is None else None
        if not (member.verdict and erased_in and erased_in <= model.number):
            raise ExpungeError(Reason.WRONG_STATE, f"{_where(model)} still holds the subject")
        if model.spec.relation == Relation.OTHER:
            # It began as a verified copy of a version without the subject, and is not audited after that.
            # What was taken on trust is in the copy too.
            return _unaudited(
                model, Verdict.NOT_COVERED if model.last_verified.attested else Verdict.NOT_IN_MODEL
            )
        return model.finding(member.verdict, member.relative_error if model.trained else None)


def _corrected_finding(
    model: AuditedModel, root: AuditedModel, member: AuditedMemberRow, corrected: set[bytes | None]
) -> Finding:
    """Raises unless `root`, the trained model, has a corrected commitment, and this model has followed it."""
    _refuse_lapsed(model)
    if member.commitment not in corrected or root.retired or not model.version or model.number < root.number:
        raise ExpungeError(Reason.WRONG_STATE, f"{_where(model)} {UNCORRECTED}")
    # With no verdict, the subject was sealed or joined with these records.
    return model.finding(member.verdict or Verdict.VERIFIED, member.relative_error if model.trained else None)


def _renewed(earlier: Finding, model: AuditedModel, member: AuditedMemberRow | None) -> Finding | None:
    """What a revoked certificate's finding becomes in the next one. None if it must be made afresh."""
    if earlier.verdict in UNAUDITED:
        return _unaudited(model, Verdict.NOT_COVERED) if model.adopted else earlier
    if model.retired or member is None or member.commitment is None or member.verdict is None:
        return None
    _refuse_lapsed(model)
    earlier.verdict = model.claimed(earlier.verdict)
    earlier.attested, earlier.guarantee = model.last_verified.attested, model.last_verified.guarantee
    earlier.reason = "the subject has since consented again, and joined"
    return earlier


def _unaudited(model: AuditedModel, verdict: Verdict) -> Finding:
    finding = model.finding(verdict)
    for evidence_field in ("chains", "version", "drift"):
        finding.ClearField(evidence_field)
    return finding


def _refuse_replacing(successor: AuditedModel, known: dict[str, AuditedModel]) -> None:
    """Once its replacement is open, a model may have all that its successor had, though that is destroyed."""
    if (model := known.get(successor.spec.replaces)) and model.change_id == successor.name:
        message = f"{_where(model)} may hold the subject, until its retraining is verified or it is retired"
        raise ExpungeError(Reason.WRONG_STATE, message)


def _refuse_lapsed(model: AuditedModel) -> None:
    if model.lapse:
        failed = "is disputed" if model.disputed else "failed a re-check"
        raise ExpungeError(Reason.AUDIT_FAILED, f"{_where(model)} {failed}: {model.lapse}")


def _where(model: AuditedModel) -> str:
    return f"{model.name} at {model.spec.holder}"
