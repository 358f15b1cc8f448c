"""How a model's spec follows from another's. Every party works these out in the same way."""

from copy import deepcopy

from expunge.errors import ExpungeError, InputError, Reason
from expunge.v1 import ModelSpec

# No retraining changes these.
_IDENTITY = ("name", "purpose", "holder", "relation", "source", "source_holder", "replaces")


def derived_from(source: ModelSpec, own: ModelSpec) -> ModelSpec:
    """The spec of a derived model, which has only its name, holder and relation from `own`."""
    spec = deepcopy(source)
    spec.ClearField("sites")
    spec.ClearField("subjects_of")
    spec.name, spec.holder, spec.relation = own.name, own.holder, own.relation
    spec.source, spec.source_holder = source.name, source.holder
    return spec


def replaced_by(model: ModelSpec, successor: ModelSpec) -> ModelSpec:
    """The spec that a model takes from its successor. Raises `WRONG_STATE` if that is not its next one."""
    spec = deepcopy(successor)
    spec.name, spec.replaces = successor.replaces, ""
    if spec.generation != model.generation + 1 or not is_same_model(model, spec):
        raise ExpungeError(Reason.WRONG_STATE, f"{successor.name} is not the successor of {model.name}")
    return spec


def is_same_model(first: ModelSpec, second: ModelSpec) -> bool:
    """Whether two specs are equal, or are those of two generations of one model."""
    if first.generation == second.generation:
        return first == second
    return all(getattr(first, name) == getattr(second, name) for name in _IDENTITY)


def require_schema(model: str, served: str, encoded_by: str) -> None:
    """Raises `InputError` if records and a model are under two schemas. An empty digest is not known."""
    if served and encoded_by and served != encoded_by:
        raise InputError(
            f"{model} is served under the schema {served}, and these records are encoded by {encoded_by}; "
            "read the controller's terms again"
        )
