"""The word for what an audit showed. No I/O."""

from expunge.models.catalogue import kind_class
from expunge.models.kind import Guarantee
from expunge.v1.statements_pb2 import Finding, ModelSpec
from expunge.vocabulary import Verdict

NETWORK = "network"
_MATCHED = (Verdict.VERIFIED, Verdict.ATTESTED, Verdict.STEP_APPLIED)


def claimed(verdict: str, spec: ModelSpec, standing: Finding) -> str:
    """The verdict that may be stated of this model, given the one that a comparison gave.

    A derived model has the kind of its trained model and the same arrays taken on trust, so the same word.
    """
    if verdict not in _MATCHED:
        return verdict
    if spec.kind == NETWORK:
        return Verdict.STEP_APPLIED
    return Verdict.ATTESTED if on_trust(spec, standing) else Verdict.VERIFIED


def on_trust(spec: ModelSpec, standing: Finding) -> bool:
    """Whether part of the model was learnt with noise, or given, so that the seal could not rebuild it."""
    private = kind_class(spec.kind).guarantee is Guarantee.PRIVATE
    return standing.attested or private or spec.adopted or spec.kind == NETWORK


def adopted(spec: ModelSpec, standing: Finding) -> bool:
    """Whether the model may rest on given arrays, which could have learnt from people outside its manifest.

    The auditor recognises given centres and starts itself. Given weights look like trained ones, so a
    network counts as adopted unless the controller has signed that it is not. A PATE model is always
    attested, and always rests on the public records that it was given.
    """
    if spec.kind == NETWORK:
        return spec.adopted or not spec.HasField("adopted")
    return bool(kind_class(spec.kind).adoptable) and (spec.adopted or standing.attested)
