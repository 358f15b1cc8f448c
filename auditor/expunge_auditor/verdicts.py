"""The word for what an audit showed. No I/O."""

from expunge.v1.statements_pb2 import Finding, ModelSpec


def claimed(verdict: str, spec: ModelSpec, standing: Finding) -> str:
    """The verdict that may be stated of this model, given the one that a comparison gave."""
    return verdict
