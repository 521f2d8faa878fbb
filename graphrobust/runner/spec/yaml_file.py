"""YAML as plain values that remember their lines.

PyYAML only parses here. Its constructors would read `5e-4` as text and `no` as false, and drop
duplicate keys.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

MAX_BYTES = 2**18
MAX_VALUES = 100_000
MAX_DEPTH = 32

Place = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+)")


def plain_key(key: str) -> str:
    return re.sub(r"[- ]", "_", key.strip().lower())


def is_same_work(one: str, other: str) -> bool:
    """Whether the texts of two specs differ at most in their layout and their `report`."""

    def work(text: str) -> Any:
        keys = yaml.load(text, yaml.BaseLoader)
        return {key: value for key, value in keys.items() if plain_key(key) != "report"}

    try:
        return one == other or work(one) == work(other)
    except (yaml.YAMLError, AttributeError):  # an audit's folder has no spec
        return False


@dataclass
class YamlFile:
    """A spec's values, with the line of each.

    `origins` leads from an entry's place, once sweeps are written out, to that in the file.
    """

    source: str
    text: str = ""
    value: Any = None
    origins: dict[Place, Place] = field(default_factory=dict)
    _lines: dict[Place, int] = field(default_factory=dict)
    _count: int = 0

    @staticmethod
    def read(path: Path) -> "YamlFile":
        if existing_file(path).stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than a spec may be, {MAX_BYTES // 1024} KiB. Split it."
            )
        content = path.read_bytes()
        try:
            root = yaml.compose(content, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = ", ".join(filter(None, [error.context, error.problem]))
            message = f"{path}, line {line}: this is not valid YAML ({cause})."
            if "\xa0".encode() in content:
                message += " It has no-break spaces: replace them with plain ones."
            raise InputError(message) from None
        except yaml.YAMLError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise InputError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.") from None
        text = content.decode(yaml.BaseLoader(content).encoding or "utf-8")
        file = YamlFile(str(path), text.lstrip("\ufeff"))
        file.value = None if root is None else file._convert(root, ())
        return file

    def error(self, place: Sequence[str | int], message: object) -> InputError:
        """At the line of the value at `place`, or of the nearest one that holds it."""
        place = (*self.origins.get(tuple(place[:2]), place[:2]), *place[2:])
        keys = tuple(plain_key(step) if isinstance(step, str) else step for step in place)
        found: Place = ()
        for key in keys:  # shorthand leaves out levels, such as the list around a single value
            found = (*found, key) if (*found, key) in self._lines else found
        if found in self._lines:
            return InputError(f"{self.source}, line {self._lines[found]}: {message}")
        where = f", at {'.'.join(map(str, place))}" if place else ""  # a mapping has no lines
        return InputError(f"{self.source}{where}: {message}")

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Adds the file and line to the block's `InputError`."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self.source}, "):
                raise
            raise self.error(place, error) from error

    def _convert(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._count += 1
        if self._count > MAX_VALUES or len(place) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise self.error(
                place, f"With its aliases written out, the spec passes the limit of {limits}."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        text = node.value.lower()
        if getattr(node, "style", None):
            return node.value
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen = set()
        for key, value in node.value:
            where = f"{self.source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    f"{where}: A key must be a word. Put text with braces or brackets in quotes."
                )
            inner = (*place, plain_key(key.value))
            if inner in seen:
                raise InputError(
                    f"{where}: '{key.value}' is given twice, first on line {self._lines[inner]}."
                )
            seen.add(inner)
            self._lines[inner] = key.start_mark.line + 1
            own[key.value] = self._convert(value, inner)
        parents = own.pop("<<", [])
        for parent in parents if isinstance(parents, list) else [parents]:
            if not isinstance(parent, dict):
                raise self.error((*place, "<<"), "Only mappings can be merged with <<.")
            merged = parent | merged
        return merged | own
