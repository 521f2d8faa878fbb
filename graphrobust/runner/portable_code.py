"""A model's or attack's code: what identifies it, and how a user's own reaches a worker."""

import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS, AttackEntry, attack_entry
from graphrobust.models import MODELS, model_entry
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file, write_atomically
from graphrobust.support.registry import Entry
from graphrobust.support.user_code import (
    Sources,
    are_unchanged,
    code_digest,
    is_model_file,
    sources_digest,
    sources_of,
)


@dataclass(frozen=True)
class Code:
    """A model, attack or procedure in a form that has a digest and can be sent to a worker.

    `files` are those of a 'file.py:Name' or an exported model. `given` is an object that Python
    passed as it is.
    """

    name: str
    target: str
    files: Sources = ()
    given: Any = field(default=None, compare=False)

    @staticmethod
    def of(entry: Entry) -> "Code":
        if (given := getattr(entry, "given", None)) is not None:
            return Code(entry.name, entry.target, given=given)
        return Code._at(entry.name, entry.target, Path())

    @staticmethod
    def named(
        name: str,
        folder: Path,
        objects: Mapping[str, Any],
        look_up: Callable[[str], Entry] | None = None,
    ) -> "Code":
        """By a name in a spec, whose paths start from `folder`. It imports nothing."""
        name = name.strip()
        if name in objects:
            return Code(name, name, given=objects[name])
        if look_up is None or _file_and_rest(name)[0]:
            return Code._at(name, name, folder)
        return Code.of(look_up(name))

    @staticmethod
    def _at(name: str, target: str, folder: Path) -> "Code":
        place, rest = _file_and_rest(target)
        if not place:
            return Code(name, target)
        file = existing_file(folder / place)
        file = file.resolve() if rest else file.absolute()
        return Code(name, f"{file}{rest}", sources_of(file))

    @cached_property
    def digest(self) -> str:
        if self.files:
            return digest(self.name, sources_digest(self.files))
        if self.given is not None:
            return digest(self.name, _object_digest(self.given))
        return digest(self.name, self.target, code_digest(self.target))

    @property
    def is_built_in(self) -> bool:
        return self.given is None and not self.files and self.target.startswith("graphrobust.")

    def local(self) -> Any:
        """The object, or a target that loads here: the user's own files, if they are here."""
        if self.given is not None:
            return self.given
        place, rest = _file_and_rest(self.target)
        if are_unchanged(Path(place).parent, self.files):
            return self.target
        return f"{Path(_unpacked(self.files).name) / Path(place).name}{rest}"

    def attack(self) -> AttackEntry:
        return self._entry(ATTACKS.builtin, attack_entry)

    def model(self) -> ModelEntry:
        return self._entry(MODELS.builtin, model_entry)

    def _entry(self, builtin: Mapping[str, Any], outside: Callable[[Any], Any]) -> Any:
        if self.name in builtin and builtin[self.name].target == self.target:
            return builtin[self.name]
        return replace(outside(self.local()), name=self.name)


def _file_and_rest(target: str) -> tuple[str, str]:
    """'file.py' and ':Name', or an exported model's path and ''. Both are empty without a file."""
    if is_model_file(target):
        return target, ""
    place, _, attribute = target.rpartition(":")
    return (place, f":{attribute}") if place.endswith(".py") else ("", "")


def _object_digest(given: Any) -> str:
    """A predictor may hold what cannot be read, such as a connection. Then nothing is reused."""
    try:
        return code_digest(given)
    except InputError:
        if not UserEntry.of(given).comes_trained({}):
            raise
        return uuid.uuid4().hex


@cache
def _unpacked(files: Sources) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="graphrobust-")
    for path, source in files:
        write_atomically(Path(folder.name) / path, source)
    return folder
