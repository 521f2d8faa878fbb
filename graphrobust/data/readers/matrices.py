"""Matrices in Matrix Market, MATLAB, NumPy and JSON files, and the graph in a `.mat`."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from graphrobust.data.class_labels import classes_of
from graphrobust.data.npz_archive import DAMAGE, open_npz
from graphrobust.data.raw_graph import (
    RawGraph,
    as_indices,
    assemble_matrix,
    mask_splits,
    whole_numbers,
)
from graphrobust.data.readers.file_contents import read_json, read_text, start_of, suffix_of
from graphrobust.data.readers.node_numbering import first_number, ids_as_numbers, numbered_ids
from graphrobust.data.tables.feature_columns import listing
from graphrobust.data.tables.messages import plain, shown
from graphrobust.graphs.base import Names
from graphrobust.graphs.split import PHASES, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_expansion, existing_file
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

Role = Literal["adjacency", "features", "labels"]

MAX_FEATURES = 1_000_000

_BANNER = re.compile(rb"(\xef\xbb\xbf)?\s*%%?MatrixMarket", re.IGNORECASE)
_MATLAB_KEYS: dict[Role, tuple[str, ...]] = {
    "adjacency": ("network", "homo", "adj", "adjacency", "a", "graph", "net", "w"),
    "features": ("attributes", "features", "feature", "feats", "feat", "fea", "attrb", "attr", "x"),
    "labels": ("label", "labels", "gnd", "y", "group", "class"),
}


def is_matrix_market(path: Path) -> bool:
    return suffix_of(path) in (".mtx", ".mm") or _BANNER.match(start_of(path)) is not None


def is_matrix_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz", ".mat") or is_matrix_market(path)


def load_matrix(path: Path, role: Role) -> Any:
    """The file's one array, dense or sparse. Of several, the one that is named for `role`."""
    if is_matrix_market(path):
        return load_matrix_market(path)[0]
    if path.suffix.lower() == ".mat":
        file = _MatlabFile(path)
        return file[file.keys[0] if len(file.keys) == 1 else file.require(role)]
    is_archive = path.suffix.lower() == ".npz" and not start_of(path).startswith(b"\x93NUMPY")
    return _in_npz(path) if is_archive else load_npy(path)


def load_npy(path: Path) -> np.ndarray:
    """Mapping the file refuses a pickle, and a header that promises more than the file holds."""
    try:
        return np.array(np.lib.format.open_memmap(existing_file(path), "r"))
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, OverflowError) as error:
        raise InputError(
            f"{path} is not a plain array ({error}). Save it again, without pickled objects."
        ) from error


def matrix_rows(ids: Sequence[str]) -> np.ndarray:
    """The node of each row of a matrix: by id if the ids count from 0 or 1, and else in order."""
    numbers = ids_as_numbers(ids)
    if numbers is not None and numbers.min() in (0, 1) and np.ptp(numbers) == len(ids) - 1:
        return np.argsort(numbers)
    return np.arange(len(ids))


def as_dense_features(source: str, x: Any) -> np.ndarray:
    """Within the limits, since a sparse matrix can declare any width."""
    _require_width(source, x)
    require_memory(24.0 * prod(x.shape), f"Encoding the features of {source}", "Use fewer.")
    return x.astype(np.float32).toarray() if sparse.issparse(x) else x


def load_feature_lists(path: Path, least_width: int) -> tuple[list[str], Any]:
    """The ids and features in JSON with a list for each id: the places of its ones, as in MUSAE.

    Lists of one length that cannot be places, since they repeat or are no counts, are the values.
    """
    lists = read_json(path)
    rows = list(lists.values()) if isinstance(lists, dict) else []
    is_flat = all(isinstance(row, list) and {*map(type, row)} <= {int, float} for row in rows)
    if not rows or not is_flat:
        raise InputError(f'{path} needs a list of numbers for each id, as in {{"0": [3, 17]}}.')
    lengths = [len(row) for row in rows]
    values = np.fromiter(chain.from_iterable(rows), np.float64)
    are_places = ((values >= 0) & (values == np.floor(values))).all()
    if len(set(lengths)) == 1 and lengths[0]:
        repeat = any(len(set(row)) < len(row) for row in rows)
        has_point = any(isinstance(each, float) for each in chain.from_iterable(rows))
        if not are_places or has_point or repeat or values.max() <= 1:
            log.info("%s: each list holds a node's features.", path)
            return list(lists), values.reshape(len(rows), -1)
    if not are_places or values.max(initial=0) >= MAX_FEATURES:
        raise InputError(
            f"{path} needs lists of one length, or the places of each node's ones, from 0 to the "
            f"limit of {MAX_FEATURES:,}. Correct it."
        )
    log.info("%s: each list holds the places of a node's features that are 1.", path)
    places = (np.repeat(np.arange(len(rows)), lengths), values.astype(np.int64))
    width = max(int(values.max(initial=-1)) + 1, least_width)
    return list(lists), sparse.csr_array((np.ones(len(values), bool), places), (len(rows), width))


def _require_width(source: str, x: Any) -> None:
    if x.ndim == 2 and x.shape[1] > MAX_FEATURES:
        raise InputError(
            f"{source} has {x.shape[1]:,} features, past the limit of {MAX_FEATURES:,}. Use fewer."
        )


def _require_plausible(path: Path, shape: tuple[int, ...]) -> None:
    """A few bytes can declare any shape, and each row takes memory even if it is empty."""
    size = path.stat().st_size
    if max(shape, default=0) > max(MAX_FEATURES, 100 * size):
        raise InputError(
            f"{path} declares a matrix of {' × '.join(f'{side:,}' for side in shape)}, past the "
            f"limit for a file of {size:,} bytes. Check its sizes."
        )


def _in_npz(path: Path) -> Any:
    with open_npz(path) as arrays:
        if len(arrays.keys) == 1:
            return arrays[arrays.keys[0]]
        if "format" not in arrays:
            raise InputError(
                f"{path} has the arrays {listing(arrays.keys)}. Save one array or SciPy matrix."
            )
    try:
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except (*DAMAGE, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not a SciPy matrix ({error}). Save it again.") from error
    _require_plausible(path, matrix.shape)
    return sparse.coo_array(matrix)


def load_matrix_market(path: Path) -> tuple[Any, bool, bool]:
    """The matrix, whether the file says that it is symmetric, and whether it has values."""
    from scipy.io import mminfo, mmread

    # SciPy takes comments only above the sizes.
    text = re.sub(r"\n[ \t]*+%.*", "\n", read_text(path, 20).strip()) + "\n"
    content = text.encode()
    try:
        rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(content))
        _require_plausible(path, (rows, columns))
        listed = _count_entries(text, layout, field)
        if layout == "array" and symmetry != "general":
            entries = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        if listed != entries:
            raise ValueError(f"it declares {entries:,} entries and has {listed:,}")
        if symmetry != "general" and rows != columns:
            raise ValueError(f"it is {symmetry} and not square")
        matrix = mmread(io.BytesIO(content), spmatrix=False)
        return matrix, symmetry in ("symmetric", "hermitian"), field != "pattern"
    except InputError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        cause = str(error).rstrip(".")[:150]
        raise InputError(f"{path} is not valid Matrix Market ({cause}). Correct it.") from error


def _count_entries(text: str, layout: str, field: str) -> int:
    """SciPy passes over the rest of a line, so that it would read 1,5 as 1."""
    if field == "complex":
        raise ValueError("a graph has no use for complex numbers")
    real = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf(?:inity)?)"
    value = [] if field == "pattern" else [r"[-+]?\d++" if "integer" in field else real]
    words = [r"\d++"] * (2 if layout == "coordinate" else 0) + value
    header = re.match(r"(?:[ \t]*+(?:%.*+)?\n)*+.*+", text)
    start = header.end() if header else 0
    entry = r"[ \t]++".join(words)
    if wrong := re.compile(rf"(?i)\n(?![ \t]*+(?:{entry}[ \t]*+)?(?:\n|$))(.*)").search(
        text, start
    ):
        line = text.count("\n", 0, wrong.start()) + 2
        raise ValueError(f"line {line}, {shown(wrong[1])}, is no {field} entry")
    return text.count("\n", start) - len(re.findall(r"\n(?=[ \t]*+(?:\n|$))", text[start:]))


class _MatlabFile:
    """An open `.mat` file.

    Its variables are read one at a time, and only after a look at their kind and size.
    """

    def __init__(self, path: Path) -> None:
        from scipy.io import whosmat

        self.path = existing_file(path)
        with self._reading():
            self._declared = {key: (shape, kind) for key, shape, kind in whosmat(path)}
        self.keys = list(self._declared)
        self.used: set[str] = set()

    def find(self, names: tuple[str, ...]) -> str | None:
        by_name = {plain(key): key for key in reversed(self.keys)}
        exact = (name for name in names[:1] if name in self.keys)
        return next(exact, None) or next(
            (by_name[plain(n)] for n in names if plain(n) in by_name), None
        )

    def require(self, role: Role) -> str:
        key = self.find(_MATLAB_KEYS[role])
        if key is None:
            remedy = "Name it with --label-column" if role == "labels" else "Rename it"
            raise InputError(
                f"{self.path} has no variable for the {role}, such as "
                f"{listing(_MATLAB_KEYS[role][:3])}. It has {listing(self.keys) or 'none'}. "
                f"{remedy}."
            )
        return key

    def __getitem__(self, key: str) -> Any:
        from scipy.io import loadmat

        shape, kind = self._declared[key]
        if kind in ("cell", "struct", "object", "function", "opaque", "unknown"):
            raise InputError(f"{self.path}: {shown(key)} is a {kind}. Save it as a matrix.")
        _require_plausible(self.path, shape)
        # A sparse matrix of truth values is declared as a full one is.
        size = 8 * max(shape, default=0) if kind in ("sparse", "logical") else 8 * prod(shape)
        check_expansion(self.path, size)
        require_memory(4 * size, f"Reading {self.path}", "Save large matrices as sparse ones.")
        self.used.add(key)
        with self._reading():
            matrix = loadmat(self.path, variable_names=[key], spmatrix=False)[key]
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        if matrix.dtype.kind not in "biufU":
            raise InputError(f"{self.path}: {shown(key)} is {matrix.dtype}. Save real numbers.")
        return matrix

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except NotImplementedError as error:
            raise InputError(
                f"{self.path} is in MATLAB's HDF5 format, version 7.3. Save it with -v7."
            ) from error
        except MemoryError as error:
            raise InputError(f"{self.path} expands past the free memory. Check it.") from error
        except Exception as error:  # SciPy's parser raises many kinds
            raise InputError(
                f"{self.path} is not a MATLAB file, or it is damaged ({error}). Save it again."
            ) from error


def read_matlab(
    path: Path, label_key: str | None, unlabelled: str | None, first: int | None
) -> RawGraph:
    """The graph under the keys that fraud, anomaly and embedding papers use.

    `first` is the number of the first node in the file's split, and in other files.
    """
    source = str(path)
    file = _MatlabFile(path)
    labels = file.require("labels") if label_key is None else file.find((label_key,))
    if labels is None:
        raise InputError(
            f"{path} has no {shown(label_key)}. Give --label-column one of {listing(file.keys)}."
        )
    relations = [key for key in file.keys if key.lower().startswith("net_")]
    if file.find(_MATLAB_KEYS["adjacency"]) or not relations:
        relations = [file.require("adjacency")]
    matrices = [file[key] for key in relations]
    nodes = matrices[0].shape[0]
    for key, matrix in zip(relations, matrices, strict=True):
        if matrix.shape != (nodes, nodes) or matrix.dtype.kind == "U":
            raise InputError(f"{path}: {shown(key)} has shape {matrix.shape}. Give n × n numbers.")
    adjacency = sum(sparse.csr_array(matrix, dtype=np.float64) for matrix in matrices)

    def by_node(key: str) -> Any:
        matrix = file[key]
        is_turned = matrix.ndim == 2 and matrix.shape[0] != nodes == matrix.shape[1]
        return matrix.T if is_turned else matrix

    y, classes = classes_of(source, by_node(labels), unlabelled)
    features = file.find(_MATLAB_KEYS["features"])
    x = None if features in (None, labels) else by_node(features or "")
    if x is not None:
        _require_width(source, x)
    raw = assemble_matrix(source, adjacency, x, y)
    names = Names(numbered_ids(nodes, first) if first else None, classes)
    raw = replace(raw, names=names, splits=_matlab_split(file, nodes, first))
    unused = [key for key in file.keys if key not in file.used]
    log.log(
        logging.WARNING if unused and x is None else logging.INFO,
        "%s: edges from %s, labels from %s, %s.%s",
        path,
        listing(relations),
        shown(labels),
        "no features" if x is None else f"features from {shown(features)}",
        f" Not used: {listing(unused)}." if unused else "",
    )
    return raw


def _matlab_split(file: _MatlabFile, nodes: int, first: int | None) -> tuple[Split, ...]:
    """From masks, or from lists that show whether MATLAB or Python counted them."""
    forms = ("{}_mask", "{}_idx", "idx_{}", "{}_index")
    keys = [file.find(tuple(form.format(phase) for form in forms)) for phase in PHASES]
    if not (keys[0] and keys[2]):
        return ()
    source = str(file.path)
    stored = [np.ravel(file[key]) if key else np.empty(0) for key in keys]
    if "mask" in keys[0].lower():
        masks = {
            key or "val": mask if key else None for key, mask in zip(keys, stored, strict=True)
        }
        return mask_splits(source, masks, nodes)
    listed = whole_numbers(source, "the sets", np.concatenate(stored))
    first = first_number(f"The split in {source}", listed, nodes) if first is None else first
    train, val, test = (
        as_indices(source, "the sets", each.astype(np.int64) - first, nodes) for each in stored
    )
    return (Split(train, val, test),)
