"""Which of a graph's features stand for which column of the user's table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphrobust.data.encoding import ColumnEncoding, Encoding
from graphrobust.data.tables.cells import plain, shown
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """Each has an entry for each feature.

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

    def named(self, names: Sequence[str]) -> np.ndarray:
        """A mask of the features of these columns. One feature of a category stands for all."""
        found = [feature for name in names for feature in self._features_called(name)]
        return np.isin(self.column, self.column[found])

    def _features_called(self, name: str) -> list[int]:
        for spelling in (str, plain):
            for known in (self.column_names, self.feature_names):
                wanted = spelling(name)
                if found := [at for at, each in enumerate(known) if spelling(each) == wanted]:
                    return found
        columns = list(dict.fromkeys(self.column_names))
        some = ", ".join(columns[:20]) + ", …" * (len(columns) > 20)
        raise InputError(f"The graph has no column {shown(name)} to fix. Choose from: {some}.")


def column_layout(graph: Graph) -> ColumnLayout:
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
        column_names += [source.name] * len(source.feature_names)
        stop = len(column_names)
        if source.kind == "category":
            one_hot[start:stop] = True
            follows[start + 1 : stop] = True
            frozen[start:stop] = encoding.normalize_features
        elif source.flags_gaps:
            gap_flag[start : stop - 1] = stop - 1
            frozen[stop - 1] = True
    return ColumnLayout(names, column_names, np.cumsum(~follows) - 1, one_hot, gap_flag, frozen)
