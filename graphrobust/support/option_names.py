"""Makes a message name each option as its caller would write it.

Messages are written with flags, as in "add --min-degree 1". Within a spec that becomes
`min_degree: 1`, and within a Python call `min_degree=1`. The boundary of each enters `spelt_as`,
which rewrites the errors and notices that cross it. Warnings and misses that travel as data go
through `respelt`. Only declared flags are rewritten, and never in a user's own text.
"""

import inspect
import logging
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from graphrobust.support.errors import GraphrobustError
from graphrobust.support.options import EVERY_OPTION
from graphrobust.support.params import Param

# Messages put a user's text in quotes, and a whole command line in backticks.
_KEPT = r"(?<!\w)'[^']*'(?!\w)|(?<!\w)\"[^\"]*\"(?!\w)|`[^`]*`"
_FLAG = r"(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*)(?=$|[\s=)]|[.,;:?](?:\s|$))"
_FLAG_OR_KEPT = re.compile(f"{_KEPT}|{_FLAG}")
_VALUE = re.compile(r"[ =](?P<value>'[^']*'|\S*?)(?=[.,;:?)]?(?:\s|$))")
_ASSIGNMENTS = re.compile(r" (?P<value>[\w.-]+=\S*?(?: --set [\w.-]+=\S*?)*)(?=[.,;:?)]?(?:\s|$))")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
_NO_PROSE = re.compile(r"'.*'|[A-Z_]{2,}|.*[\d/._].*")
_CONJUNCTIONS = ("and", "or", "nor", "with", "for")


class Spelling:
    """How one kind of caller writes the options that it has. Of two with one flag, the first."""

    def __init__(self, options: Iterable[Param]) -> None:
        self._by_flag: dict[str, Param] = {}
        self._words: defaultdict[str, set[str]] = defaultdict(set)
        for option in options:
            self._by_flag.setdefault(option.flag, option)
            self._words[option.flag].update(option.choices)

    def of(self, option: Param, value: str | bool | None = None) -> str:
        """The option, with the value that follows its flag, or that a switch stands for."""
        raise NotImplementedError

    def __call__(self, message: str) -> str:
        if "--" not in message:
            return message
        parts, done = [], 0
        while found := _FLAG_OR_KEPT.search(message, done):
            written, end = self._rewritten(found) if found["flag"] else (found[0], found.end())
            parts += [message[done : found.start()], written]
            done = end
        return "".join([*parts, message[done:]])

    def _rewritten(self, found: re.Match[str]) -> tuple[str, int]:
        flag, end = found["flag"], found.end()
        option = self._by_flag.get(flag) or self._by_flag.get(flag.replace("--no-", "--", 1))
        if option is None:
            return flag, end
        if option.base is bool:
            return f"`{self.of(option, flag == option.flag and not option.inverted)}`", end
        after = (_ASSIGNMENTS if _is_mapping(option) else _VALUE).match(found.string, end)
        if after and (_is_mapping(option) or _is_value(after, self._words[flag])):
            return f"`{self.of(option, after['value'])}`", after.end()
        return f"`{self.of(option)}`", end


class AsArguments(Spelling):
    """As in a Python call: `threat="evasion"`."""

    def of(self, option: Param, value: str | bool | None = None) -> str:
        if not isinstance(value, str):
            return option.name if value is None else f"{option.name}={value}"
        return f"{option.name}={_written(option, value, self._literal)}"

    @staticmethod
    def _literal(text: str, is_text: bool) -> str:
        if not is_text and (_NUMBER.fullmatch(text) or text.lower() in ("true", "false", "none")):
            return text.capitalize()
        return '"' + text.strip("'") + '"'


class AsKeys(Spelling):
    """As in a spec: `threat: evasion`."""

    def of(self, option: Param, value: str | bool | None = None) -> str:
        if isinstance(value, bool):
            value = str(value).lower()
        elif value is not None:
            value = _written(option, value, lambda text, _: text)
        outer, _, key = option.key.rpartition(".")
        if outer:
            return f"{outer}: {{{key}: {value or '…'}}}"
        return key if value is None or ":" in key else f"{key}: {value}"


ARGUMENTS = AsArguments(EVERY_OPTION)  # for the methods of public classes

_callers: ContextVar[tuple[Spelling, ...]] = ContextVar("callers", default=())


def respelt(message: str) -> str:
    """For the present caller. A spec's keys come first, and then the options of what runs it."""
    for spelling in _callers.get():
        message = spelling(message)
    return message


@contextmanager
def spelt_as(spelling: Spelling) -> Iterator[None]:
    """The boundary of a spec or a Python call."""
    _respell_notices()
    before = _callers.set((spelling, *_callers.get()))
    try:
        yield
    except GraphrobustError as error:
        theirs = _foreign_text(error)
        parts = str(error).split(theirs) if theirs else [str(error)]
        error.args = (theirs.join(map(spelling, parts)),)
        raise
    finally:
        _callers.reset(before)


def for_python(function: Callable[..., Any], options: Iterable[Param]) -> Callable[..., Any]:
    """The function as users get it, with its `options` in its docstring and in its messages.

    Where two options have one name, the first is the function's own.
    """
    options = list(options)
    spelling = AsArguments(options)

    @wraps(function)
    def public(*arguments: Any, **named: Any) -> Any:
        with spelt_as(spelling):
            return function(*arguments, **named)

    public.__module__ = "graphrobust"  # where pickle finds it
    public.__doc__ = function.__doc__ and _documented(function, options, spelling)
    return public


def _documented(function: Callable[..., Any], options: list[Param], spelling: Spelling) -> str:
    """Its docstring, with an entry under Args for each option that has none of its own."""
    text = inspect.getdoc(function) or ""
    by_name = {option.name: option for option in reversed(options)}
    entries = ""
    for name in inspect.signature(function).parameters:
        if name in by_name and not re.search(rf"(?m)^    \**{name}: ", text):
            option = by_name[name]
            words = f" One of: {', '.join(option.choices)}." if option.choices else ""
            default = option.default_text or ("False" if option.base is bool else "none")
            entry = spelling(f"{name}: {option.help}{words} Default: {default}.")
            entries += "\n" + textwrap.indent(
                textwrap.fill(entry, 92, subsequent_indent="    "), "    "
            )
    return re.sub(r"(?m)^Args:(\n .+)*", lambda found: found[0] + entries, text)


def _is_mapping(option: Param) -> bool:
    return "=" in option.unit


def _is_value(after: re.Match[str], choices: set[str]) -> bool:
    """Whether the word after the flag is its value, and not the sentence going on."""
    word = after["value"]
    if after[0].startswith("=") or set(word.split(",")) <= choices:
        return True
    leads_to_a_flag = after.string.startswith(" --", after.end()) and word not in _CONJUNCTIONS
    return bool(_NO_PROSE.fullmatch(word)) or (leads_to_a_flag and word.isalpha())


def _written(option: Param, value: str, literal: Callable[[str, bool], str]) -> str:
    """What follows a flag, as a mapping, a list or one value."""

    def values(text: str, is_text: bool, splits: bool) -> str:
        items = [literal(item, is_text) for item in (text.split(",") if splits else [text])]
        return items[0] if len(items) == 1 else f"[{', '.join(items)}]"

    if not _is_mapping(option):
        return values(value, option.base is str, option.several)
    pairs = (each.partition("=") for each in value.split(" --set "))
    items = (
        f"{literal(key, True)}: {values(text, False, True) if text else '…'}"
        for key, _, text in pairs
    )
    return f"{{{', '.join(items)}}}"


def _foreign_text(error: BaseException | None) -> str:
    """The words of another error that this one quotes, such as one from a user's code."""
    while isinstance(error, GraphrobustError):
        error = error.__cause__
    return str(error) if error is not None and "--" in str(error) else ""


@cache
def _respell_notices() -> None:
    """A filter on our logger would miss the records of the loggers below it."""
    make = logging.getLogRecordFactory()

    def made(*arguments: Any, **named: Any) -> logging.LogRecord:
        record = make(*arguments, **named)
        if _callers.get() and str(record.name).startswith("graphrobust."):
            record.msg, record.args = respelt(record.getMessage()), ()
        return record

    logging.setLogRecordFactory(made)
