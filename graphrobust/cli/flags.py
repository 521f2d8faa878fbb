"""Turns declared options into flags, and the text that a user typed into checked values."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import typer

from graphrobust.graphs.threat_model import ThreatWord
from graphrobust.support.errors import InputError
from graphrobust.support.params import Param

_BRACKETS = re.compile(r"\([^()]*\)")


def as_argument(param: Param) -> inspect.Parameter:
    """What Typer reads as a positional argument."""
    info = typer.Argument(
        _default(param), metavar=param.unit, help=_help(param), show_default=False
    )
    return _parameter(param, info)


def as_flag(param: Param, callback: Callable[[bool], None] | None = None) -> inspect.Parameter:
    """What Typer reads as a flag. One with a `callback` acts before the others are read."""
    info = typer.Option(
        _default(param),
        spelling_of(param),
        metavar=placeholder_of(param) or None,
        help=_help(param),
        show_default=False,
        callback=callback,
        is_eager=callback is not None,
    )
    return _parameter(param, info)


def spelling_of(param: Param) -> str:
    """Its flag. A switch that is not simply off by default has a second one, for off."""
    has_two = param.base is bool and not (param.default is False or param.inverted)
    if has_two and "/" not in param.flag:
        return f"{param.flag}/--no-{param.flag[2:]}"
    return param.flag


def placeholder_of(param: Param) -> str:
    """What stands for its value. Nothing for a switch."""
    if param.base is bool:
        return ""
    unit = param.unit or "|".join(param.choices) or ("N" if param.base is int else "NUMBER")
    return f"{unit},..." if param.several and param.commas else unit


def value_of(param: Param, given: Any) -> Any:
    """The checked value. A threat model's words are checked together, by `at_each_budget`."""
    if param.inverted:
        return False if given else param.default
    if given is None or given == []:
        return param.default
    check = str if isinstance(param, ThreatWord) else param.check
    if not param.several:
        return given if param.base is bool else check(given)
    if not param.commas:
        return list(map(check, given))
    return list(dict.fromkeys(map(check, comma_list(param.flag, given))))


def comma_list(flag: str, given: Sequence[str]) -> list[str]:
    """The values of every use of a flag. A comma within brackets belongs to a variant's name."""
    hidden = (_BRACKETS.sub(lambda part: part[0].replace(",", "\0"), text) for text in given)
    items = [item.strip().replace("\0", ",") for text in hidden for item in text.split(",")]
    if "" in items:
        raise InputError(
            f"{flag} has an empty value in '{','.join(given)}'. Separate values by one comma."
        )
    return list(dict.fromkeys(items))


def assignments(flag: str, given: Sequence[str] | None) -> dict[str, str]:
    """The KEY=VALUE texts of every use of a flag."""
    values = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(
                f"Cannot use {flag} {text}. Write {flag} KEY=VALUE, as in {flag} order=4."
            )
        values[key] = value
    return values


def require_one_record(files: Mapping[str, Any], records: int) -> None:
    """`files` are the values of flags that each name one file to write."""
    for flag, file in files.items():
        if file and records > 1:
            raise InputError(
                f"{flag} is one file, but there are {records} records. "
                "Leave it out, or give one at a time."
            )


def _parameter(param: Param, info: Any) -> inspect.Parameter:
    """Typer passes text on, so that every surface has the same checks and messages."""
    kind = bool if param.base is bool else list[str] if param.several else str
    return inspect.Parameter(
        param.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=kind
    )


def _default(param: Param) -> Any:
    if param.base is bool or param.default is ...:
        return False if param.inverted else param.default
    return None if param.several or isinstance(param, ThreatWord) else param.default


def _help(param: Param) -> str:
    return f"{param.help} [default: {param.default_text}]" if param.default_text else param.help
