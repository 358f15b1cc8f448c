"""Certificates of erasure or correction: in-toto statements in DSSE envelopes, with a place in the log."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Final, Literal

from google.protobuf.json_format import ParseError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from expunge.errors import ExpungeError, Reason, first_problem
from expunge.evidence import dsse, json_form, merkle
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.grants import verify_chain
from expunge.evidence.signing import Keyring, Signer, is_valid
from expunge.v1 import Destruction, Erasure, Finding, Rectification, Signed, Version
from expunge.vocabulary import AUDITED, UNAUDITED, Role, Verdict

PAYLOAD_TYPE: Final = "application/vnd.in-toto+json"
STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
# The last part is the version of the certificate's format.
PREDICATE_TYPE: Final = "urn:expunge:erasure:v3"
CORRECTION_TYPE: Final = "urn:expunge:rectification:v3"

Predicate = Erasure | Rectification

_SETTLED = (*AUDITED, Verdict.RETIRED)


class Uncovered(StrEnum):
    """What a finding on a model that is retrained at each erasure says nothing of."""

    EARLIER_ANSWERS = "earlier-answers"
    """It has no noise, so answers from before and after may show who left."""
    CODE_AND_SETTINGS = "code-and-settings"
    """They may have been chosen, or built, with the subject's records."""
    STORED_ROWS = "stored-rows"
    """It was allowed to hold its members' records as they are."""


class ResourceDescriptor(BaseModel):
    """in-toto's name for what a statement is about. Here its digest is a subject's tag."""

    name: str
    digest: dict[str, str]


class Statement(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: tuple[ResourceDescriptor]
    predicate_type: Literal[
        "urn:expunge:erasure:v1",
        "urn:expunge:erasure:v2",
        "urn:expunge:erasure:v3",
        "urn:expunge:rectification:v3",
    ] = Field(alias="predicateType")
    predicate: dict[str, Any]

    @property
    def tag(self) -> str:
        return self.subject[0].digest.get("sha256", "")

    def parsed(self) -> Predicate:
        """The predicate as a message. Raises `ParseError`."""
        if self.predicate_type == CORRECTION_TYPE:
            return json_form.from_dict(self.predicate, Rectification)
        return json_form.from_dict(self.predicate, Erasure)


class Inclusion(BaseModel):
    """The proof that a certificate's entry is at `index` in the log that the checkpoint describes."""

    index: int = Field(strict=True)
    checkpoint: str
    proof: list[dsse.Base64]


class CertificateFile(dsse.Envelope):
    log: Inclusion


@dataclass(frozen=True)
class Checked:
    """What a certificate of either type says, once it has passed every check."""

    predicate: Predicate
    subject_tag: str
    digest: str
    index: int
    checkpoint: Checkpoint
    note: str
    format: int


@dataclass(frozen=True)
class Verified(Checked):
    """The same for a certificate of erasure."""

    predicate: Erasure

    @property
    def erasure(self) -> Erasure:
        """What the auditor certified."""
        return self.predicate


def sign(predicate: Predicate, tag: str, signer: Signer) -> dsse.Envelope:
    """A certificate about the subject with this tag, as yet with no place in the log."""
    statement = Statement(
        _type=STATEMENT_TYPE,
        subject=(ResourceDescriptor(name="data-subject", digest={"sha256": tag}),),
        predicateType=PREDICATE_TYPE if isinstance(predicate, Erasure) else CORRECTION_TYPE,
        predicate=json_form.to_dict(predicate),
    )
    payload = statement.model_dump_json().encode()
    signature = dsse.Signature(sig=signer.signature(dsse.pae(PAYLOAD_TYPE, payload)))
    return dsse.Envelope(payload=payload, payloadType=PAYLOAD_TYPE, signatures=[signature])


def digest_of(envelope: dsse.Envelope) -> str:
    return hashlib.sha256(envelope.payload).hexdigest()


def predicate_in(envelope: dsse.Envelope) -> Predicate:
    """What a certificate says, unchecked."""
    return Statement.model_validate_json(envelope.payload).parsed()


def erasure_in(envelope: dsse.Envelope) -> Erasure:
    """What a certificate of erasure says, unchecked. Raises for one of a correction."""
    if isinstance(predicate := predicate_in(envelope), Erasure):
        return predicate
    raise _no_erasure()


def tag_of(envelope: dsse.Envelope) -> str:
    """The tag by which a certificate names its subject, unchecked."""
    return Statement.model_validate_json(envelope.payload).tag


def log_entry(event: Literal["certificate", "revocation", "ranking", "escrow", "export"], digest: str) -> str:
    """All that the log says of a certificate, or of an order to rank subjects or to read escrow."""
    return f"{event} {digest}"


def verify(text: str | bytes, auditor_keys: Sequence[bytes]) -> Verified:
    """Check a certificate of erasure, as `verify_any` does. One of a correction is refused."""
    if isinstance(checked := verify_any(text, auditor_keys), Verified):
        return checked
    raise _no_erasure()


def verify_any(text: str | bytes, auditor_keys: Sequence[bytes]) -> Checked:
    """Check a certificate's signatures, grant chains and place in the log. Raises `ExpungeError`."""
    try:
        file = CertificateFile.model_validate_json(text)
    except ValidationError as error:
        raise _malformed(error) from None
    # Others may have signed it too. A `keyid` is only a hint, so every signature is tried.
    signatures, signed = [signature.sig for signature in file.signatures], file.signed_bytes
    if not any(is_valid(key, sig, signed) for key in auditor_keys for sig in signatures):
        message = "the signature is not valid: the certificate was changed, or another auditor signed it"
        raise ExpungeError(Reason.BAD_SIGNATURE, message)
    try:
        statement = Statement.model_validate_json(file.payload)
        predicate = statement.parsed()
    except (ValidationError, ParseError, OverflowError) as error:
        raise _malformed(error) from None
    if file.payload_type != PAYLOAD_TYPE:
        raise ExpungeError(Reason.BAD_PROOF, "the envelope does not hold an in-toto statement")
    checkpoint = Checkpoint.verify(file.log.checkpoint, auditor_keys)
    leaf = merkle.leaf_hash(log_entry("certificate", digest := digest_of(file)).encode())
    merkle.verify_inclusion(leaf, file.log.index, checkpoint.size, file.log.proof, checkpoint.root)
    keyring = Keyring(predicate.parties)
    verify_destruction(predicate.destruction, predicate.request_id, keyring)
    for finding in predicate.findings:
        _verify_finding(finding, keyring)
    tag, version = statement.tag, int(statement.predicate_type.rpartition("v")[2])
    rest = tag, digest, file.log.index, checkpoint, file.log.checkpoint, version
    return Verified(predicate, *rest) if isinstance(predicate, Erasure) else Checked(predicate, *rest)


def verify_destruction(signed: Signed, request_id: str, keyring: Keyring) -> None:
    """Raises unless the controller's statement is about this request, and each custodian has signed."""
    if (statement := keyring.verify(signed, Destruction, Role.CONTROLLER)).scope != request_id:
        raise ExpungeError(Reason.BAD_PROOF, "the controller's statement is about another request")
    for site in sorted(set(statement.custodians) - {each.signer for each in statement.statements}):
        raise ExpungeError(
            Reason.BAD_PROOF, f"{site[:64]} has not signed for destroying the subject's records"
        )
    for each in statement.statements:
        own = keyring.verify(each, Destruction, Role.PROCESSOR)
        if own.scope != request_id or not set(own.kept) <= set(statement.kept):
            message = (
                f"what {each.signer} signed is about another request, or keeps more than the controller says"
            )
            raise ExpungeError(Reason.BAD_PROOF, message)


def _verify_finding(finding: Finding, keyring: Keyring) -> None:
    if finding.verdict in UNAUDITED:
        return
    if finding.verdict not in _SETTLED:
        raise ExpungeError(Reason.BAD_PROOF, f"the verdict on {finding.model} is {finding.verdict!r}")
    version = keyring.verify(finding.version, Version, Role.PROCESSOR, finding.processor)
    if version.model != finding.model or version.retired != (finding.verdict == Verdict.RETIRED):
        raise ExpungeError(Reason.BAD_PROOF, f"what {finding.processor} signed does not fit the verdict")
    if not finding.chains and finding.verdict != Verdict.RETIRED:
        raise ExpungeError(Reason.GRANT_BROKEN, f"no grant is shown for {finding.processor}")
    for chain in finding.chains:
        verify_chain(chain, keyring, now=finding.chains_checked.seconds, holder=finding.processor)


def _no_erasure() -> ExpungeError:
    return ExpungeError(Reason.BAD_PROOF, "this is the certificate of a correction, and shows no erasure")


def _malformed(error: Exception) -> ExpungeError:
    detail = first_problem(error) if isinstance(error, ValidationError) else str(error)
    return ExpungeError(Reason.BAD_PROOF, f"this is not a well-formed certificate ({detail})")
