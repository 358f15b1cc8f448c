"""What the auditor knows of one model. No I/O."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from expunge.evidence.signing import digest, peek
from expunge.features.layout import Layout
from expunge.models.capabilities import SpendsPrivacy
from expunge.models.kind import Kind
from expunge.models.releases import NeverChanges, noise_of
from expunge.protocol import specs, wire
from expunge.v1 import Finding, ModelSpec, Order, Seal, Signed, Version
from expunge.vocabulary import AUDITED, Action, Relation
from expunge_auditor import verdicts
from expunge_auditor.judgement import RESOLUTION

# How the lapse of a model begins, once a customer has proved one of its answers false. It is stored.
DISPUTED = "a customer has proved its holder's answer false"
# What a finding says of the holder, its evidence and a subject. A retraining changes all the rest.
_LASTING = {"model", "processor", "answerable", "relation", "source", "version", "chains", "chains_checked"}
_LASTING |= {"verdict", "reason", "relative_error"}
# Each erasure asks every model for its version. What this returns is shared, and so is never changed.
_version_in = lru_cache(1024)(Version.FromString)


@dataclass
class _ParsedSpec:
    """Shared by all copies of a model in one generation, so that its spec is parsed once."""

    spec: ModelSpec

    @cached_property
    def kind(self) -> Kind:
        return wire.unpack_kind(self.spec)

    @cached_property
    def described_kind(self) -> Kind:
        return wire.described_kind(self.spec)

    @cached_property
    def layout(self) -> Layout:
        return wire.unpack_layout(self.spec.layout)


@dataclass
class AuditedModel:
    """What the auditor knows of one model. A change to it lasts only after `Registry.save`."""

    spec: ModelSpec
    last_verified: Finding
    """The part of a finding that is the same for every subject: the version, the grants and the drift."""
    resolution: float = RESOLUTION
    seal: bytes | None = None
    # The blobs of the last verified state, and of the state that the open change must lead to.
    snapshot: str | None = None
    expected: str | None = None
    # The open change, and its Order with only its change id, action, pseudonyms and commitments.
    change_id: str | None = None
    change: bytes | None = None
    lapse: str = ""
    """Why the model failed a re-check or lost a dispute, if it did."""
    _parsed: _ParsedSpec | None = field(default=None, repr=False, compare=False)

    def copy(self) -> "AuditedModel":
        """One that may be changed, but for its spec, without changing this."""
        return replace(self, last_verified=deepcopy(self.last_verified), _parsed=self._parsed_spec())

    def _parsed_spec(self) -> _ParsedSpec:
        if self._parsed is None or self._parsed.spec is not self.spec:
            self._parsed = _ParsedSpec(self.spec)
        return self._parsed

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def trained(self) -> bool:
        return self.spec.relation == Relation.TRAINED

    @property
    def version(self) -> Version | None:
        """The last verified version. A model has none until its seal or first audit passes."""
        verified = self.last_verified
        return _version_in(verified.version.payload) if verified.HasField("version") else None

    @property
    def number(self) -> int:
        return version.number if (version := self.version) else 0

    @property
    def sealed(self) -> Seal:
        """Empty if the model has no seal."""
        return peek(Signed.FromString(self.seal), Seal) if self.seal else Seal()

    @property
    def last_digest(self) -> bytes:
        """Of the last verified version. After a restore, only the seal may name that."""
        return digest(self.last_verified.version) if self.version else self.sealed.version

    @property
    def retired(self) -> bool:
        return self.version is not None and self.version.retired

    @property
    def disputed(self) -> bool:
        """Its holder can tell the auditor from customers, so no audit but its retirement's clears it."""
        return self.lapse.startswith(DISPUTED)

    @property
    def open_order(self) -> Order:
        """Empty if no change is open."""
        return Order.FromString(self.change or b"")

    @property
    def joining(self) -> Sequence[str]:
        """The subjects whom the open change adds."""
        return self.open_order.pseudonyms if self.open_order.action == Action.JOIN else ()

    @cached_property
    def kind(self) -> Kind:
        return self._parsed_spec().kind

    @cached_property
    def layout(self) -> Layout:
        return self._parsed_spec().layout

    @property
    def described_kind(self) -> Kind:
        """What is known of its kind without running any imported code."""
        return self._parsed_spec().described_kind

    @property
    def on_trust(self) -> bool:
        """See `verdicts.on_trust`."""
        return verdicts.on_trust(self.described_kind, self.spec, self.last_verified)

    @property
    def adopted(self) -> bool:
        """See `verdicts.adopted`."""
        return verdicts.adopted(self.described_kind, self.spec, self.last_verified)

    def claimed(self, verdict: str) -> str:
        """See `verdicts.claimed`."""
        return verdicts.claimed(verdict, self.described_kind, self.spec, self.last_verified)

    def replaced_by(self, successor: "AuditedModel") -> "AuditedModel":
        """The model as it will be once this successor has replaced it, but for its version and seal."""
        after = self.with_spec(specs.replaced_by(self.spec, successor.spec), successor.last_verified)
        after.resolution, after.snapshot = successor.resolution, successor.snapshot
        return after

    def with_spec(self, spec: ModelSpec, like: Finding) -> "AuditedModel":
        """The model in another generation, of which `like` says what holds. Its own evidence stays."""
        verified, qualities = deepcopy(self.last_verified), deepcopy(like)
        for name in Finding.DESCRIPTOR.fields_by_name:
            (qualities if name in _LASTING else verified).ClearField(name)  # type: ignore[arg-type]
        verified.MergeFrom(qualities)
        return replace(self, spec=spec, last_verified=verified)

    def finding(self, verdict: str, relative_error: float | None = None, reason: str = "") -> Finding:
        """A finding on this model, with the verdict weakened to what may be claimed of its kind."""
        verdict = self.claimed(verdict)
        finding = Finding(verdict=verdict, relative_error=relative_error, reason=reason)
        finding.MergeFrom(self.last_verified)
        if verdict not in AUDITED or isinstance(self.kind, NeverChanges):
            finding.ClearField("noise")
        finding.uncovered[:] = verdicts.uncovered(self.kind) if verdict in AUDITED else []
        return finding


def relative_error_in(finding: Finding) -> float | None:
    return finding.relative_error if finding.HasField("relative_error") else None


def brief(finding: Finding) -> Finding:
    """Without the signed evidence, which only a certificate needs."""
    finding.ClearField("chains")
    finding.ClearField("version")
    return finding


def new_model(spec: ModelSpec) -> AuditedModel:
    """Raises `InputError` for a kind or a layout that cannot be, so that no such model is ever kept."""
    model = AuditedModel(deepcopy(spec), Finding())
    kind, _ = model.kind, model.layout
    model.last_verified = verified = Finding(
        model=spec.name,
        processor=spec.holder,
        answerable=spec.holder,
        relation=spec.relation,
        source=spec.source,
        kind=spec.kind,
        guarantee=kind.guarantee,
        audit=spec.audit,
        schema=spec.schema if spec.HasField("schema") else None,
    )
    verified.noise = noise_of(kind)
    if isinstance(kind, SpendsPrivacy):
        verified.epsilon, verified.delta = kind.privacy
    return model


def root_of(model: AuditedModel, known: Mapping[str, AuditedModel]) -> AuditedModel:
    """The trained model that a model is, or comes from."""
    return model if model.trained else root_of(known[model.spec.source], known)
