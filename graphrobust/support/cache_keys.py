"""Keys for stored work, in which every setting counts unless it is left out by name.

A setting that is forgotten in a key makes a stale result pass for a new one. So no key lists its
settings: it takes all the fields of the dataclass that describes the work. Unlike the digests in
graphs and checkpoints, these keys may change from one release to the next.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.support.digest import digest, file_digest


def cache_key(*values: Any) -> str:
    """The digest of these values, at any depth.

    A value that has a `digest` is known by it, any other dataclass by all of its fields, and a path
    by its name and its content.
    """
    return digest(_content(values))


def settings_of(work: Any, but: Iterable[str] = ()) -> dict[str, Any]:
    """A dataclass's fields or a mapping's items, less those named. 'a.b' is b within field a."""
    if isinstance(work, Mapping):
        settings = dict(work)
    else:
        settings = {each.name: getattr(work, each.name) for each in fields(work)}
    inner: dict[str, list[str]] = {}
    for name in but:
        outer, _, rest = name.partition(".")
        if rest:
            inner.setdefault(outer, []).append(rest)
        else:
            del settings[name]
    for outer, names in inner.items():
        if settings[outer] is not None:
            settings[outer] = settings_of(settings[outer], names)
    return settings


def _content(value: Any) -> Any:
    """As plain JSON. What cannot be told apart by its content is an error, and is never ignored."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(known := getattr(value, "digest", None), str):
        return known
    if isinstance(value, Path):
        return [value.name, file_digest(value)]
    if sparse.issparse(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "iubf"):
        return digest(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if is_dataclass(value):
        return [type(value).__name__, _content(settings_of(value))]
    if isinstance(value, Mapping):
        return {str(name): _content(each) for name, each in value.items()}
    if isinstance(value, Sequence):
        return [each if type(each) is str else _content(each) for each in value]
    raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")
