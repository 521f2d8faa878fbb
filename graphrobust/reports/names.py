"""The names in some results: which of them a user's word means, and how each is displayed."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from graphrobust.experiments.spec.report import Wording
from graphrobust.experiments.spec.sweeps import Point, Sweep, value_text
from graphrobust.experiments.store import Manifest
from graphrobust.reports.wording import Text, joined, worded
from graphrobust.support.errors import InputError, unknown_name

_BASES = {"dataset": "dataset", "attack": "method", "model": "model"}


class Names:
    def __init__(self, manifest: Manifest, displayed: Mapping[str, Wording]) -> None:
        self._manifest = manifest
        self._shown = {_folded(name): worded(wording) for name, wording in displayed.items()}
        self._variants = {name: sweep for sweep in manifest.sweeps for name in sweep.variants}
        swept = [word for sweep in manifest.sweeps for word in (sweep.name, *sweep.keys)]
        known = [*(name for kind in _BASES for name in self.every(kind)), *swept]
        for name in displayed:
            if _folded(name) not in map(_folded, known):
                raise unknown_name("name to display", name, dict.fromkeys(known))
        for kind in _BASES if displayed else ():
            self._require_distinct(kind)

    def __call__(self, name: str) -> str:
        """As it is displayed. A variant without a name of its own follows its sweep's."""
        if _folded(name) in self._shown:
            return self._shown[_folded(name)]
        sweep = self._variants.get(name)
        if sweep and any(_folded(word) in self._shown for word in (sweep.name, *sweep.keys)):
            return Text(self(sweep.name), " (", self.settings(sweep.variants[name]), ")")
        return name

    def listed(self, names: Iterable[str]) -> Text:
        """All the variants of a sweep go by its name, unless something else has that name."""
        own = dict.fromkeys(names)
        taken = {name for bases in self._bases.values() for name in bases}

        def shortest(name: str) -> str:
            sweep = self._variants.get(name)
            is_whole = sweep and sweep.variants.keys() <= own.keys() and sweep.name not in taken
            return sweep.name if sweep and is_whole else name

        return joined(", ", map(self, dict.fromkeys(map(shortest, own))))

    def settings(self, point: Point) -> Text:
        return joined(", ", (Text(self(key), "=", value_text(v)) for key, v in point.items()))

    def sweep_of(self, name: str) -> Sweep | None:
        return self._variants.get(name)

    def every(self, kind: str) -> list[str]:
        return list(self._bases[kind])

    def meant(self, kind: str, word: str) -> list[str]:
        """The one with that very name, or else all of that sweep, method, class or display name."""
        bases = self._bases[kind]
        if exact := [name for name in bases if _folded(name) == _folded(word)]:
            return exact
        return [name for name in bases if _folded(word) in self._spellings(name, bases[name])]

    def chosen(self, kind: str, words: Iterable[str] | None) -> list[str]:
        """In the order of the words. None stands for all."""
        found = []
        for word in words or ():
            if not (meant := self.meant(kind, word)):
                raise unknown_name(kind, word, self.every(kind))
            found += meant
        return list(dict.fromkeys(found)) or self.every(kind)

    @cached_property
    def _bases(self) -> dict[str, dict[str, str]]:
        cells = self._manifest.cells
        return {
            kind: {cell[f"{kind}_name"]: cell[base] for cell in cells if cell[f"{kind}_name"]}
            for kind, base in _BASES.items()
        }

    def _spellings(self, name: str, base: str) -> Iterable[str]:
        sweep = self._variants.get(name)
        return map(
            _folded, (base, base.rpartition(":")[2], self(name), sweep.name if sweep else "")
        )

    def _require_distinct(self, kind: str) -> None:
        owners: dict[str, str] = {}
        for name in self.every(kind):
            if (other := owners.setdefault(self(name), name)) != name:
                raise InputError(
                    f"'{other}' and '{name}' would both be displayed as '{self(name)}'. "
                    "Give each its own name."
                )


def _folded(name: str) -> str:
    return name.strip().casefold()
