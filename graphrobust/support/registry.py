"""Names of models and attacks. Listing them and checking their settings imports none of them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Param, refuse_lists, resolve
from graphrobust.support.plugins import load_target

log = logging.getLogger(__name__)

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
