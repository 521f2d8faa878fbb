"""From the labels in a user's file to classes, by one rule for every reader.

The classes are the values that occur. Readers number them with `classes_of`, and `with_classes`
then settles whether -1 is one of them, and their order.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np
from scipy import sparse

from graphrobust.data.feature_encoding import folded
from graphrobust.data.raw_graph import RawGraph, whole_numbers
from graphrobust.data.tables.feature_columns import listing
from graphrobust.data.tables.messages import shown
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

_NO_LABEL = ("-1", "-100")  # the second is what torch's losses pass over
_GAP = re.compile(r"#?n/?a|<na>|nan|null", re.IGNORECASE)
_MAYBE_NO_LABEL = re.compile(r"#?n/?a|nan|null|none|unknown|\?|-|-9{2,}", re.IGNORECASE)
_ONE_EACH = "graphrobust needs one class for each node, so choose one of the labels"


def classes_of(
    source: str, labels: Any, unlabelled: str | None = None
) -> tuple[np.ndarray, list[str] | None]:
    """Each node's class number, and the classes' names: in numerical order if all are numbers.

    `labels` is a list of texts, or an array of texts, numbers or one-hot rows. The names are None
    for an array of the numbers 0, 1, 2 and so on.
    """
    if isinstance(labels, list):
        return _of_texts(source, labels, unlabelled)
    require_memory(50 * max(labels.shape, default=0), f"Reading {source}", "Check its labels.")
    labels = _one_for_each_node(source, labels)
    if labels.dtype.kind in "USO":
        return _of_texts(source, np.char.strip(labels.astype(str)).tolist(), unlabelled)
    present = labels == labels
    with suppress(ValueError):
        present &= labels != float(unlabelled or "nan")
    y = np.full(len(labels), UNLABELLED)
    values, y[present] = np.unique(
        whole_numbers(source, "the labels", labels[present]), return_inverse=True
    )
    are_own_numbers = np.array_equal(values, np.arange(len(values)))
    return y, None if are_own_numbers else [str(value) for value in values.tolist()]


def _one_for_each_node(source: str, labels: Any) -> np.ndarray:
    if labels.ndim == 2 and 1 in labels.shape:
        labels = (labels.toarray() if sparse.issparse(labels) else labels).ravel()
    if labels.ndim == 1 and labels.shape[0] and labels.dtype.kind in "biufUSO":
        return labels
    if labels.ndim != 2 or labels.dtype.kind not in "biuf" or not labels.shape[0]:
        raise InputError(
            f"{source}: the labels are {labels.dtype} of shape {labels.shape}. "
            "Give one class for each node."
        )
    ones = sparse.coo_array(labels)
    ones.eliminate_zeros()
    if (ones.data != 1).any() or len(np.unique(ones.row)) < ones.nnz:
        raise InputError(
            f"{source} is multi-label data: it has {labels.shape[1]:,} labels for each node, and "
            f"they are not one-hot. {_ONE_EACH}."
        )
    numbers = np.full(labels.shape[0], np.nan)
    numbers[ones.row] = ones.col
    return numbers


def _of_texts(
    source: str, labels: Sequence[str | None], unlabelled: str | None
) -> tuple[np.ndarray, list[str]]:
    meanings = {label: _meaning(label) for label in sorted(filter(None, set(labels)))}
    by_meaning = {meaning: label for label, meaning in meanings.items()}
    by_meaning |= {meaning: meaning for meaning in by_meaning if meaning in meanings}
    by_meaning.pop(_meaning(unlabelled or ""), None)
    others = {key: label for key, label in by_meaning.items() if not _GAP.fullmatch(key)}
    if len(others) > 1 and all(key.removeprefix("-").isdecimal() for key in others):
        by_meaning = others  # as R and NumPy write a gap among numbers
    names = sorted(by_meaning.values())
    with suppress(ValueError):
        names = sorted(names, key=float)
    by_name = {meanings[name]: number for number, name in enumerate(names)}
    numbers = {label: by_name.get(meaning, UNLABELLED) for label, meaning in meanings.items()}
    return np.array([numbers.get(label or "", UNLABELLED) for label in labels], np.int64), names


def _meaning(label: str) -> str:
    """An accent is one character or two, and pandas writes 1 as 1.0 in a column with gaps."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize("NFC", label))


def _refuse_lookalikes(source: str, names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        first = seen.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            raise InputError(
                f"{source}: the labels {shown(first)} and {shown(name)} differ only in letter case "
                "or form. If they are one class, spell them alike. If they are two, list all "
                "classes in --class-order."
            )


def with_classes(source: str, raw: RawGraph, order: Any) -> RawGraph:
    """With -1 as no label, unless the classes are exactly -1 and 1, or `order` lists it."""
    names = raw.names.classes
    if names is None:
        return raw
    values = [_meaning(name) for name in names]
    if order is not None:
        listed = set(map(_meaning, class_list(order, names)))
    else:
        _refuse_several_labels(source, names)
        _refuse_lookalikes(source, names)
        _warn_of_gaps(source, names)
        listed = {"-1"} if values == ["-1", "1"] else set()
    is_class = np.array([value in listed or value not in _NO_LABEL for value in values], bool)
    classes = [name for name, stays in zip(names, is_class, strict=True) if stays]
    y = np.append(np.where(is_class, np.cumsum(is_class) - 1, UNLABELLED), UNLABELLED)[raw.y]
    if order is None and not is_class.all():
        log.log(
            logging.WARNING if any(name.startswith("-") for name in classes) else logging.INFO,
            "%s: %s means no label, for %s nodes. If it is a class, list it in --class-order.",
            source,
            listing([name for name in names if _meaning(name) in _NO_LABEL]),
            f"{np.sum(y == UNLABELLED) - np.sum(raw.y == UNLABELLED):,}",
        )
    numbers = [_meaning(name) for name in classes]
    are_numbers = all(number.removeprefix("-").isdecimal() for number in numbers)
    if order is None and are_numbers and numbers != [str(k) for k in range(len(numbers))]:
        log.info(
            "%s: the classes are the labels that occur, in this order: %s. To add one that no node "
            "has, list them all in --class-order.",
            source,
            listing(classes),
        )
    return replace(raw, y=y, names=replace(raw.names, classes=classes))


def _refuse_several_labels(source: str, names: Sequence[str]) -> None:
    """A list in a cell, or other classes' names joined."""
    known = set(names)
    for name in names:
        parts = {part.strip() for part in re.split("[,;|]", name)}
        if re.fullmatch(r"\[[^,\s]+[,\s].+]", name[:1000]) or (len(parts) > 1 and parts <= known):
            raise InputError(
                f"{source} is multi-label data: a node has the labels {shown(name)}. {_ONE_EACH}. "
                "If that is one class, list the classes in --class-order."
            )


def _warn_of_gaps(source: str, names: Sequence[str]) -> None:
    for name in filter(_MAYBE_NO_LABEL.fullmatch, names if len(names) > 2 else ()):
        remedy = f"If it means no label, add --unlabelled={name}"
        log.warning("%s: '%s' is taken as a class. %s", source, name, remedy)


def with_class_order(source: str, raw: RawGraph, order: Any, option: str) -> RawGraph:
    """With the classes numbered as `order` lists them. It may list some that no node has."""
    names = raw.names.classes or [str(label) for label in range(raw.y.max() + 1)]
    wanted = class_list(order, names)
    if repeated := [name for k, name in enumerate(wanted) if name in wanted[:k]]:
        raise InputError(f"{option} lists {listing(repeated)} twice. List each class once.")
    numbers = np.array([_number(name, wanted) for name in names] + [UNLABELLED])
    present = np.unique(raw.y[raw.y != UNLABELLED])
    if unlisted := [names[label] for label in present if numbers[label] == UNLABELLED]:
        raise InputError(
            f"{source} has the class {listing(unlisted)}, which is not among those of {option}: "
            f"{listing(wanted)}. Correct the spelling, or list every class."
        )
    if absent := [name for k, name in enumerate(wanted) if k not in numbers[present]]:
        log.warning("%s has no node of the class %s of %s.", source, listing(absent), option)
    # The names stay the table's own, so that predictions match its labels.
    own = {int(numbers[label]): names[label] for label in present}
    classes = [own.get(number, name) for number, name in enumerate(wanted)]
    return replace(raw, y=numbers[raw.y], names=replace(raw.names, classes=classes))


def class_list(order: Any, names: Sequence[str]) -> list[str]:
    """Commas separate classes, except in one that is given by itself."""
    items = order if isinstance(order, Iterable) and not isinstance(order, str) else [order]
    listed = []
    for item in map(str, items):
        listed += [item] if item in names else [part.strip() for part in item.split(",")]
    if "" in listed:
        raise InputError("--class-order has an empty name. Separate the classes by one comma.")
    return listed


def _number(name: str, wanted: list[str]) -> int:
    """Its place, where the exact spelling comes before any other."""
    if name in wanted:
        return wanted.index(name)
    alike = [k for k, each in enumerate(wanted) if _loosely(each) == _loosely(name)]
    return alike[0] if len(alike) == 1 else UNLABELLED


def _loosely(name: str) -> str:
    return folded(name).removesuffix(".0")
