"""How a table's columns become features, and which features stand for which column.

The encoding is fitted on the training rows, and stored with the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
from pydantic import TypeAdapter, ValidationError
from scipy import sparse

from graphrobust.data.tables.messages import plain, shown
from graphrobust.graphs.base import BaseGraph
from graphrobust.support.errors import InputError

Kind = Literal["number", "boolean", "date", "list", "category"]

MAX_CATEGORIES = 1000
MISSING = -1  # in place of a category's number


@dataclass(frozen=True, eq=False)
class Column:
    """A column as it was read. `spelling` is what its cells showed of marks or of date order.

    `values` is rows × k with NaN for a gap. For a category it is each row's place in `categories`.
    In a graph with types, the rows are the nodes or arcs of the type that is its `owner`.
    """

    name: str
    kind: Kind
    values: np.ndarray
    categories: Sequence[str] = ()
    spelling: Sequence[str] = ()
    owner: str = ""

    @property
    def gaps(self) -> np.ndarray:
        if self.kind == "category":
            return self.values == MISSING
        return np.asarray(np.isnan(self.values).any(axis=1))

    def rows(self, chosen: np.ndarray) -> "Column":
        return replace(self, values=self.values[chosen])

    def with_empty_rows(self, count: int) -> "Column":
        gap = MISSING if self.kind == "category" else np.nan
        empty = np.full((count, *self.values.shape[1:]), gap, self.values.dtype)
        return replace(self, values=np.concatenate([self.values, empty]))


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes features.

    A category has a feature for each of `categories`. Other kinds have one for each `fill`.

    That is (value - mean) / scale, with `fill` for a gap. `flags_gaps` adds one that marks gaps.
    """

    name: str
    kind: Kind
    flags_gaps: bool = False
    categories: list[str] = field(default_factory=list)
    fill: list[float] = field(default_factory=list)
    mean: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    spelling: list[str] = field(default_factory=list)
    owner: str = ""

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.scale) or len(self.mean) not in (0, len(self.fill)):
            raise ValueError("fill, mean and scale differ in length")

    @property
    def full_name(self) -> str:
        """With that of the node type or relation that is its `owner`, if it has one."""
        return f"{self.owner}.{self.name}" if self.owner else self.name

    @property
    def feature_names(self) -> list[str]:
        name = self.full_name
        if self.kind == "category":
            names = [f"{name}={category}" for category in self.categories]
        elif self.kind == "list":
            names = [f"{name}[{place}]" for place in range(len(self.fill))]
        else:
            names = [name]
        return names + [f"{name} is missing"] * self.flags_gaps

    def places(self, column: Column) -> np.ndarray:
        """Each row's place in `categories`: MISSING for a gap, and for one that is not there."""
        known = {category: place for place, category in enumerate(self.categories)}
        places = [known.get(category, MISSING) for category in column.categories]
        return np.array([*places, MISSING])[column.values]

    def blocks(self, column: Column) -> list[Any]:
        """The column's features, as matrices to be set side by side."""
        flags = [column.gaps[:, None].astype(np.float32)] * self.flags_gaps
        if self.kind == "category":
            places = self.places(column)
            rows = np.flatnonzero(places != MISSING)
            entries = (np.ones(len(rows), np.float32), (rows, places[rows]))
            return [sparse.csr_array(entries, (len(places), len(self.categories))), *flags]
        values = column.values
        values = np.where(np.isnan(values), np.array(self.fill, values.dtype), values)
        if self.mean:
            values = (values - np.array(self.mean)) / np.array(self.scale)
        return [values.astype(np.float32, copy=False), *flags]


@dataclass(frozen=True)
class Encoding:
    """How the columns of a graph's nodes and edges become features.

    `options` named the ids, labels and other special columns.
    """

    nodes: list[ColumnEncoding] = field(default_factory=list)
    edges: list[ColumnEncoding] = field(default_factory=list)
    standardize: bool = False
    options: dict[str, str] = field(default_factory=dict)
    normalize_features: bool = False

    def of_type(self, owner: str, *, is_node_type: bool) -> "Encoding":
        """That of one table of a graph with types."""
        own = [each for each in (self.nodes if is_node_type else self.edges) if each.owner == owner]
        options = {key.removeprefix(f"{owner}."): value for key, value in self.options.items()}
        return replace(self, nodes=own, edges=own, options=options)

    def as_json(self) -> dict[str, Any]:
        return TypeAdapter(Encoding).dump_python(self, mode="json", exclude_defaults=True)

    @staticmethod
    def from_json(source: str, values: dict[str, Any]) -> "Encoding":
        try:
            return TypeAdapter(Encoding).validate_python(values)
        except ValidationError as error:
            raise InputError(f"{source}: its encoding is damaged. Make it again.") from error


def fitted(columns: Sequence[Column], train: np.ndarray, standardize: bool) -> list[ColumnEncoding]:
    """From the rows `train` alone. Dates are always standardised: they have no natural scale."""
    seen = [column.rows(train) for column in columns]
    fill, mean, scale = _statistics([c for c in seen if c.kind != "category"], standardize)
    encodings = []
    start = 0
    for column in seen:
        encoding = ColumnEncoding(
            column.name, column.kind, bool(column.gaps.any()), owner=column.owner
        )
        if column.kind == "category":
            encodings.append(replace(encoding, categories=_usual_categories(column)))
            continue
        own = slice(start, start + column.values.shape[1])
        start = own.stop
        encoding = replace(encoding, fill=fill[own], spelling=sorted(column.spelling))
        if standardize or column.kind == "date":
            encoding = replace(encoding, mean=mean[own], scale=scale[own])
        encodings.append(encoding)
    return encodings


def encoded(
    columns: Sequence[Column], encodings: Sequence[ColumnEncoding], rows: int
) -> tuple[Any, list[str]]:
    """The features, sparse or dense, and their names."""
    pairs = zip(encodings, columns, strict=True)
    blocks = [block for encoding, column in pairs for block in encoding.blocks(column)]
    names = [name for encoding in encodings for name in encoding.feature_names]
    if 5 * sum(block.size for block in blocks) < rows * len(names):  # `size` counts what is stored
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr"), names
    dense = [block.toarray() if sparse.issparse(block) else block for block in blocks]
    return np.hstack([np.empty((rows, 0), np.float32), *dense]), names


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """Which column each feature stands for. Each field has an entry for each feature.

    `column` rises from 0. A category's `one_hot` features share a number, and each place in a list
    has its own. `gap_flag` is the feature that says whether this one is missing, or -1. Such flags
    are `frozen`, and so is a category whose rows were normalised.
    """

    feature_names: list[str]
    column_names: list[str]
    column: np.ndarray
    one_hot: np.ndarray
    gap_flag: np.ndarray
    frozen: np.ndarray
    own_names: Sequence[str] = ()  # without those of the types

    def named(self, names: Sequence[str]) -> np.ndarray:
        """A mask of the features of these columns. One feature of a category stands for all."""
        found = [feature for name in names for feature in self._features_called(name)]
        return np.isin(self.column, self.column[found])

    def _features_called(self, name: str) -> list[int]:
        for spelling in (str, plain):
            for known in (self.column_names, self.feature_names, self.own_names):
                wanted = spelling(name)
                if found := [at for at, each in enumerate(known) if spelling(each) == wanted]:
                    return found
        columns = list(dict.fromkeys(self.column_names))
        some = ", ".join(columns[:20]) + ", …" * (len(columns) > 20)
        raise InputError(f"The graph has no column {shown(name)} to fix. Choose from: {some}.")


def column_layout(graph: BaseGraph) -> ColumnLayout:
    """Without a table behind it, each feature is a column, and is named by its number from 0."""
    count = graph.num_features
    names = graph.names.features or [str(feature) for feature in range(count)]
    encoding = Encoding.from_json(graph.origin.dataset, graph.encoding or {})
    sources = encoding.nodes
    if sum(len(source.feature_names) for source in sources) != count:
        sources = [ColumnEncoding(name, "number") for name in names]
    column_names: list[str] = []
    one_hot, follows, frozen = np.zeros((3, count), dtype=bool)
    gap_flag = np.full(count, -1)
    for source in sources:
        start = len(column_names)
        column_names += [source.full_name] * len(source.feature_names)
        stop = len(column_names)
        if source.kind == "category":
            one_hot[start:stop] = True
            follows[start + 1 : stop] = True
            frozen[start:stop] = encoding.normalize_features
        elif source.flags_gaps:
            gap_flag[start : stop - 1] = stop - 1
            frozen[stop - 1] = True
    own = [source.name for source in sources for _ in source.feature_names]
    return ColumnLayout(
        names, column_names, np.cumsum(~follows) - 1, one_hot, gap_flag, frozen, own
    )


def folded(text: str) -> str:
    """Alike for spellings that differ only in case, spaces, a full stop or encoded accents."""
    words = " ".join(normalize("NFKC", text).casefold().split())
    return words.removesuffix(".") or words


def _statistics(columns: list[Column], standardize: bool) -> list[list[float]]:
    """The fill, mean and scale of each feature. A feature of only 0 and 1 stays as it is."""
    if not columns:
        return [[], [], []]
    values = np.hstack([column.values for column in columns], dtype=np.float64)
    gaps = np.isnan(values)
    is_binary = ((values == 0) | (values == 1) | gaps).all(axis=0)
    if gaps.any():  # scikit-learn is slow to import, and a complete table does without it
        from sklearn.impute import SimpleImputer

        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        values = imputer.fit_transform(values)
        fill = imputer.statistics_
    else:
        fill = np.median(values, axis=0)
    if not standardize and all(column.kind != "date" for column in columns):
        return [fill.tolist(), [], []]
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(values)
    mean = np.where(is_binary, 0, scaler.mean_)
    scale = np.where(is_binary, 1, scaler.scale_)
    return [fill.tolist(), mean.tolist(), scale.tolist()]


def _usual_categories(column: Column) -> list[str]:
    """Those in the column, in its order, but no more than the most frequent MAX_CATEGORIES."""
    present = column.values[~column.gaps]
    if len(column.categories) <= MAX_CATEGORIES:  # an encoder for each of many columns is slow
        return [column.categories[place] for place in np.unique(present)]
    if not len(present):
        return []
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(max_categories=MAX_CATEGORIES + 1).fit(present[:, None])
    (rare,) = encoder.infrequent_categories_
    usual = np.setdiff1d(encoder.categories_[0], [] if rare is None else rare)
    return [column.categories[place] for place in usual]
