"""Models and attacks by name, and which of them gets which parameter.

Listing them and checking their settings imports none of them.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from graphrobust.support.errors import InputError, choose, unknown_name
from graphrobust.support.params import Param, refuse_lists, resolve
from graphrobust.support.user_code import load_target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A model, an attack or a defence by name, with its parameters.

    `target` is 'package.module:name'. Of two `params` with one name, the later holds.
    """

    name: str
    target: str
    summary: str
    params: tuple[Param, ...] = ()

    def load(self) -> Any:
        return load_target(self.target)

    @property
    def keys(self) -> list[str]:
        return [param.name for param in self.params]

    def accepts(self, key: str) -> bool:
        return key in self.keys or key.lower() in self.keys

    def accepts_any(self) -> bool:
        """Whether it also takes keys that it does not name."""
        return False

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        refuse_lists(self.name, self.params, given or {})
        return resolve(self.name, self.params, given)


E = TypeVar("E", bound=Entry)


BUILT_IN = "graphrobust:"


class Registry(Generic[E]):
    """Finds a model or an attack: a built-in one, another package's, or 'file.py:Name'.

    `outside(name, target)` makes the entry for one that is not built in. 'graphrobust:NAME' is
    always the built-in one.
    """

    def __init__(self, kind: str, outside: Callable[[str, str], E], *entries: E) -> None:
        self._kind = kind
        self._outside = outside
        self.builtin = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str) -> E:
        if (key := name.strip().lower()).startswith(BUILT_IN):
            return self.builtin[choose(self._kind, key.removeprefix(BUILT_IN), self.builtin)]
        if ":" in name:
            return self._outside(name.strip(), name.strip())
        if key not in self.builtin:
            _entry_points.cache_clear()  # a notebook may have installed it just now
        installed = self._installed()
        key = choose(self._kind, name, {**self.builtin, **installed})
        if key not in self.builtin:
            return self._outside(key, installed[key])
        self.require_unclaimed(key)
        return self.builtin[key]

    def __iter__(self) -> Iterator[E]:
        yield from self.builtin.values()
        for name in self._installed():
            try:
                yield self[name]
            except InputError as error:  # one broken package must not hide the others
                log.warning("%s", error)

    def require_unclaimed(self, name: str) -> None:
        """Of a built-in name. Whichever of the two ran, a user might have meant the other."""
        if target := self._installed().get(name):
            raise InputError(
                f"The {self._kind} '{name}' is both built in and your installed {target}. "
                f"Write {target} for yours, or {BUILT_IN}{name} for the built-in one."
            )

    def _installed(self) -> dict[str, str]:
        """The targets of other packages' entry points, by name."""
        return _entry_points(f"graphrobust.{self._kind}s", tuple(sys.path))


@lru_cache(maxsize=4)
def _entry_points(group: str, search_path: tuple[str, ...]) -> dict[str, str]:
    """Finding them reads every package's metadata, so it is done once for a `sys.path`."""
    from importlib.metadata import entry_points

    return {point.name.lower(): point.value for point in entry_points(group=group)}


def route(given: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, dict[str, Any]]:
    """For each name in `entries`, the parameters that are meant for it.

    `key` is for every entry that names it, or failing those for every one that takes any key.
    `name.key` is for one, and outranks it. A key that nothing takes is an error.
    """
    routed: dict[str, dict[str, Any]] = {name: {} for name in entries}
    for text in sorted(given, key=lambda text: "." in str(text)):
        owner, _, key = str(text).strip().rpartition(".")
        key = key.replace("-", "_")
        addressed = {name: entry for name, entry in entries.items() if _answers(name, entry, owner)}
        if not addressed:
            raise InputError(
                f"'{text}' is for '{owner}', which is not among: {', '.join(entries)}."
            )
        for name in _takers(key, addressed):
            routed[name][key.lower() if _declares(entries[name], key) else key] = given[text]
    return routed


def route_to(entry: Entry, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The parameters of a single model or attack, under their own spelling."""
    return route(given or {}, {entry.name: entry})[entry.name]


def _answers(name: str, entry: Entry, owner: str) -> bool:
    spellings = ("", name, entry.name, entry.name.rpartition(":")[2])
    return owner.lower() in map(str.lower, spellings)


def _declares(entry: Entry, key: str) -> bool:
    """Unlike `accepts`, this loads none of a user's code."""
    return key.lower() in (param.name for param in entry.params)


def _takers(key: str, entries: Mapping[str, Entry]) -> Sequence[str]:
    naming = [
        name for name, entry in entries.items() if _declares(entry, key) or entry.accepts(key)
    ]
    if takers := naming or [name for name, entry in entries.items() if entry.accepts_any()]:
        return takers
    known = dict.fromkeys(name for entry in entries.values() for name in entry.keys)
    kind = f"{next(iter(entries))} parameter" if len(entries) == 1 else "parameter"
    raise unknown_name(kind, key, known)
