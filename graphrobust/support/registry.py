"""Models and attacks by name, and which of them gets which parameter.

Listing them and checking their settings imports none of them.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from graphrobust.support.errors import InputError, choose, unknown_name
from graphrobust.support.params import Param, refuse_lists, resolve
from graphrobust.support.user_code import load_target

log = logging.getLogger(__name__)

# MERGED: Names of models and attacks. Listing them and checking their settings imports none of them.
BUILT_IN = "graphrobust:"

# The first release's names. Any other was once free, so a package that took it keeps it.
_NEVER_FREE = frozenset([
    "dice", "random", "metattack", "minmax", "pgd", "prbcd", "grbcd", "injection",
    "evennet", "evenreg", "gprgnn", "gcn", "mlp", "gat", "gcnii", "h2gcn", "fagcn", "robustgcn",
    "gcn-svd", "gcn-jaccard", "gnnguard", "prognn",
])  # fmt: skip


@dataclass(frozen=True)
class Entry:
    """`target` is 'package.module:name'. Of two `params` with one name, the later holds."""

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


class Registry(Generic[E]):
    """The built-in entries, and through `outside(name, target)` users' and other packages'.

    'graphrobust:name' is always the built-in one.
    """

    def __init__(self, kind: str, outside: Callable[[str, str], E], *entries: E) -> None:
        self._kind = kind
        self._outside = outside
        self.builtin = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str) -> E:
        key = name.strip().lower()
        if key.startswith(BUILT_IN):
            return self.builtin[choose(self._kind, key.removeprefix(BUILT_IN), self.builtin)]
        if ":" in name:
            return self._outside(name.strip(), name.strip())
        if key in self.builtin and key in _NEVER_FREE:
            return self.builtin[key]
        installed = self.installed()
        key = choose(self._kind, name, {**self.builtin, **installed})
        if key not in installed:
            return self.builtin[key]
        if key in self.builtin:
            notice = "The %s '%s' is your installed %s. For the built-in one, write %s."
            log.warning(notice, self._kind, key, installed[key], BUILT_IN + key)
        return self._outside(key, installed[key])

    def __iter__(self) -> Iterator[E]:
        installed = self.installed()
        for name, entry in self.builtin.items():
            yield replace(entry, name=BUILT_IN + name) if name in installed else entry
        for name, target in installed.items():
            try:
                yield self._outside(name, target)
            except InputError as error:  # one broken package must not hide the others
                log.warning("%s", error)

    def installed(self) -> dict[str, str]:
        """The targets of other packages' entry points, by name."""
        from importlib.metadata import entry_points

        points = entry_points(group=f"graphrobust.{self._kind}s")
        found = {point.name.lower(): point.value for point in points}
        taken = _NEVER_FREE.intersection(self.builtin)
        return {name: target for name, target in found.items() if name not in taken}


# MERGED: Which model or attack gets which parameter. Flags, specs and Python all ask here.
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
