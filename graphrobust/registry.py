"""Names of models and attacks. Listing them and checking their settings imports none of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from graphrobust.errors import choose
from graphrobust.params import Param, resolve


@dataclass(frozen=True)
class Entry:
    """`target` is 'package.module:name'. Of two `params` with one name, the later holds."""

    name: str
    target: str
    summary: str
    params: tuple[Param, ...] = ()

    def load(self) -> Any:
        return resolve_name(self.target)

    def accepts(self, key: str) -> bool:
        return any(param.name == key.lower() for param in self.params)

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return resolve(self.name, self.params, given)


E = TypeVar("E", bound=Entry)


class Registry(Generic[E]):
    def __init__(self, kind: str, *entries: E) -> None:
        self._kind = kind
        self._entries = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str) -> E:
        return self._entries[choose(self._kind, name, self._entries)]

    def __iter__(self) -> Iterator[E]:
        return iter(self._entries.values())
