"""An option or a parameter, declared once: its name, type, default, unit and help.

A `Param` is a setting of a model or an attack, or an option of a command. Flags, a spec's keys, its
schema, the Python docstrings and the reference page are all made from these declarations. pydantic
checks the values, and is imported only then, so that `--help` does not wait for it.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from graphrobust.support.errors import InputError, choose

DEFAULT_SEED = 15  # the split seed of the published attacked graphs


class Within:
    """Limits in an `Annotated` type, under pydantic's names for them."""

    def __init__(self, **limits: Any) -> None:
        self._limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return {**handler(source), **self._limits}


Count = Annotated[int, Within(ge=1, le=10**9)]
Depth = Annotated[int, Within(ge=1, le=1024)]
Width = Annotated[int, Within(ge=1, le=65536)]
Seed = Annotated[int, Within(ge=0, lt=2**32)]
Finite = Annotated[float, Within(allow_inf_nan=False)]
Positive = Annotated[float, Within(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Within(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Within(ge=0, le=1)]
Ratio = Annotated[float, Within(ge=0, le=1000)]
Rate = Annotated[float, Within(ge=0, lt=1)]
Name = Annotated[str, Within(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


@dataclass(frozen=True)
class Param:
    """One setting. Calling it gives the same setting with another default, or other fields.

    Attributes:
        name: As a Python argument, and in `--set`.
        kind: The type of one value, with its limits.
        unit: What a value is, as `--help` shows it: N, SHARE, FILE, or the words to choose from.
        unset: What holds if it is left out, where `default` cannot say so.
        several: It takes a list. Its flag may be repeated.
        commas: One use of the flag may hold several values, between commas.
        flag: On the command line. By default the name, with dashes.
        inverted: The flag is a switch that stands for False.
        key: In a spec. By default the name. 'params.effort' is a key within `params`.
        read: Takes the flag and a value, and gives it checked, where the kind's check will not do.
    """

    name: str
    kind: Any
    default: Any
    help: str
    _: KW_ONLY
    unit: str = ""
    unset: str = ""
    several: bool = False
    commas: bool = True
    flag: str = ""
    inverted: bool = False
    key: str = ""
    read: Callable[[str, Any], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "flag", self.flag or "--" + self.name.replace("_", "-"))
        object.__setattr__(self, "key", self.key or self.name)

    def __call__(self, default: Any = ..., **changes: Any) -> Self:
        return replace(self, default=self.default if default is ... else default, **changes)

    def left_out(self) -> Self:
        """With None for its default, for code that must know whether it was given."""
        return replace(self, default=None, unset=self.default_text)

    @property
    def bases(self) -> list[Any]:
        """The types that it may have, without their limits."""
        return _bases(self.kind)

    @property
    def base(self) -> Any:
        """The one type that it has, or else None."""
        return self.bases[0] if len(self.bases) == 1 else None

    @property
    def choices(self) -> list[str]:
        """The words that it takes, if it takes only those."""
        if get_origin(self.base) is Literal:
            return [str(each) for each in get_args(self.base)]
        return self.unit.split("|") if "|" in self.unit and self.unit == self.unit.lower() else []

    @property
    def default_text(self) -> str:
        """Empty if, left out, it simply has no effect."""
        if self.unset or self.default is False or self.default in (None, (), {}, ...):
            return self.unset
        if isinstance(self.default, tuple):
            return ",".join(map(str, self.default))
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    def check(self, value: Any) -> Any:
        """One value, which may be text, as a valid one. A name is left to the code that uses it."""
        if self.read:
            return self.read(self.flag, value)
        if self.base is str:
            return value
        if get_origin(self.base) is Literal:
            words = dict(zip(self.choices, get_args(self.base), strict=True))
            return words[choose(f"value for {self.flag}", value, words)]
        return checked(self.flag, value, self.kind)


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value`, which may be text, as a valid `kind`."""
    from pydantic import ValidationError

    is_word = isinstance(value, str) and kind is not str
    try:
        valid = _adapter(kind).validate_python(value.strip().lower() if is_word else value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].replace("Input should", "it should")
        raise InputError(f"Cannot use {name} = {value}: {problem}.") from None
    if isinstance(value, bool) and not isinstance(valid, bool):
        raise InputError(f"Cannot use {name} = {value}: it should be a number.")
    return valid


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


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _bases(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _bases(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [base for each in get_args(kind) if each is not NoneType for base in _bases(each)]
    return [kind]
