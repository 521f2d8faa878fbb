"""The JSON header that every stored file carries, and the check of its kind and version."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from graphrobust.support.errors import InputError
from graphrobust.support.version import __version__

H = TypeVar("H")

_adapter: Any = cache(TypeAdapter)  # building one takes longer than loading a small model


@dataclass(frozen=True)
class Format:
    """A kind of stored file, at the version that this release writes."""

    format: str
    format_version: int
    graphrobust_version: str = __version__

    def write(self, header: Any) -> str:
        fields = {**vars(self), **_adapter(type(header)).dump_python(header, mode="json")}
        return _adapter(dict).dump_json(fields).decode()

    def read(self, source: str, text: str, kind: type[H]) -> H:
        try:
            found = _adapter(Format).validate_json(text)
            if found.format != self.format:
                raise InputError(
                    f"{source} is a {found.format} file, where a {self.format} is needed."
                )
            if found.format_version > self.format_version:
                raise InputError(
                    f"{source} has format version {found.format_version}, "
                    f"and this release reads up to {self.format_version}. "
                    f"Upgrade graphrobust to {found.graphrobust_version} or later."
                )
            return _adapter(kind).validate_json(text)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) or "its start"
            raise InputError(
                f"{source} is not a valid {self.format}: its header is wrong at {place}. "
                "Make the file again."
            ) from error
