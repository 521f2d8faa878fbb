"""Which of a table's columns, or of a node's attributes, hold what; and how their text becomes labels and sets."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from graphrobust.graphs.graph import UNLABELLED, Split
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

ID_NAMES = ("id", "nodeid", "node", "name", "vertex", "key")
LABEL_NAMES = ("label", "class", "y", "labels", "category", "target")
SPLIT_NAMES = ("split",)
END_NAMES = (
    ("source", "src", "from", "sourceid", "fromnodeid", "node1", "id1"),
    ("target", "dst", "to", "targetid", "tonodeid", "node2", "id2", "destination", "dest"),
)
SET_NUMBERS = {
    "train": 0,
    "training": 0,
    "val": 1,
    "valid": 1,
    "validation": 1,
    "dev": 1,
    "test": 2,
    "testing": 2,
}

_MAYBE_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-", "-1", "-1.0"}


@dataclass(frozen=True)
class Columns:
    """The user's choices. None leaves a column to be found by its usual names."""

    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    feature_columns: Sequence[str] | None = None
    ignore_columns: Sequence[str] | None = None
    unlabelled: str | None = None
    decimal: str | None = None
    weight_column: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not '{self.decimal}'.")


def classes_of(
    source: str, labels: Sequence[str | None], unlabelled: str | None
) -> tuple[np.ndarray, list[str]]:
    """Each node's class number, and the classes' names: in numerical order if all are numbers."""
    spellings = sorted({label for label in labels if label and label != unlabelled})
    by_accents = {
        normalize("NFC", label): label for label in spellings
    }  # an accent is one character or two
    names = sorted(by_accents.values())
    with suppress(ValueError):
        names = sorted(names, key=float)
    if len(names) > 2:  # of two classes, -1 is usually one
        for name in (name for name in names if name.lower() in _MAYBE_MISSING):
            log.warning(
                "%s: '%s' is taken as a class. If it means no label, add --unlabelled=%s",
                source,
                name,
                name,
            )
    _warn_of_lookalikes(source, names)
    by_name = {name: number for number, name in enumerate(names)}
    numbers = {label: by_name[by_accents[normalize("NFC", label)]] for label in spellings}
    return np.array([numbers.get(label or "", UNLABELLED) for label in labels], np.int64), names


def _warn_of_lookalikes(source: str, names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            log.warning(
                "%s: the labels '%s' and '%s' differ only in letter case or form, and are taken as two classes. "
                "If they are one, spell them alike.",
                source, first, name,
            )  # fmt: skip
            return


def split_of(sets: Sequence[str | None], error: Callable[[int, str], InputError]) -> Split:
    """From the name of each node's set, which may be empty."""
    numbers = np.array([SET_NUMBERS.get(name.strip().lower(), -2) if name else -1 for name in sets])
    if (numbers == -2).any():
        row = int(np.argmax(numbers == -2))
        raise error(row, f"'{sets[row]}' is no set. Write train, val or test, or nothing.")
    return Split(
        np.flatnonzero(numbers == 0), np.flatnonzero(numbers == 1), np.flatnonzero(numbers == 2)
    )
