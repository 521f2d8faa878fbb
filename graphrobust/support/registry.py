"""Names of models and attacks. Listing them and checking their settings imports none of them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Param, resolve
from graphrobust.support.plugins import load_target

log = logging.getLogger(__name__)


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
        return resolve(self.name, self.params, given)


E = TypeVar("E", bound=Entry)


class Registry(Generic[E]):
    """The built-in entries, and through `outside(name, target)` the user's own and other packages'."""

    def __init__(self, kind: str, outside: Callable[[str, str], E], *entries: E) -> None:
        self._kind, self._outside = kind, outside
        self.builtin = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str) -> E:
        if ":" in name:
            return self._outside(name.strip(), name.strip())
        if (key := name.strip().lower()) in self.builtin:
            return self.builtin[key]
        installed = self._installed()
        key = choose(self._kind, name, [*self.builtin, *installed])
        return self._outside(key, installed[key])

    def __iter__(self) -> Iterator[E]:
        yield from self.builtin.values()
        for name, target in self._installed().items():
            try:
                yield self._outside(name, target)
            except InputError as error:  # one broken package must not hide the others
                log.warning("%s", error)

    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        found = {
            point.name.lower(): point.value
            for point in entry_points(group=f"graphrobust.{self._kind}s")
        }
        return {name: target for name, target in found.items() if name not in self.builtin}
