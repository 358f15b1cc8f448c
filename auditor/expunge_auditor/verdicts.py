"""Which verdict an audit earns, given what the model's seal took on trust. No I/O.

No verdict needs the code of an imported kind, which may be gone once its model is retired. So each
`kind` here may be one that only describes it.
"""

from expunge.evidence.certificates import Uncovered
from expunge.models.capabilities import Retrains, TakenOnTrust, TrustedWeights, adoptable_of
from expunge.models.kind import Kind
from expunge.models.releases import noise_of
from expunge.v1 import Finding, ModelSpec
from expunge.vocabulary import Verdict

_MATCHED = (Verdict.VERIFIED, Verdict.ATTESTED, Verdict.STEP_APPLIED)


def claimed(verdict: str, kind: Kind, spec: ModelSpec, finding: Finding) -> str:
    """The verdict that may be stated of this model, given the one that a comparison gave.

    A derived model has the kind of its trained model and the same arrays taken on trust, so the same word.
    """
    if verdict == Verdict.RETRAINED:
        # That word needs a party other than the holder to have repeated the whole training.
        return Verdict.ATTESTED if on_trust(kind, spec, finding) else verdict
    if verdict not in _MATCHED or (spec.generation and verdict != Verdict.VERIFIED):
        # A verdict on an earlier generation is never made stronger.
        return verdict
    if isinstance(kind, TrustedWeights):
        return Verdict.STEP_APPLIED
    return Verdict.ATTESTED if on_trust(kind, spec, finding) else Verdict.VERIFIED


def uncovered(kind: Kind) -> list[Uncovered]:
    """What an audit of this kind of model leaves open."""
    if not isinstance(kind, Retrains):
        return []
    applies = {
        Uncovered.EARLIER_ANSWERS: not noise_of(kind),
        Uncovered.CODE_AND_SETTINGS: True,
        Uncovered.STORED_ROWS: kind.may_hold_records,
    }
    return [word for word, wanted in applies.items() if wanted]


def on_trust(kind: Kind, spec: ModelSpec, finding: Finding) -> bool:
    """Whether part of the model was learnt with noise, or given, so that the seal could not rebuild it."""
    return finding.attested or spec.adopted or isinstance(kind, TakenOnTrust)


def adopted(kind: Kind, spec: ModelSpec, finding: Finding) -> bool:
    """Whether the model may rest on given arrays, which could have learnt from people outside its manifest.

    The auditor recognises given centres and starts itself. Given weights look like trained ones, so a
    network counts as adopted unless the controller has signed that it is not. A PATE model is always
    attested, and always rests on the public records that it was given.
    """
    if isinstance(kind, TrustedWeights):
        return spec.adopted or not spec.HasField("adopted")
    return bool(adoptable_of(kind)) and (spec.adopted or finding.attested)
