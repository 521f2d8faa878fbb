"""Reading arrays from an `.npz` that may be damaged or foreign. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from scipy import sparse

from graphrobust.graphs.base import Names
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, check_expansion, existing_file

# zipfile raises RuntimeError for encryption and for a compression that it lacks.
DAMAGE = (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)


class Arrays:
    """One file's arrays, read one at a time, so that a pickled key does no harm unless needed."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        self.keys = [name.removesuffix(".npy") for name in archive.namelist()]
        self.unread = dict.fromkeys(self.keys)

    def __contains__(self, key: str) -> bool:
        return key in self.keys

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            raise InputError(
                f"{self.path} has no '{key}' array. It has: {', '.join(self.keys[:20])}."
            )
        self.unread.pop(key, None)
        try:
            with self._archive.open(f"{key}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        except (KeyError, *DAMAGE) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{self.path}: '{key}' is pickled, and a pickle can run code. "
                    "Save it as a plain array."
                ) from error
            raise InputError(
                f"{self.path}: '{key}' is damaged. Copy or make the file again."
            ) from error

    def get(self, key: str) -> np.ndarray | None:
        return self[key] if key in self else None  # noqa: SIM401

    def csr(self, prefix: str) -> sparse.csr_array:
        data, indices, indptr, shape = (
            self[prefix + key] for key in ("data", "indices", "indptr", "shape")
        )
        try:
            if data.dtype.kind not in "biuf" or {indices.dtype.kind, indptr.dtype.kind} - set("iu"):
                raise ValueError("values must be numbers, and indices whole numbers")
            matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
            matrix.check_format(full_check=True)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"{self.path}: the '{prefix}*' arrays are not a valid CSR matrix ({error}). "
                "Save it again."
            ) from error
        return matrix

    def features(self) -> Any:
        """DeepRobust's two ways to store them."""
        return self.csr("attr_") if "attr_data" in self else self["attr_matrix"]

    def names(self, shape: tuple[int, int], classes: int, items: int = 0) -> Names:
        """Ours, or else those that some of DeepRobust's files have as text arrays."""
        if "names" in self:
            names = self._json("names", Names)
        else:
            names = Names(*map(self._texts, ("node_names", "class_names", "attr_names")))
        named = (names.nodes, names.features, names.items)
        for texts, count in zip(named, (*shape, items), strict=True):
            if texts is not None and len(texts) != count:
                raise InputError(
                    f"{self.path} has {len(texts)} names for {count} nodes, features or items. "
                    "Correct them."
                )
        ids = names.nodes or []
        if len(set(ids)) < len(ids) or 0 < len(names.classes or ()) < classes:
            raise InputError(
                f"{self.path} repeats a node's name, or lacks a class's. Correct the names."
            )
        return names

    def names_classes(self) -> bool:
        """Whether the labels are places in a list of names."""
        return "names" in self or self._texts("class_names") is not None

    def encoding(self) -> dict[str, Any] | None:
        """Ours comes with names. Another tool's array of that name may be anything."""
        if "encoding" in self and "names" in self:
            return self._json("encoding", dict[str, Any])
        return None

    def _json(self, key: str, kind: Any) -> Any:
        try:
            return TypeAdapter(kind).validate_json(self[key].tobytes())
        except ValidationError as error:
            raise InputError(f"{self.path}: '{key}' is damaged. Make the file again.") from error

    def _texts(self, key: str) -> list[str] | None:
        with suppress(InputError):  # absent or pickled, and not needed
            return [str(text) for text in self[key].ravel().astype(str)]
        return None


@contextmanager
def open_npz(path: PathLike) -> Iterator[Arrays]:
    file = existing_file(path)
    try:
        archive = zipfile.ZipFile(file)
    except DAMAGE as error:
        raise InputError(
            f"{file} is not an .npz file, or it is truncated. "
            "Copy it again, or make one with `generate`."
        ) from error
    with archive:
        check_expansion(file, sum(member.file_size for member in archive.infolist()))
        yield Arrays(file, archive)
