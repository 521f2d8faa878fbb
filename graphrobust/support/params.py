"""Named settings of models and attacks: their types, limits and defaults."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from graphrobust.support.errors import InputError, choose

DEFAULT_SEED = 15  # the split seed of the published attacked graphs

Count = Annotated[int, Field(ge=1, le=10**9)]
Depth = Annotated[int, Field(ge=1, le=1024)]
Width = Annotated[int, Field(ge=1, le=65536)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(ge=0, le=1000)]
Rate = Annotated[float, Field(ge=0, lt=1)]

_adapter = cache(TypeAdapter)


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value`, which may be text, as a valid `kind`."""
    is_word = isinstance(value, str) and kind is not str
    try:
        valid = _adapter(kind).validate_python(value.strip().lower() if is_word else value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].replace("Input should", "it should")
        raise InputError(f"Cannot use {name} = {value}: {problem}.") from None
    if isinstance(value, bool) and not isinstance(valid, bool):
        raise InputError(f"Cannot use {name} = {value}: it should be a number.")
    return valid


@dataclass(frozen=True)
class Param:
    """One setting. Calling it gives the same setting with another default."""

    name: str
    kind: Any
    default: Any
    help: str

    def __call__(self, default: Any) -> "Param":
        return replace(self, default=default)


def resolve(
    owner: str, declared: Sequence[Param], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Every declared setting's value: the given one, checked, or else its default."""
    by_name = {param.name: param for param in declared}
    values = {name: param.default for name, param in by_name.items()}
    for key, value in (given or {}).items():
        name = choose(f"{owner} parameter", key, by_name)
        values[name] = checked(f"{owner}.{name}", value, by_name[name].kind)
    return values


def refuse_lists(owner: str, declared: Sequence[Param], given: Mapping[str, Any]) -> None:
    """Several values for a setting that takes one are meant as a sweep or as a grid."""
    kinds = {param.name: param.kind for param in declared}
    for key, value in given.items():
        kind = kinds.get(key.strip().lower())
        if kind and isinstance(value, list | tuple) and not _takes(kind, value, [1, 1], ["a"]):
            raise InputError(
                f"Cannot use {owner}.{key} = {value}: it takes one value. To compare several, "
                "list them under `sweep` in a spec. To let validation choose one for a model, "
                "list them under `tune`."
            )


def _takes(kind: Any, *values: Any) -> bool:
    for value in values:
        with suppress(InputError):
            checked("", value, kind)
            return True
    return False


def literal(value: Any) -> Any:
    """Text that spells a number, a truth value, None or a list as that; anything else as it is."""
    if isinstance(value, str):
        words = {"true": True, "false": False, "none": None, "null": None}
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return words[value.lower()] if value.lower() in words else ast.literal_eval(value)
    return value
