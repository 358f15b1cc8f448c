"""The types of a kind's settings, and the one check that every value goes through."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from expunge.errors import InputError

Setting = bool | int | float | str
# The metadata of a dataclass field that only Python code may set: no scenario, option or message can.
PYTHON_ONLY = {"python_only": True}


def _whole(value: Any) -> Any:
    """Reads a whole number that is written as a float, such as "1e3"."""
    with suppress(TypeError, ValueError):
        if not str(value).isdecimal() and float(value).is_integer():
            return int(float(value))
    return value


Whole = Annotated[int, BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def check_settings(kind: type, values: Mapping[str, object]) -> dict[str, Any]:
    """The values, converted to the types of a dataclass's fields. `InputError` names the first bad one."""
    model = _model_of(kind)
    try:
        checked = model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        cause = (
            cause.replace("Input should", "must").replace("valid integer", "whole number").split(", got")[0]
        )
        field, given = model.model_fields[name], f", not {values[name]!r:.80}" if name in values else ""
        why = f": {field.description}" if field.description else ""
        raise InputError(f"{field.title or name} {cause.split(', unable')[0]}{given}{why}") from None
    return {name: getattr(checked, name) for name in values}


@cache
def _model_of(kind: Any) -> type[BaseModel]:
    config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=(), str_max_length=1_000)
    types: dict[str, Any] = {field.name: (field.type, None) for field in fields(kind) if field.init}
    return create_model(kind.__name__, __config__=config, __module__=kind.__module__, **types)
